//! What sandbox says is true, and what it proposes is safe.

use crate::assert_has;
use crate::rig::with_rig;

#[test]
fn a_port_or_a_preset_is_not_taken_for_a_host() {
    with_rig(|rig| {
        for (rule, remedy) in [
            ("5432", "localhost:5432"),
            (":80", "localhost:80"),
            ("10.5", "all four numbers"),
            ("npm", "--preset npm"),
        ] {
            rig.sh(&format!("sandbox allow {rule}")).refused(remedy);
            rig.run(&format!("--allow {rule}"), "echo ran").refused(remedy);
        }
        rig.sh("[ ! -e sandbox.toml ] && sandbox allow npm:443 jira 10.0.0.5").ok();
        rig.policy("network.allow = ['5432']");
        assert_has!(
            rig.run("", "true").stderr,
            "warning: /mnt/home/project/sandbox.toml:1:18: 5432 is a port"
        );
    });
}

#[test]
fn tmux_uv_and_pnpm_work_in_silence_beside_their_files_outside() {
    let install = crate::agents::installer();
    with_rig(|rig| {
        install(rig);
        rig.write("package.json", r#"{"dependencies": {"local": "file:./local"}}"#);
        rig.write("local/package.json", r#"{"name": "local", "version": "1.0.0"}"#);
        for command in [
            "tmux new-session -d 'sleep 60'",
            "~/apps/uv/bin/uv run --offline --no-project python3 -c pass",
            "node ~/apps/node_modules/pnpm/bin/pnpm.cjs install --offline; rm -r node_modules",
        ] {
            let script = format!("set -e; {command}");
            rig.sh(&format!("({script}) > /dev/null 2>&1")).ok();
            let inside = rig.run("--read ~/apps", &format!("exec > /dev/null 2>&1; {script}"));
            assert_eq!((inside.status, inside.stderr.as_str()), (0, ""), "{command}");
            assert_eq!(rig.sh("sandbox policy suggest").ok(), "", "{command}");
            let blocked = rig.lens("--blocked", &["path"]);
            assert!(
                blocked.iter().all(|path| !path.starts_with('~') && !path.starts_with("/tmp")),
                "{blocked:?}"
            );
        }
        rig.sh("tmux kill-server").ok();
    });
}

#[test]
fn no_suggestion_hands_over_a_socket_or_a_cache_of_the_host() {
    with_rig(|rig| {
        let listen = "import socket; socket.socket(socket.AF_UNIX).bind('/tmp/server/socket')";
        rig.sh(&format!(r#"mkdir -p /tmp/server ~/.cache/tool ~/data; python3 -c "{listen}""#))
            .ok();
        rig.run("", "for path in /tmp/server/socket /tmp/server/lock ~/.cache/tool/a ~/data/a; do echo > $path; done; true").ok();
        let suggested = rig.sh("sandbox policy suggest").ok();
        let grants = Vec::from_iter(suggested.lines().filter(|line| line.starts_with("  \"")));
        assert!(matches!(grants[..], [only] if only.contains("~/data")), "{suggested}");
        assert!(!suggested.contains("server/socket"), "{suggested}");
    });
}

#[test]
fn a_workspace_whose_path_is_not_utf8_works_like_any_other() {
    with_rig(|rig| {
        let script = r#"set -e; place=~/$(printf 'caf\351'); mkdir $place; cd $place; echo A_KEY=private > .env
            sandbox init; sandbox allow api.example.com; sed -i 's/"block"/"ask"/' sandbox.toml; sandbox policy trust > /dev/null
            echo $TOKEN | sandbox secret set STORED --host api.example.com > /dev/null
            sandbox run --secret STORED -- sh -c "$INNER" &
            eventually 'id=$(sandbox approve --json | cut -d \" -f 4); [ -n "$id" ]'; sandbox approve $id --always; wait $!
            grep -c new.example.org sandbox.toml; sandbox policy suggest"#;
        let inner = r#"grep private .env; status -H "authorization: $STORED" https://api.example.com; status https://new.example.org"#;
        assert_eq!(rig.sh_with(script, inner).ok(), "200 200 1");
    });
}

#[test]
fn an_empty_policy_is_called_empty_and_works() {
    with_rig(|rig| {
        rig.write("sandbox.toml", "");
        let trusted = rig.sh("sandbox policy trust 2>&1").ok();
        assert!(trusted.contains("it is empty") && !trusted.contains("line endings"), "{trusted}");
        assert_eq!(rig.run("", "echo ran").ok(), "ran");
    });
}

#[test]
fn a_report_replaces_only_a_report_and_is_private() {
    with_rig(|rig| {
        rig.run("--log old.jsonl", "true").ok();
        rig.run("", "true").ok();
        rig.write("script.sh", "echo mine");
        rig.write("index.html", "<!doctype html>\n<title>Mine</title>");
        for file in ["old.jsonl", "script.sh", "index.html"] {
            let before = rig.read(file);
            rig.sh(&format!("sandbox lens --html {file}")).refused("it is not a sandbox report");
            assert_eq!(rig.read(file), before);
        }
        let again = "for round in 1 2; do touch a.html; chmod 644 a.html; sandbox lens --html a.html; stat -c %a a.html; done";
        assert_eq!(rig.sh(again).ok(), "600\n600");
        assert_eq!(rig.sh("sandbox lens --html - && [ ! -e ./- ]").stdout, rig.read("a.html"));
    });
}

#[test]
fn keys_that_no_policy_declares_stay_out_of_the_log() {
    with_rig(|rig| {
        let rest = "0madeUp1".repeat(12);
        let keys = [
            "hf_",
            "npm_",
            "pypi-",
            "gsk_",
            "xai-",
            "ABSK",
            "lin_api_",
            "ntn_",
            "sntrys_",
            "AQ.",
            "SG.0madeUp10madeUp10madeUp1.",
        ];
        let keys = keys.map(|prefix| format!("{prefix}{rest} ")).concat();
        rig.sh(&format!("sandbox run -- echo {keys} postgres://app:0madeUp1@db/shop")).ok();
        let log = rig.sh("sandbox lens --json").ok();
        assert!(
            !log.contains("madeUp") && log.contains("postgres://app:[REDACTED]@db/shop"),
            "{log}"
        );
    });
}

#[test]
fn words_in_the_wrong_place_and_a_misspelt_method_get_the_right_form() {
    with_rig(|rig| {
        for words in ["exec", "exec ls", "exec npm test", "exec npm test -- x"] {
            rig.sh(&format!("sandbox {words}")).refused("put -- before the command");
        }
        assert_has!(rig.sh("sandbox publish a1b2c3 3000").stderr, "sandbox publish PORT RUN");
        rig.sh("sandbox setup").refused("name an agent");
        rig.sh("sandbox allow 'GTE example.com/**'").refused("a misspelt GET");
        rig.sh("sandbox allow 'PURGE example.com/**' 'put example.com/a'").ok();
    });
}
