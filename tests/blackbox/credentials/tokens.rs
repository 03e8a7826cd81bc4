//! Tokens that a secret's host issues.

use crate::assert_has;
use crate::rig::{KEY, Rig, with_rig};

const HOSTS: [&str; 3] = ["auth.example.com", "api.example.com", "other.example.com"];
const FIRST_REFRESH_TOKEN: &str = "first-refresh-3kQ9xW2mZ7pL";
/// `get` and `refresh` keep the issuer's answer in `answer`, and `field` reads from it.
const CLIENT: &str = r#"
field() { tr -d '" {}' <answer | tr ',&' '\n\n' | sed -n "s/^$1[:=]//p"; }
get() { curl -sS -d grant_type=client_credentials -d "client_secret=$TOKEN" "https://auth.example.com/token$1" >answer; }
refresh() { curl -sS -d grant_type=refresh_token -d "refresh_token=${1:-$(field refresh_token)}" https://auth.example.com/token >new$$; mv new$$ answer; }
call() { status -H "authorization: Bearer $(field access_token)" "https://${1:-api}.example.com/api"; }
"#;

fn with_issuer(settings: &str, test: impl FnOnce(&Rig)) {
    with_rig(|rig| {
        rig.issuer(&HOSTS);
        let hosts = "hosts = ['auth.example.com']\ntoken_hosts = ['api.example.com']";
        rig.policy(&format!("network.allow = ['*.example.com']\n[secrets.TOKEN]\n{hosts}\nin = ['header', 'body']\n{settings}"));
        test(rig);
    });
}

fn run(rig: &Rig, script: &str) -> crate::rig::Output {
    rig.run("", &format!("{CLIENT}{script}"))
}

#[test]
fn a_token_in_json_or_a_form_stays_outside_and_its_lookalike_works_and_refreshes() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        for encoding in ["", "?form"] {
            let output = run(
                rig,
                &format!("get '{encoding}'; call; refresh; call; refresh; call; cat answer >&2"),
            );
            assert_eq!(output.ok(), "200 200 200");
            assert_has!(output.stderr, "kept the tokens of auth.example.com outside");
            rig.assert_no_token_in(&[&output.stderr]);
        }
        assert_eq!(
            rig.events("result")
                .iter()
                .filter(|event| event["issued"] == "token:auth.example.com")
                .count(),
            3
        );
        assert_eq!(rig.events("network").last().unwrap()["secrets"][0], "token:auth.example.com");
        // A program has saved the look-alikes in a file.
        assert_eq!(run(rig, "call; refresh; call").ok(), "200 200");
    });
}

#[test]
fn a_token_goes_only_to_its_hosts_and_does_not_come_back() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        let echo = r#"curl -sS -H "authorization: Bearer $(field access_token)" https://api.example.com/echo"#;
        let stray = r#"status -H "authorization: Bearer $(field refresh_token)" https://api.example.com/api"#;
        let output = run(rig, &format!("get; call other; {stray}; {echo}"));
        assert!(output.ok().starts_with("403 403 {\"seen\": \""), "{output:?}");
        assert_has!(
            output.stderr,
            "add token_hosts = [\"other.example.com\"] under [secrets.TOKEN]"
        );
        assert_eq!(rig.served("other.example.com"), 0);
        rig.assert_no_token_in(&[&output.stdout]);

        // Neither another project nor a run without the secret can use the look-alike.
        let elsewhere = "mkdir ~/other; cp answer ~/other; cd ~/other; sandbox run --secret TOKEN@api.example.com -- sh -c \"$INNER\"";
        assert_eq!(rig.sh_with(elsewhere, &format!("{CLIENT}call")).ok(), "401");
        rig.policy("network.allow = ['*.example.com']");
        assert_eq!(run(rig, "call").ok(), "401");
    });
}

#[test]
fn keep_tokens_can_be_turned_off() {
    with_rig(|rig| {
        rig.issuer(&HOSTS);
        rig.policy("network.allow = ['*.example.com']\nsecrets.TOKEN = { hosts = ['auth.example.com'], from.env = 'TOKEN', in = ['body'], keep_tokens = false }");
        let token = run(rig, "get; field access_token").ok();
        assert!(rig.read("../server/issued").lines().any(|issued| issued == token));
    });
}

#[test]
fn a_github_apps_token_is_recognised_without_a_grant() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        let get = r#"curl -sS -X POST -H "authorization: Bearer $TOKEN" https://auth.example.com/app/installations/77/access_tokens >answer"#;
        let output = run(
            rig,
            &format!(
                r#"{get}; field token | cut -c-4; status -H "authorization: Bearer $(field token)" https://api.example.com/api"#
            ),
        );
        assert_eq!(output.ok(), "ghs_\n200");
        rig.assert_no_token_in(&[]);
    });
}

