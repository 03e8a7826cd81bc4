//! `sandbox secret`, and what a run gets from the store.

mod migration;
mod projects;

use std::fs;

use crate::assert_has;
use crate::rig::{KEY, TERMINAL, with_rig};

const STORE: &str = "/mnt/home/.local/state/sandbox/secrets";
const USE_FUNCTION: &str = r#"use() { status -H "Authorization: $STORED" "$@"; }; "#;

#[test]
fn a_stored_value_reaches_its_host_and_no_output_or_file() {
    with_rig(|rig| {
        let script = format!(
            r#"echo $TOKEN | sandbox secret set STORED --host api.example.com --request 'GET /**' --expires 8h --max-uses 5 --rate 30/min
            sandbox run --secret STORED@api.example.com -- sh -c "$INNER"
            for words in list 'list --json' 'show STORED' 'show STORED --json' 'edit STORED --rate none' 'revoke STORED'; do sandbox secret $words; done
            sandbox policy show --secret STORED@api.example.com; stat -c %a {STORE} {STORE}/*
            ! grep -rl -e $TOKEN -e $(printf $TOKEN | base64 | cut -c -24) ~"#
        );
        let output = rig
            .sh_with(&script, &format!("{USE_FUNCTION} use https://api.example.com; ls {STORE}"));
        assert_eq!(rig.https.headers("authorization"), [KEY]);
        assert!(
            !output.ok().contains(&KEY[8..]) && !output.stderr.contains(&KEY[8..]),
            "{output:?}"
        );
        assert!(
            output.ok().ends_with("700\n600\n600") && output.stderr.contains("No such file"),
            "{output:?}"
        );
        assert_has!(output.stdout, "STORED  active  api.example.com  /mnt/home/project  20");
        assert_has!(output.stdout, "4 of 5 uses left, 30/min");
        rig.sh("sandbox secret rm STORED").ok();
        rig.sh("sandbox secret show STORED").refused("nothing is stored under STORED");
    });
}

#[test]
fn a_variable_comes_before_the_store_and_a_policy_needs_only_the_name() {
    with_rig(|rig| {
        rig.store("--host api.example.com --in header:authorization");
        let inner = format!("{USE_FUNCTION} use https://api.example.com/$STORED");
        let script =
            r#"STORED=from-variable sandbox run --secret STORED@api.example.com -- sh -c "$INNER""#;
        assert_has!(
            rig.sh_with(script, &inner).stderr,
            "your variable STORED is used, and not the stored"
        );
        rig.policy("network.allow = ['api.example.com']\n[secrets.STORED]");
        rig.run("", &inner).ok();
        assert_eq!(rig.https.headers("authorization"), ["from-variable", KEY]);
        assert_eq!(rig.https.lines()[1], "GET /sandbox:resolve:env:STORED HTTP/2.0");
    });
}

#[test]
fn a_policy_narrows_a_stored_secret_and_never_widens_it() {
    with_rig(|rig| {
        rig.store("--host '*.api.example.com' --request 'GET /v1/**' --in header --max-uses 2");
        let policy = |keys: &str| {
            rig.policy(&format!("network.allow = ['**.example.com']\n[secrets.STORED]\n{keys}"))
        };
        policy(
            "hosts = ['**.example.com']\nrequests = ['* /**']\nin = ['header', 'query']\nmax_uses = 99",
        );
        let script = format!(
            r#"{USE_FUNCTION} use https://other.example.com/v1/; use "https://a.api.example.com/v1/?$STORED"; use https://a.api.example.com/v2"#
        );
        let output = rig.run("", &script);
        assert_eq!(output.ok(), "200 200 403");
        assert_has!(
            output.stderr,
            r#"STORED is not stored for all of **.example.com, "* /**", in = "query""#
        );
        assert_eq!(rig.https.lines()[1], "GET /v1/?sandbox:resolve:env:STORED HTTP/2.0");
        policy("hosts = ['a.api.example.com']\nrequests = ['GET /v1/items']\nmax_uses = 99");
        let script = format!(
            "{USE_FUNCTION} for url in b.api.example.com/v1/items a.api.example.com/v1/other a.api.example.com/v1/items a.api.example.com/v1/items; do use https://$url; done"
        );
        assert_eq!(rig.run("", &script).ok(), "200 403 200 403");
        let placeholder = "sandbox:resolve:env:STORED";
        assert_eq!(rig.https.headers("authorization"), [placeholder, KEY, placeholder, KEY]);
        rig.policy("");
        rig.run("--secret STORED@other.example.com", "echo ran")
            .refused("a policy cannot widen a stored secret");
    });
}

#[test]
fn a_policy_cannot_send_a_stored_secret_in_the_clear_or_reroute_it_unnoticed() {
    with_rig(|rig| {
        rig.store("--host api.example.com");
        let script = format!("{USE_FUNCTION} use http://api.example.com");
        let output = rig.run("--secret STORED@http://api.example.com", &script);
        assert_eq!((output.ok().as_str(), rig.http.connections()), ("403", 0));
        assert_has!(output.stderr, "not stored for all of http://api.example.com:80");
        rig.sh("sandbox secret edit STORED --host http://api.example.com").ok();
        assert_eq!(rig.run("--secret STORED", &script).ok(), "200");
        assert_eq!(rig.http.headers("authorization"), [KEY]);
        rig.store("--host api.example.com");
        rig.policy(
            "network = { hosts = { 'api.example.com' = '10.0.0.7' }, ca_files = ['/mnt/ca.pem'] }",
        );
        assert_has!(rig.run("--secret STORED", "true").stderr, "STORED goes to whoever is there");
    });
}

#[test]
fn a_secret_is_for_one_project_some_or_all() {
    with_rig(|rig| {
        rig.sh("mkdir -p .git sub ../second ../third").ok();
        let usable = || {
            let script = "for place in sub ../second ../third; do (cd $place; sandbox run --secret STORED@api.example.com -- true; echo $?); done";
            rig.sh(script).ok().replace('\n', " ")
        };
        rig.store("");
        assert_eq!(usable(), "0 125 125");
        rig.sh("cd ../second; sandbox run --secret STORED@api.example.com -- true")
            .refused("sandbox secret edit STORED --add-project .");
        rig.sh("sandbox secret edit STORED --all-projects").refused("needs its own hosts");
        for (flags, expected) in [
            ("--add-project ../second", "0 0 125"),
            ("--project ../third --project sub", "0 125 0"),
            ("--all-projects --host api.example.com", "0 0 0"),
        ] {
            rig.sh(&format!("sandbox secret edit STORED {flags}")).ok();
            assert_eq!(usable(), expected, "{flags}");
        }
        rig.sh("cd; echo $TOKEN | sandbox secret set OTHER")
            .refused("this directory is no project");
    });
}

#[test]
fn a_bad_value_or_flag_changes_nothing_and_is_not_repeated() {
    with_rig(|rig| {
        rig.store("--host api.example.com");
        let before = rig.sh("sandbox secret show STORED").ok();
        for (script, words) in [
            ("sandbox secret set STORED", "it is empty"),
            ("echo zLk | sandbox secret set STORED", "too short to scrub safely"),
            ("echo P9zLk | sandbox secret set STORED", "8 characters in the store"),
            (
                r"printf '%s\n' $TOKEN $TOKEN | sandbox secret set STORED",
                "which a header cannot hold",
            ),
            (r"printf '%s\r' $TOKEN $TOKEN | sandbox secret set STORED", "a control character"),
            ("echo STORED=$TOKEN | sandbox secret set STORED", "the form NAME=value"),
            ("echo “$TOKEN” | sandbox secret set STORED", "a curly quote (U+201C)"),
            (r"printf '%s\342\200\213' $TOKEN | sandbox secret set STORED", "a zero-width space"),
            (
                "echo STORED=“$TOKEN” > keys; sandbox secret import keys STORED --replace",
                "a curly quote",
            ),
            (
                r"printf 'STORED=%s\342\200\213' $TOKEN > keys; sandbox secret import keys STORED --replace",
                "a zero-width space",
            ),
            ("yes | sandbox secret set STORED", "longer than 16 kB"),
            ("sandbox secret set STORED $TOKEN", "give one name and no value"),
            ("sandbox secret set STORED=$TOKEN", "give one name and no value"),
            ("sandbox secret set $TOKEN", "expected a secret's name"),
            ("sandbox secret show $(echo $TOKEN | tr - _)", "nothing is stored under that name"),
            ("echo $TOKEN | sandbox secret set ghp_0123456789abcdefzLk", "that looks like a key"),
            ("sandbox secret edit STORED", "name something to change"),
            ("sandbox secret edit STORED --rate $TOKEN", "--rate: expected a count"),
            ("sandbox secret edit STORED --max-uses 0", "1 or more"),
            ("sandbox secret edit STORED --host localhost", "write localhost:PORT"),
            ("sandbox secret edit STORED --project missing", "is no directory"),
            ("sandbox secret revoke OTHER", "nothing is stored under OTHER"),
        ] {
            let output = rig.sh(script);
            output.refused(words);
            assert!(!output.stderr.contains("zLk"), "{output:?}");
        }
        assert_eq!(rig.sh("sandbox secret show STORED").ok(), before);
        rig.run(
            "--secret STORED@api.example.com",
            &format!("{USE_FUNCTION} use https://api.example.com"),
        )
        .ok();
        assert_eq!(rig.https.headers("authorization"), [KEY]);
    });
}

#[test]
fn a_damaged_store_is_named_and_left_as_it_is() {
    with_rig(|rig| {
        rig.store("");
        let sql = |statement: &str| {
            format!(
                r#"python3 -c "import sqlite3; sqlite3.connect('store.db').executescript('''{statement};''')""#
            )
        };
        let files = || ["store.db", "key"].map(|name| fs::read(format!("{STORE}/{name}")).ok());
        rig.sh(&format!("cp -a {STORE} /tmp/whole")).ok();
        for (damage, words) in [
            ("echo garbage > store.db".into(), "it is damaged (file is not a database)"),
            (": > store.db".into(), "has no schema version"),
            ("truncate -s 5000 store.db".into(), "it is damaged"),
            ("rm store.db".into(), "store.db is missing"),
            ("rm key".into(), "the key file is missing"),
            ("head -c 32 /dev/zero > key".into(), "the key file is not this database's"),
            (sql("PRAGMA user_version = 3"), "upgrade sandbox"),
            (sql("UPDATE entries SET entry = 1"), "the record of STORED is damaged"),
        ] {
            rig.sh(&format!("rm -r {STORE}; cp -a /tmp/whole {STORE}; cd {STORE}; {damage}")).ok();
            let damaged = files();
            rig.run("--secret STORED@api.example.com", "echo ran").refused(words);
            rig.sh("echo $TOKEN | sandbox secret set STORED").refused(STORE);
            assert!(files() == damaged, "{damage}");
            assert_eq!(rig.run("--secret TOKEN@api.example.com", "echo ran").ok(), "ran");
        }
        rig.sh("sandbox secret rm STORED").ok();
        rig.store("");
        rig.sh(&format!("cd {STORE}; {}", sql("UPDATE owners SET name = substr(name, 2)"))).ok();
        rig.run("--secret TORED@api.example.com", "echo ran")
            .refused("the record of TORED is damaged");
    });
}

/// Its files were written by the first release, and must open in every later one.
#[test]
fn a_store_of_schema_version_1_opens() {
    let fixture = [&include_bytes!("../stores/1/store.db")[..], include_bytes!("../stores/1/key")];
    with_rig(|rig| {
        ["store.db", "key"]
            .iter()
            .zip(fixture)
            .for_each(|(name, bytes)| rig.write(&format!("{STORE}/{name}"), bytes));
        let shown = rig.sh("sandbox secret show STORED").ok();
        for words in [
            "GET /v1/**",
            "header:authorization",
            "until 2999-01-01",
            "4 of 5 uses left, 30/min",
            "Allowed  GET api.example.com:443/v1/first",
        ] {
            assert_has!(shown, words);
        }
        rig.run(
            "--secret STORED@api.example.com",
            &format!("{USE_FUNCTION} use https://api.example.com/v1/next"),
        )
        .ok();
        assert_eq!(rig.https.headers("authorization"), [KEY]);
    });
}

#[test]
fn many_can_make_the_store_at_once() {
    with_rig(|rig| {
        let output = rig.sh("for n in $(seq 12); do echo $TOKEN | sandbox secret set S$n > /dev/null & done; wait; sandbox secret list --json; ls ~/.local/state/sandbox");
        assert_eq!((output.ok().lines().count(), output.stderr.as_str()), (14, ""));
        assert_eq!(rig.sh("sandbox trail --json").ok().lines().count(), 12);
    });
}

#[test]
fn the_prompt_hides_what_is_typed_and_keeps_a_paste_from_the_shell() {
    with_rig(|rig| {
        let steps = r#"
key = os.environb[b"TOKEN"]
for keys, answer in [(b"abc\x03", b"cancelled"), (key + b"\rtouch ran\r", b"several lines"), (b"x" * 5000 + key + b"!\x7f\r", b"stored STORED")]:
    send(b"sandbox secret set STORED\n", b"(hidden): ")
    assert key not in send(keys, answer)
send(b"echo $((6*7))\n", b"echo $((6*7))")
print(os.path.exists("ran"))"#;
        rig.write("session.py", format!("{TERMINAL}{steps}"));
        assert_eq!(rig.sh("python3 session.py").ok(), "False");
        rig.run(
            "--secret STORED@api.example.com",
            &format!("{USE_FUNCTION} use https://api.example.com"),
        )
        .ok();
        assert!(rig.https.headers("authorization") == ["x".repeat(5000) + KEY]);
    });
}
