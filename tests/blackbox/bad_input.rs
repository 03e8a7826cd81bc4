//! A wrong policy, rule, path or source: status 125, the cause, and no command.

use crate::assert_has;
use crate::rig::{KEY, with_rig};

#[test]
fn a_wrong_flag_names_its_cause() {
    with_rig(|rig| {
        for (flags, words) in [
            ("--no-such-flag", "unexpected argument"),
            ("--allow 'api.*.com'", "a wildcard is a whole first label"),
            ("--allow localhost", "write localhost:PORT"),
            ("--allow example.com:99999", "a port is a number"),
            ("--allow 10.0.0.1/24", "write 10.0.0.0/24"),
            ("--allow 198.18.0.5", "stand in for names"),
            ("--allow https://example.com/v1", "\"GET https://example.com/v1/**\""),
            ("--secret TOKEN", "--secret TOKEN@HOST"),
            ("--secret UNSET@example.com", "the variable UNSET is not set"),
            ("--read missing", "/mnt/home/project/missing does not exist"),
            ("--write /", "the whole of / cannot be granted"),
            ("--read /proc/1", "nothing under /proc"),
            ("--policy missing.toml", "No such file"),
            ("--policy .", "not a regular file"),
            ("--log missing/events", "cannot write the log"),
        ] {
            rig.run(flags, "echo ran").refused(words);
        }
        rig.sh("sandbox run").refused("<COMMAND>");
    });
}

#[test]
fn a_wrong_policy_is_shown_at_its_line() {
    with_rig(|rig| {
        rig.write("loop.toml", "extends = ['bad.toml']");
        let secret = |rest: &str| format!("[secrets.S]\nhosts = ['example.com']\n{rest}");
        for (text, words) in [
            (
                "[network]\nalow = []".into(),
                "bad.toml:2:1: unknown key \"alow\": did you mean allow?",
            ),
            ("allow = []".into(), "did you mean allow under [network]?"),
            (
                "[network]\nallow = 'example.com'".into(),
                "bad.toml:2:1: allow must be a list of strings",
            ),
            (
                "[network]\nallow = [\n  'a.com',\n  'b..com',\n]".into(),
                "4 | 'b..com'\n           | ^^^^^^^^",
            ),
            ("[network\n".into(), "bad.toml:1:9: not valid TOML"),
            ("network.unlisted = 'allow'".into(), "unlisted is \"block\" or \"ask\""),
            ("network.publish = [70000]".into(), "a list of ports"),
            ("network.stand_ins = ['fd00::/64']".into(), "expected an IPv4 range"),
            ("network.stand_ins = ['11.0.0.0/30']".into(), "at least 256 addresses"),
            ("network.stand_ins = ['126.0.0.0/7']".into(), "overlaps 127.0.0.0/8"),
            ("network.hosts = { a.example.com = '10.0.0.1' }".into(), "needs quotes"),
            ("network.hosts = { 'a.example.com' = 'b' }".into(), "expected an IP address"),
            ("network.ca_files = ['loop.toml']".into(), "PEM certificates"),
            ("filesystem.hide = ['[a']".into(), "unclosed character class"),
            (
                "filesystem.write = ['missing']".into(),
                "bad.toml:1:21: /mnt/home/project/missing does not exist",
            ),
            ("env.pass = ['A-B']".into(), "a variable's name"),
            ("extends = ['loop.toml']".into(), "in a cycle"),
            ("extends = ['clod']".into(), "which end in .toml"),
            ("#".repeat(2 << 20), "larger than 1 MB"),
            ("filesystem.read = ['$HOME/data']".into(), "write ~ for your home"),
            ("secrets.S.from.env = 'TOKEN'".into(), "S needs the hosts"),
            (secret("from = 'S'"), "as in from = { env"),
            (secret("requests = ['GET example.com/a']"), "a path with no host"),
            (secret(""), "S is not in the store: run `sandbox secret set S`"),
            (secret("from = { env = 'A', file = 'b' }"), "exactly one of"),
            (secret("in = ['cookie']"), "the places are header"),
            (secret("expires = 'soon'"), "such as 30m, 8h or 7d"),
            (secret("max_uses = 0"), "a whole number of 1 or more"),
            (secret("rate = '30'"), "such as 30/min"),
            (secret("placeholder = 'short'"), "8 or more letters"),
            (secret("refresh = '1m'"), "only for a secret with from = { command"),
            (secret("from.command = ['echo', 'abc']"), "too short to scrub safely"),
            (secret("from.command = ['printf', 'one\\ntwo']"), "which a header cannot hold"),
            (secret("from.command = ['sleep', '60']\ntimeout = '50ms'"), "no answer in 50ms"),
            (
                secret("from.file = 'missing'"),
                "cannot read the secret S: the file /mnt/home/project/missing: No such file",
            ),
            (secret("from.command = ['true']"), "it is empty"),
            (secret("from.command = ['yes']"), "longer than 16 kB"),
        ] {
            rig.write("bad.toml", text);
            rig.run("--policy bad.toml", "echo ran").refused(words);
        }
    });
}

#[test]
fn no_error_repeats_a_secret() {
    with_rig(|rig| {
        rig.write(".env", format!("TOKEN={KEY}\n"));
        rig.write("two-lines", format!("{KEY}\n{KEY}"));
        let secret = |rest: String| format!("[secrets.S]\nhosts = ['example.com']\n{rest}");
        let mut outputs = vec![rig.run("--policy .env", "true"), rig.sh("sandbox lens --log .env")];
        // A key can have the form of a variable's name.
        let like_a_name = KEY.replace('-', "_");
        outputs.push(rig.run(&format!("--secret {like_a_name}@example.com"), "true"));
        for text in [
            secret(format!("from.env = '{like_a_name}'")),
            secret("from.file = '.env'".into()),
            format!("[secrets]\nS = '{KEY}'"),
            secret(format!("value = '{KEY}'")),
            secret(format!("value = {KEY}")),
            secret(format!("value = \"{KEY}")),
            secret(format!("from = '{KEY}'")),
            secret(format!("from.env = '{KEY}'")),
            secret("from.file = 'two-lines'".into()),
            secret(format!("from.env = 'TOKEN'\nplaceholder = '{KEY}'")),
            secret(format!("placeholder = '{KEY}!'")),
            secret("from.command = ['sh', '-c', 'echo $TOKEN; echo $TOKEN >&2; exit 3']".into()),
        ] {
            rig.write("bad.toml", text);
            outputs.push(rig.run("--policy bad.toml", "true"));
        }
        for output in outputs {
            assert!(output.status == 125 && !output.stderr.contains(&KEY[12..]), "{output:?}");
        }
    });
}

#[test]
fn log_replaces_an_earlier_log_and_no_other_file() {
    with_rig(|rig| {
        rig.write("notes", "mine\n");
        rig.run("--log notes", "echo ran").refused("it is not a sandbox log");
        assert_eq!(rig.read("notes"), "mine\n");
        rig.sh("sandbox run --log events -- echo first; sandbox run --log events -- echo second")
            .ok();
        rig.run("--log events --read missing", "true").refused("does not exist");
        assert_has!(rig.read("events"), "second");
        assert!(!rig.read("events").contains("first"));
        let script = r#"sandbox run --log events -- sh -c "$INNER" & eventually '[ -e started ]'
            sandbox run --log events -- echo ran; status=$?; touch tried; wait; exit $status"#;
        rig.sh_with(script, "touch started; eventually '[ -e tried ]'")
            .refused("another run is writing it");
    });
}
