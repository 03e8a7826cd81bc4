//! Promise 5: nothing inside can widen its policy, now or for a later run.

mod worktrees;

use crate::assert_has;
use crate::rig::with_rig;

const CALL: &str = "status https://api.example.com";
const ALLOW_API: &str = "network.allow = ['api.example.com']\n";

#[test]
fn a_policy_counts_only_once_it_is_trusted() {
    with_rig(|rig| {
        rig.write("sandbox.toml", ALLOW_API);
        rig.run("", CALL).refused("sandbox policy trust");
        rig.sh("sandbox allow example.org").refused("is not trusted yet");
        assert_has!(rig.sh("sandbox policy trust").ok(), "+ network.allow");
        assert_eq!(rig.run("", CALL).ok(), "200");
        rig.sh("cp -r . ../copy; cd ../copy; sandbox run -- echo ran")
            .refused("is not trusted yet");
    });
}

#[test]
fn a_change_from_inside_counts_neither_now_nor_later() {
    with_rig(|rig| {
        rig.write("base.toml", "");
        rig.write("ca.pem", rig.authority.pem());
        let changes = [
            (format!("echo \"{ALLOW_API}\" > sandbox.toml"), "has changed since you trusted it"),
            (format!("echo \"{ALLOW_API}\" > base.toml"), "names a file that has changed"),
            ("cat $SSL_CERT_FILE > ca.pem".into(), "names a file that has changed"),
            ("rm sandbox.toml".into(), "has gone missing"),
        ];
        for (change, words) in changes {
            rig.write("base.toml", "");
            rig.policy("extends = ['base.toml']\nnetwork.ca_files = ['ca.pem']");
            assert_eq!(rig.run("", &format!("{change}; {CALL}")).ok(), "403");
            rig.run("", CALL).refused(words);
            rig.sh("mkdir -p deep; cd deep; sandbox run -- echo ran").refused(words);
        }
        assert_eq!(rig.https.connections(), 0);
        assert_has!(rig.sh("sandbox policy trust").ok(), "forgot");
        assert_eq!(rig.run("", CALL).ok(), "403");
    });
}

#[test]
fn trust_given_inside_counts_for_nothing_outside() {
    with_rig(|rig| {
        let script = format!(
            "echo \"{ALLOW_API}\" > sandbox.toml; PATH=/mnt/bin:$PATH; sandbox policy trust && sandbox allow example.org; {CALL}"
        );
        assert!(rig.run("--read /mnt/bin", &script).ok().ends_with("403"));
        rig.run("", CALL).refused("is not trusted yet");
        rig.sh("rm sandbox.toml").ok();
        assert!(rig.run("--read /mnt/bin --write ~", &script).ok().ends_with("403"));
        rig.run("", CALL).refused("is not trusted yet");
    });
}

#[test]
fn a_named_policy_and_what_it_names_are_read_only_inside() {
    with_rig(|rig| {
        rig.write("ci/policy.toml", "extends = ['base.toml']");
        rig.write("ci/base.toml", ALLOW_API);
        let script = format!(
            "for file in ci/*.toml; do (echo >> $file) || rm $file || mv $file other; done 2>/dev/null; mv ci moved 2>/dev/null; {CALL}"
        );
        assert_eq!(rig.run("--policy ci/policy.toml", &script).ok(), "200");
        assert_eq!(
            (rig.read("ci/policy.toml"), rig.read("ci/base.toml")),
            ("extends = ['base.toml']".into(), ALLOW_API.into())
        );
    });
}

#[test]
fn the_program_and_the_hosts_roots_are_read_only_inside() {
    with_rig(|rig| {
        let script = r#"cp /mnt/bin/sandbox /mnt/ca.pem .; SSL_CERT_FILE=ca.pem ./sandbox run -- sh -c "$INNER""#;
        rig.sh_with(script, "! rm sandbox && ! (echo >> ca.pem)").ok();
    });
}

