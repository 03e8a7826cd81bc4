//! `sandbox exec` and `sandbox shell`.

use crate::assert_has;
use crate::rig::{KEY, Output, PLACEHOLDER, Rig, SECRET, TERMINAL, with_rig};

/// Runs `script` outside, while a sandbox with `flags` is running. `$INNER` is `inner`.
fn beside_a_run(rig: &Rig, flags: &str, script: &str, inner: &str) -> Output {
    let run = format!(
        "sandbox run -q {flags} -- sh -c 'echo mine >/tmp/note; touch up; exec sleep 300' >/dev/null 2>&1 &"
    );
    let outside = format!(
        "rm -f up; {run} run=$!; eventually '[ -e up ]'; ({script}); status=$?; kill $run; wait; exit $status"
    );
    rig.sh_with(&outside, inner)
}

#[test]
fn a_command_joins_a_run_with_its_files_its_secrets_its_confinement_and_its_log() {
    with_rig(|rig| {
        rig.write("../private", "private");
        rig.write("sub/.env", format!("API_KEY={KEY}-other\n"));
        rig.sh("git init").ok();
        let inner = r#"pwd; cat /tmp/note ~/private - 2>/dev/null; echo $TOKEN; cut -c1-22 .env; echo new >made
            status -H "Authorization: $TOKEN" https://api.example.com; status https://other.example.com; echo
            grep -E '^(CapEff|NoNewPrivs|Seccomp):' /proc/self/status | tr -d '\t'; ls /proc/self/fd | xargs
            cat /proc/1/environ 2>/dev/null || echo closed; echo error >&2; exit 7"#;
        let output = beside_a_run(
            rig,
            SECRET,
            r#"cd sub; echo piped | sandbox exec -- sh -c "$INNER""#,
            inner,
        );
        let expected = format!(
            "/mnt/home/project/sub\nmine\npiped\n{PLACEHOLDER}\nAPI_KEY=sandbox-masked\nTOKEN=sandbox:resolve:\n200 403 \n\
             CapEff:0000000000000000\nNoNewPrivs:1\nSeccomp:2\n0 1 2 3\nclosed\n"
        );
        assert_eq!((output.status, &*output.stdout, &*output.stderr), (7, &*expected, "error\n"));
        assert_eq!(rig.https.headers("authorization"), [KEY]);
        assert_eq!(rig.reasons(), ["no rule allows it"]);
        assert_eq!(rig.lens("--kind run", &["phase"]), ["start", "exec", "end"]);
        assert_has!(rig.sh("sandbox lens --tree").ok(), "curl");
        rig.sh("sandbox lens verify; sandbox undo --yes; [ ! -e sub/made ]").ok();
    });
}

#[test]
fn a_mistake_gets_a_message_and_leaves_the_run_alone() {
    with_rig(|rig| {
        rig.sh("sandbox shell").refused("no sandbox is running in this project");
        let script = r#"for words in '-- nothing' '-- /tmp/note' "-- echo $TOKEN" 'zzzzzzz -- true'; do sandbox exec $words; echo $?; done
            sandbox exec -- true <.; echo $?
            sandbox run -q -- sh -c 'touch second; exec sleep 300' & eventually '[ -e second ]'
            sandbox exec -- true; echo $?; kill $!; wait $!
            cd; sandbox exec $(sandbox ps --json | cut -d'"' -f4) -- pwd"#;
        let output = beside_a_run(rig, SECRET, script, "");
        assert_eq!(output.ok(), "127\n126\n125\n125\n125\n125\n/mnt/home/project");
        for message in [
            "cannot run nothing in the sandbox: No such file",
            "the command line holds the value of TOKEN",
            "no running sandbox has an id that starts with",
            "it is a directory",
            "several sandboxes are running in this project",
        ] {
            assert_has!(output.stderr, message);
        }
        assert!(!output.stderr.contains(KEY));
    });
}

#[test]
fn a_command_gets_its_callers_signals_and_ends_with_its_caller_or_its_run() {
    with_rig(|rig| {
        let script = r#"start() { rm -f ready; sandbox exec -- sh -c "$INNER" & eventually '[ -e ready ]'; }
            start; kill -TERM $!; wait $!; echo $?
            start; kill -KILL $!; eventually '[ -e hung-up ]'
            start; sandbox stop $(sandbox ps --json | cut -d'"' -f4); wait $!; echo $?"#;
        let inner =
            "trap 'exit 3' TERM; trap 'touch hung-up; exit' HUP; touch ready; sleep 300 & wait";
        let output = beside_a_run(rig, "", script, inner);
        assert_eq!(output.ok(), "3\n125");
        assert_has!(output.stderr, "has ended, and with it all that ran there");
    });
}

#[test]
fn output_is_redacted_only_if_the_runs_is() {
    with_rig(|rig| {
        let script = "sandbox exec -- echo ACME-12345678 ghp_q7Zk2Xw9Lp4Vb8Nc3Jd6Rt1Ym5Hs0Gfabcde";
        assert_has!(beside_a_run(rig, "", script, "").ok(), "ACME-12345678 ghp_");
        rig.policy("redact = { output = true, patterns = ['ACME-[0-9]{8}'] }");
        assert_eq!(beside_a_run(rig, "", script, "").ok(), "[REDACTED] [REDACTED]");
    });
}

#[test]
fn a_shell_has_a_terminal_of_the_sandbox_with_job_control_and_leaves_none_behind() {
    with_rig(|rig| {
        let session = format!(
            r#"{TERMINAL}
send(b"stty rows 33 cols 99; SHELL=/bin/bash sandbox shell\n", b"@sandbox")
send(b"echo $(hostname) $(tty) $(stty size) >/dev/stdout\n", b"sandbox /dev/pts/0 33 99")
send(b"sh -c 'echo $((40+2)); exec sleep 300'\n", b"42")
send(b"\x1a", b"Stopped")
send(b"kill -9 %1; setsid -f sh -c 'cat <&3 >stolen; touch gone' 3</dev/tty; exit 5\n", b"exit")
import time
while not os.path.exists("gone"): time.sleep(0.05)
send(b"echo status $? $((1+1))\n", b"status 5 2")"#
        );
        rig.write("../session.py", session);
        beside_a_run(rig, "", "python3 ~/session.py", "").ok();
        assert_eq!(rig.read("stolen"), "");
    });
}

#[test]
fn a_command_leaves_the_input_that_it_does_not_read() {
    with_rig(|rig| {
        rig.write("../list", "a\nb\n");
        let host = "while read line; do sandbox exec -- echo $line; done < ~/list > ~/output";
        rig.run_with_host("", host, "hosts_turn").ok();
        assert_eq!(rig.read("../output"), "a\nb\n");
    });
}
