//! Keys are taken out of the log, and out of what passes through `sandbox redact`.

mod acp;
mod output;
mod terminal;

use crate::assert_has;
use crate::rig::{KEY, PLACEHOLDER, with_rig};

/// In two parts, so that no scanner takes it for real.
fn shaped() -> String {
    "ghp_".to_owned() + &"MadeUp".repeat(6)
}

#[test]
fn no_key_reaches_the_log_the_store_or_the_summary() {
    with_rig(|rig| {
        let key = shaped();
        rig.store("--host api.example.com");
        rig.write("base.toml", "redact = { patterns = ['acme-\\d+'], replacement = 'lost' }");
        rig.policy(
            "extends = ['base.toml']\nnetwork.allow = ['api.example.com']\nsecrets.STORED = {}
             redact = { patterns = ['tenant[a-z]+'], replacement = '$0' }",
        );
        rig.write("copy", KEY);
        let script = format!(
            "curl -so /dev/null -H \"Authorization: $STORED\" https://api.example.com/{key}/acme-12/$(cat copy)/task-1
             curl -so /dev/null https://tenantblue.example.org; echo {key}"
        );
        let output = rig.run("", &script);
        assert_eq!(output.ok(), key);
        assert_has!(output.stderr, "blocked 1 call to $0.example.org:443");
        let path = format!("/$0/$0/{}/task-1", PLACEHOLDER.replace("TOKEN", "STORED"));
        assert_eq!(rig.calls()[0], format!("Allowed https api.example.com:443 GET {path}"));
        assert_has!(rig.https.requests()[0].line, format!("/{key}/acme-12/"));
        assert_has!(rig.sh("sandbox secret show STORED").ok(), path);
        assert_has!(rig.sh(&format!("sandbox run -- {key}")).stderr, "$0: command not found");
        let search = format!("grep -rlE '{key}|acme-12|tenantblue|{KEY}' ~/.local; echo $?");
        assert_eq!(rig.sh(&search).ok(), "1");

        let shown = rig.sh("sandbox policy show").ok();
        assert_has!(shown, "the pattern at /mnt/home/project/base.toml:1:");
        assert!(!shown.contains("acme"), "{shown}");
    });
}

#[test]
fn a_bad_pattern_is_an_error_at_its_line_and_is_not_repeated() {
    with_rig(|rig| {
        for (pattern, cause) in [
            ("hunter2[", "unclosed character class"),
            ("(hunter2)*", "matches the empty text"),
            ("hunter2.{999}{999}", "too large"),
        ] {
            rig.write("p.toml", format!("[redact]\npatterns = [\n  'fine',\n  '{pattern}',\n]"));
            for command in ["run --policy p.toml -- echo ran", "redact --policy p.toml"] {
                let output = rig.sh(&format!("echo text | sandbox {command}"));
                output.refused("p.toml:4:3: this ");
                assert!(
                    output.stderr.contains(cause) && !output.stderr.contains("hunter2"),
                    "{output:?}"
                );
            }
        }
        rig.write("p.toml", "redact.output = 'yes'");
        rig.sh("sandbox policy check --policy p.toml")
            .refused("p.toml:1:8: output is false, true or \"acp\"");
    });
}

#[test]
fn the_filter_needs_no_policy_and_changes_nothing_but_keys() {
    with_rig(|rig| {
        assert_eq!(
            rig.sh(&format!("cd /; printf 'a={}' | sandbox redact", shaped())).ok(),
            "a=[REDACTED]"
        );
        rig.sh("head -c 300000 /bin/bash >bytes; sandbox redact <bytes | cmp - bytes").ok();
        let real = "for kind in RSA ED25519; do openssl genpkey -quiet -algorithm $kind; done
                    openssl ecparam -genkey -noout -name prime256v1 | openssl ec -aes128 -passout pass:made-up";
        assert_eq!(
            rig.sh(&format!("({real}) | sandbox redact")).ok(),
            ["[REDACTED]"; 3].join("\n")
        );
        let output = rig.sh("(yes | sandbox redact; echo $? >&2) | head -1");
        assert_eq!((&*output.stdout, &*output.stderr), ("y\n", "141\n"));
    });
}

#[test]
fn the_filter_knows_the_policys_secrets_or_passes_nothing() {
    with_rig(|rig| {
        rig.secret_policy(
            "[secrets.OTHER]\nhosts = ['api.example.com']\nfrom.command = ['expr', 'substr', 'a-printed-value', '3', '99']",
        );
        let filter =
            format!("echo {KEY} printed-value $(printf {KEY} | od -An -tx1 -w99) | sandbox redact");
        assert_eq!(rig.sh(&filter).ok(), ["[REDACTED]"; 3].join(" "));
        rig.sh(&format!("unset TOKEN; {filter}")).refused("cannot read the secret TOKEN");
        rig.write("sandbox.toml", "");
        rig.sh(&filter).refused("sandbox policy trust");
    });
}

#[test]
fn a_live_pipe_gets_each_prompt_at_once_and_no_half_of_a_key() {
    with_rig(|rig| {
        rig.secret_policy("[redact]\noutput = true");
        for filter in ["sandbox redact", "sandbox run -- cat"] {
            for key in [&*shaped(), KEY] {
                let (start, rest) = key.split_at(12);
                let script = format!(
                    "rm -f seen; (printf 'one\\nkey? {start}'; eventually 'grep -qs key seen'; sleep 0.7; echo {rest}) | {filter} >seen"
                );
                assert_eq!(rig.sh(&script).stderr, "");
                assert_eq!(rig.read("seen"), "one\nkey? [REDACTED]\n");
            }
        }
    });
}