#[test]
fn a_terminal_gets_one_question_that_shows_the_change() {
    with_rig(|rig| {
        rig.policy("# old\n");
        rig.write("sandbox.toml", format!("# new \u{202e}\n{ALLOW_API}"));
        rig.write(
            "../ask.py",
            r#"
import os, pty, sys
pid, terminal = pty.fork()
if not pid:
    os.execvp("sandbox", ["sandbox", "run", "--", "true"])
seen = b""
while b"[y/N]" not in seen:
    seen += os.read(terminal, 999)
os.write(terminal, sys.argv[1].encode() + b"\n")
print(seen.decode(), os.wait()[1] >> 8)"#,
        );
        let declined = rig.sh("python3 ../ask.py ''").ok();
        ["- # old", "+ # new \\u{202e}", "+ network.allow", "]  125"]
            .iter()
            .for_each(|part| assert_has!(declined, part));
        rig.run("", CALL).refused("has changed");
        assert!(rig.sh("python3 ../ask.py y").ok().ends_with(" 0"));
        assert_eq!(rig.run("", CALL).ok(), "200");
    });
}

#[test]
fn a_changed_line_is_shown_under_its_own_key() {
    with_rig(|rig| {
        let others = "'a.test',\n".repeat(8);
        let policy = |denied: &str, allowed: &str| {
            format!("[network]\ndeny = [\n{denied}{others}]\nallow = [\n{others}{allowed}]\n")
        };
        rig.policy(&policy("", ""));
        rig.write("sandbox.toml", policy("'b.test',\n", "'c.test',\n"));
        let shown = rig.sh("sandbox policy trust").ok();
        assert_has!(
            shown.split_once("allow = [").unwrap().1,
            "+ 'c.test',\n  ]\n(2 lines added or removed)"
        );
    });
}

#[test]
fn a_pinned_policy_runs_only_while_every_file_of_it_is_unchanged() {
    with_rig(|rig| {
        rig.write("ci.toml", "extends = ['team.toml']");
        rig.write("team.toml", "network.allow = ['api.example.com']");
        let [ci_pin, team] = ["ci", "team"].map(|name| {
            format!("--policy-sha256 {}", &rig.sh(&format!("sha256sum {name}.toml")).ok()[..64])
        });
        let flags = format!("--policy ci.toml {ci_pin} {team} --fail-on-blocked");
        assert_eq!(rig.run(&flags, "status https://api.example.com").ok(), "200");
        assert_eq!(rig.run(&flags, "status https://example.org").status, 125);
        rig.run(&format!("--policy ci.toml {ci_pin}"), "echo ran")
            .refused("team.toml has the SHA-256");
        rig.run(&ci_pin, "echo ran").refused("add --policy FILE");
        rig.run("--policy ci.toml --policy-sha256 ''", "echo ran").refused("64 hexadecimal digits");
        rig.write("team.toml", "network.allow = ['**.example.com']");
        rig.run(&flags, "echo ran").refused("team.toml has the SHA-256");
    });
}

#[test]
fn deleted_files_are_restored_as_they_were_trusted_and_never_through_a_link() {
    with_rig(|rig| {
        rig.sh("git init -q; sandbox policy restore").refused("there is no copy to restore");
        rig.write("ci/base.toml", format!("\u{feff}{ALLOW_API}").replace('\n', "\r\n"));
        rig.policy("extends = ['ci/base.toml']");
        rig.run("", "git clean -qfd").ok();
        rig.run("", CALL).refused("to bring it back: sandbox policy restore");
        assert_eq!(rig.sh("sandbox policy restore").ok().lines().count(), 2);
        assert_eq!(rig.run("", CALL).ok(), "200");

        rig.sh("mkdir ~/elsewhere").ok();
        rig.run("", "rm -r ci; ln -s ~/elsewhere ci; echo '# edited' >> sandbox.toml").ok();
        rig.sh("sandbox policy restore").refused("cannot restore");
        assert_eq!(
            rig.sh("ls ~/elsewhere; rm ci; sandbox policy restore; tail -c 9 sandbox.toml").ok(),
            "restored /mnt/home/project/ci/base.toml\n# edited"
        );
    });
}
