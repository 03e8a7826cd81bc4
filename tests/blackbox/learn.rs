//! `run --learn`, and the rules that `policy suggest` makes of a run.

use crate::assert_has;
use crate::rig::{PLACEHOLDER, SECRET, with_rig};

#[test]
fn a_learning_run_yields_the_rules_that_make_the_next_run_pass() {
    with_rig(|rig| {
        let _other = rig.https_origin("203.0.113.10:8443");
        rig.policy("network.allow = ['known.example.com']");
        let script = "status https://known.example.com https://a.example.com -o /dev/null; status http://a.example.com
            status https://b.example.com:8443";
        let learning = rig.run("--learn", script);
        assert_eq!(learning.ok(), "200 200 200 200");
        assert_has!(learning.stderr, "let 3 calls to unlisted hosts through");
        let rules: Vec<_> =
            rig.events("network").iter().map(|event| event["rule"].clone()).collect();
        assert_eq!(rules, ["known.example.com", "--learn", "--learn", "--learn"]);
        assert_eq!(rig.sh("sandbox lens").ok().matches("let through by --learn").count(), 3);

        let suggested =
            rig.sh("(mkdir ~/other; cd ~/other; sandbox run -- true); sandbox policy suggest");
        assert_eq!(
            suggested.ok(),
            "[network]\nallow = [\n  \"a.example.com\",       # 2 calls let through\n  \
             \"b.example.com:8443\",  # 1 call let through\n]"
        );
        rig.sh(suggested.stderr.lines().last().unwrap()).ok();
        assert_eq!(rig.sh("sandbox policy suggest").ok(), "");
        assert_eq!(rig.run("--fail-on-blocked", script).ok(), "200 200 200 200");
    });
}

#[test]
fn blocked_calls_are_suggested_too_but_for_denied_ones() {
    with_rig(|rig| {
        rig.sh("sandbox policy suggest").refused("no runs yet");
        rig.policy("[network]\nallow = ['GET api.example.com']\ndeny = ['admin.example.com']");
        rig.run(
            "--log ../log",
            "status -X PUT https://api.example.com/a; status https://admin.example.com",
        )
        .ok();
        assert_eq!(
            rig.sh("sandbox policy suggest --log ../log").ok(),
            "[network]\nallow = [\n  \"PUT api.example.com/a\",  # 1 call blocked\n]"
        );
    });
}

#[test]
fn learning_opens_no_private_address_and_lifts_no_rule() {
    with_rig(|rig| {
        let closed =
            ["10.0.0.5:80", "127.0.0.1:80", "203.0.113.20:80"].map(|at| rig.origin(at, None));
        rig.sh_as_root("ip address add 203.0.113.20 dev lo", "").ok();
        rig.policy("[network]\nallow = ['GET few.example.com/a']\ndeny = ['admin.example.com', '* any.example.com/admin']");
        let places = "private.example.com 10.0.0.5 loopback.example.com in-hosts-file.example.com \
            second.example.com 203.0.113.20 admin.example.com few.example.com/b any.example.com/admin";
        let script = format!("for place in {places}; do status http://$place; done");
        assert_eq!(rig.run("--learn", &script).ok(), ["403"; 9].join(" "));
        assert!(closed.iter().chain([&rig.http]).all(|origin| origin.connections() == 0));
        let suggested = rig.sh("sandbox policy suggest").ok();
        assert!(
            suggested.contains("private.example.com") && !suggested.contains("let through"),
            "{suggested}"
        );
        assert_eq!(
            rig.run("--learn", "status http://203.0.113.10; status http://any.example.com").ok(),
            "200 200"
        );
    });
}

#[test]
fn a_learned_host_gets_no_secret() {
    with_rig(|rig| {
        rig.run(
            &format!("--learn {SECRET}"),
            r#"status -H "x-key: $TOKEN" https://other.example.com"#,
        )
        .ok();
        assert_eq!(rig.https.headers("x-key"), [PLACEHOLDER]);
    });
}
