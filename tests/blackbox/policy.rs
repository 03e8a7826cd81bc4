//! `sandbox policy` and `sandbox allow`.

mod personal;

use crate::assert_has;
use crate::rig::with_rig;

const POLICY: &str = r#"[filesystem]
read = ["~/data"]
hide = ["config/*.pem"]

[network]
allow = [
  "api.example.com",  # the API
  "GET git.example.com/repos/**",
  "0.0.0.0/0"  # all addresses
]
deny = ["10.1.0.0/16"]

[secrets.TOKEN]
hosts = ["api.example.com"]
from = { env = "TOKEN" }
"#;

#[test]
fn test_gives_the_verdict_and_the_rule_and_sends_nothing() {
    with_rig(|rig| {
        ["../data/file", ".env"].iter().for_each(|path| rig.write(path, "KEY=made-up-key"));
        rig.policy(POLICY);
        for (target, expected) in [
            ("api.example.com", r#"Allowed  api.example.com:443  (rule "api.example.com")"#),
            ("api.example.com:22", "Blocked  api.example.com:22  (no rule allows it)"),
            ("https://git.example.com/repos/a?b", "Allowed  GET git.example.com:443/repos/a"),
            ("POST https://git.example.com/repos/a", "Blocked  POST git.example.com:443/repos/a"),
            ("git.example.com", "Blocked  git.example.com:443  (only some requests"),
            ("10.1.2.3:22", r#"Blocked  10.1.2.3:22  (denied by "10.1.0.0/16")"#),
            (
                "http://169.254.169.254/",
                "Blocked  GET 169.254.169.254:80/  (a link-local address needs a rule of its own)",
            ),
            ("127.0.0.2:80", "Blocked  127.0.0.2:80  (this address stays inside"),
            ("src/new.rs", "Allowed  /mnt/home/project/src/new.rs"),
            ("./new", "Allowed  /mnt/home/project/new  (read and write: workspace)"),
            (
                "~/data/file",
                "Allowed  /mnt/home/data/file  (read-only: /mnt/home/project/sandbox.toml:2:9)",
            ),
            ("~/.ssh/id", "Blocked  /mnt/home/.ssh/id  (no grant covers it"),
            (".env", "Blocked  /mnt/home/project/.env  (masked"),
            ("./config/later.pem", "Blocked  /mnt/home/project/config/later.pem  (hidden"),
        ] {
            let output = rig.sh(&format!("sandbox policy test '{target}'"));
            assert!(
                output.stdout.starts_with(expected)
                    && output.status == i32::from(expected.starts_with('B')),
                "{output:?}"
            );
        }
        rig.sh("sandbox policy test 'not a_target!'").refused("is no host, URL");
        assert_eq!((rig.dns_queries().len(), rig.https.connections()), (0, 0));
    });
}

#[test]
fn show_lists_what_a_run_gets_and_no_value() {
    with_rig(|rig| {
        ["../data/file", "config/a.pem"].iter().for_each(|path| rig.write(path, ""));
        rig.write("other.toml", POLICY);
        let shown = rig.sh("sandbox policy show --policy other.toml --allow example.org").ok();
        let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
        for part in [
            "read /mnt/home/data",
            "write /mnt/home/project workspace",
            "hidden /mnt/home/project/config/a.pem",
            "allow example.org",
            "deny 10.1.0.0/16",
            "from the variable TOKEN",
        ] {
            assert_has!(shown, part);
        }
        assert!(!shown.contains(crate::rig::KEY));
    });
}

#[test]
fn check_warns_of_void_rules_and_of_secrets_that_no_rule_lets_out() {
    with_rig(|rig| {
        rig.policy(r#"[network]
            allow = ["a.example.com", "GET a.example.com/x", "b.example.com", "**.example.com", "*.example.com", "c.example.org"]
            deny = ["*.example.org"]
            [secrets.TOKEN]
            hosts = ["api.example.net", "api.example.com"]
            from.env = "TOKEN""#);
        let output = rig.sh("sandbox policy check");
        assert!(output.ok().ends_with("is valid, with 4 warnings"), "{output:?}");
        for part in [
            r#":2:39: "GET a.example.com/x" has no effect"#,
            r#""*.example.com" has no effect: "**.example.com""#,
            r#"deny has "*.example.org""#,
            "no rule allows api.example.net",
        ] {
            assert_has!(output.stderr, part);
        }
    });
}

#[test]
fn a_policy_saved_with_crlf_or_a_byte_order_mark_reads_the_same() {
    with_rig(|rig| {
        rig.write("../data/file", "");
        let shown = |text: String| {
            rig.policy(&text);
            rig.sh("sandbox policy show").ok()
        };
        let clean = shown(POLICY.into());
        assert_eq!(shown(POLICY.replace('\n', "\r\n")), clean);
        assert_eq!(shown(format!("\u{feff}{}", POLICY.replace('\n', "\r\n"))), clean);
        rig.write(
            "sandbox.toml",
            POLICY.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
        );
        rig.run("", "echo ran").refused("save it as UTF-8");
    });
}

#[test]
fn extends_and_flags_add_to_a_file_and_paths_start_at_their_own_file() {
    with_rig(|rig| {
        rig.write("../team/data/file", "found ");
        rig.write("../team/base.toml", "filesystem.read = ['data']\nnetwork.allow = ['a.example.com']\nenv.set = { A = 'base', B = 'base' }");
        rig.policy(
            "env.set.B = 'own'\nextends = ['../team/base.toml']\nnetwork.allow = ['b.example.com']",
        );
        let script = "cat ~/team/data/file; for name in a b c d; do status https://$name.example.com; done; echo $A $B";
        assert_eq!(
            rig.run("--allow https://c.example.com/", script).ok(),
            "found 200 200 200 403 base own"
        );
    });
}

#[test]
fn the_command_in_a_refusal_allows_the_call() {
    with_rig(|rig| {
        rig.write("ci.toml", "");
        for flags in ["", "--policy ci.toml", "--allow 'GET example.org/a'"] {
            let call = "curl -s -X PUT https://example.org/b";
            let refusal = rig.run(flags, call).ok();
            rig.sh(refusal.lines().last().unwrap()).ok();
            assert_eq!(rig.run(flags, call).ok(), "hello");
            rig.policy("");
        }
    });
}

#[test]
fn allow_keeps_comments_line_endings_and_trust() {
    with_rig(|rig| {
        rig.write("../data/file", "");
        let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        rig.policy(&saved(POLICY));
        rig.sh("sandbox allow example.org api.example.com && sandbox run -- true").ok();
        let expected = saved(
            &POLICY.replace("\"  # all addresses\n", "\",  # all addresses\n  \"example.org\",\n"),
        );
        assert_eq!(rig.read("sandbox.toml"), expected);
        rig.sh("sandbox allow 10.1.0.1").refused("deny has");
        rig.sh("sandbox allow a.example.org 'a*b'").refused("a wildcard is a whole first label");
        assert_eq!(rig.read("sandbox.toml"), expected);
    });
}

#[test]
fn allow_creates_a_named_file() {
    with_rig(|rig| {
        rig.sh("sandbox allow --policy ../new.toml a.test a.test").ok();
        assert_eq!(rig.read("../new.toml"), "[network]\nallow = [\"a.test\"]\n");
    });
}