#[test]
fn a_secret_that_is_a_refresh_token_is_rotated_in_every_kind_of_source() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        let rotate_twice = |from: &str, start: &str| {
            rig.policy(&format!("network.allow = ['*.example.com']\nsecrets.R = {{ hosts = ['auth.example.com'], token_hosts = ['api.example.com'], in = ['body'], {from} }}"));
            let script = format!("{start} sandbox run -- sh -c \"$INNER\"");
            let outputs = [0, 1].map(|_| {
                rig.sh_with(
                    &script,
                    &format!("{CLIENT}refresh $R; call; refresh $R; call; refresh; call"),
                )
            });
            assert_eq!(outputs.each_ref().map(|output| output.ok()), ["200 200 200"; 2], "{from}");
            outputs[1].stderr.clone()
        };
        let latest = || rig.sh("grep rt- ~/server/issued | tail -1").ok();

        rig.write("../key", FIRST_REFRESH_TOKEN);
        assert_has!(rotate_twice("from.file = '~/key'", ""), "its file now has the new one");
        assert_eq!(rig.read("../key").trim(), latest());

        rig.write("../keys.env", format!("# Mine\r\nR={}\r\nOTHER=1\r\n", latest()));
        rotate_twice("from.dotenv = '~/keys.env'", "");
        assert_eq!(rig.read("../keys.env"), format!("# Mine\r\nR={}\r\nOTHER=1\r\n", latest()));

        assert_has!(
            rotate_twice("from.env = 'R'", &format!("R={}", latest())),
            "your own copy no longer works"
        );

        rig.sh(&format!("echo {} | sandbox secret set R", latest())).ok();
        rotate_twice("", "");
        rig.assert_no_token_in(&[]);
    });
}

#[test]
fn runs_that_refresh_at_once_all_stay_logged_in() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        let token = run(rig, "get; field refresh_token").ok();
        let script = "for run in 1 2 3 4; do sandbox run -q -- sh -c \"$INNER\" & done; wait";
        let output = rig.sh_with(
            script,
            &format!("{CLIENT}cd /tmp; for turn in 1 2 3 4 5; do refresh {token}; call; done"),
        );
        assert_eq!(output.ok(), ["200"; 20].join(" "));
        assert_eq!(rig.served("/token 200"), 21);
    });
}

#[test]
fn a_kill_during_a_refresh_loses_nothing() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        run(rig, "get").ok();
        let script = r#"touch ~/server/hold; setsid sandbox run -- sh -c "$INNER" >/dev/null 2>&1 &
            eventually '[ -e ~/server/held ]'; kill -KILL -$!; wait $!; rm ~/server/hold"#;
        rig.sh_with(script, &format!("{CLIENT}refresh")).ok();
        assert_eq!(run(rig, "refresh; call").ok(), "200");
        assert_eq!(rig.served("/token 400"), 0);
    });
}

#[test]
fn a_refresh_that_is_under_way_does_not_bring_back_removed_tokens() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        run(rig, "get").ok();
        let script = r#"touch ~/server/hold; sandbox run -q -- sh -c "$INNER" &
            eventually '[ -e ~/server/held ]'; sandbox secret rm token:auth.example.com >&2
            rm ~/server/hold; wait; sandbox secret list"#;
        let output = rig.sh_with(script, &format!("{CLIENT}refresh; call"));
        assert!(output.ok().starts_with("401") && !output.stdout.contains("token:"), "{output:?}");
        rig.assert_no_token_in(&[&output.stdout]);
    });
}

#[test]
fn a_refresh_token_can_be_exchanged_and_stays_valid() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        let exchange = r#"curl -sS -d grant_type=urn:ietf:params:oauth:grant-type:token-exchange -d "subject_token=$own" https://auth.example.com/token >answer"#;
        let script =
            format!("get; own=$(field refresh_token); {exchange}; call; refresh $own; call");
        assert_eq!(run(rig, &script).ok(), "200 200");
        rig.assert_no_token_in(&[]);
    });
}

#[test]
fn a_revocation_of_a_token_or_of_its_secret_meets_a_running_sandbox() {
    with_issuer("", |rig| {
        for name in ["token:auth.example.com", "TOKEN"] {
            rig.sh("echo $TOKEN | sandbox secret set TOKEN").ok();
            let output = rig.run_with_host(
                "",
                &format!("sandbox secret revoke {name} >&2"),
                &format!("{CLIENT}get; call; hosts_turn; call"),
            );
            assert_eq!(output.ok(), "200 403", "{name}");
        }
        // Another secret of the same name does not bring the tokens back.
        rig.sh("echo $TOKEN | sandbox secret set TOKEN").ok();
        assert_eq!(run(rig, "call; get; call").ok(), "401 200");
        let listed = rig.sh("sandbox secret list").ok();
        assert_has!(listed, "token:auth.example.com");
        assert!(!listed.contains("never"), "{listed}");
        rig.sh("sandbox secret set token:auth.example.com")
            .refused("can only be shown, revoked or removed");
    });
}

#[test]
fn a_refresh_may_have_the_fields_of_other_grants() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        let more = ["code=&password=", "code=used", "refresh_token=$(field refresh_token)"];
        let steps = more.map(|more| format!(r#"refresh "$(field refresh_token)&{more}"; call; "#));
        assert_eq!(run(rig, &format!("get; {}", steps.concat())).ok(), "200 200 200");
    });
}

#[test]
fn a_secret_is_not_replaced_unless_it_was_spent_as_a_refresh_token() {
    with_issuer("from.file = '~/key'", |rig| {
        rig.sh("echo $TOKEN >~/key").ok();
        let both =
            "-d grant_type=client_credentials -d client_secret=$TOKEN -d refresh_token=$TOKEN";
        assert_eq!(run(rig, &format!("status {both} https://auth.example.com/token")).ok(), "200");
        assert_eq!(rig.read("../key").trim(), KEY);
    });
}

#[test]
fn the_tokens_of_a_run_in_the_home_serve_no_project() {
    with_issuer("from.env = 'TOKEN'", |rig| {
        let script = format!("cd /tmp; {CLIENT}get; call >&2; cat answer");
        let start =
            "(cd; sandbox run --read . --policy project/sandbox.toml -- sh -c \"$INNER\") >answer";
        assert_has!(rig.sh_with(start, &script).stderr, "200");
        assert_eq!(run(rig, "call").ok(), "401");
    });
}
