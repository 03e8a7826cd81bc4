//! `output = true` on pipes, sockets and files.

use super::shaped;
use crate::assert_has;
use crate::rig::{KEY, Rig, with_rig};

fn with_output(test: impl FnOnce(&Rig)) {
    with_rig(|rig| {
        rig.secret_policy("[redact]\noutput = true");
        rig.write("keys", format!("{} {KEY}\n", shaped()));
        test(rig);
    });
}

#[test]
fn both_streams_are_redacted_and_keep_their_order_and_the_status() {
    with_output(|rig| {
        let output = rig.run("", "cat keys >/dev/stdout; cat keys >&2; printf sk; exit 7");
        assert_eq!(
            (output.status, &*output.stdout, &*output.stderr),
            (7, "[REDACTED] [REDACTED]\nsk", "[REDACTED] [REDACTED]\n")
        );

        let inner = "for n in $(seq 200); do echo $n; echo $n >&2; done; curl -so /dev/null http://example.org";
        rig.sh_with("sandbox run -- sh -c \"$INNER\" >both 2>&1", inner).ok();
        let lines: String = (1..=200).map(|n| format!("{n}\n{n}\n")).collect();
        assert!(
            rig.read("both").starts_with(&(lines + "sandbox: blocked")),
            "{}",
            rig.read("both")
        );
    });
}

#[test]
fn a_slow_reader_holds_the_command_up_and_loses_nothing() {
    with_output(|rig| {
        let script = "sandbox run -- sh -c 'touch began; seq 200000; touch ended' | (
            eventually 'test -e began'; sleep 0.5; ls ended 2>/dev/null; cksum); seq 200000 | cksum";
        let sums = rig.sh(script).ok();
        assert_eq!(sums.split_once('\n').map(|(ours, bare)| ours == bare), Some(true), "{sums}");
        let late = "sandbox run -- sh -c 'seq 20000; touch over' | (eventually 'test -e over'; sleep 1; tail -1)";
        assert_eq!(rig.sh(late).ok(), "20000");
    });
}

#[test]
fn closing_works_both_ways() {
    with_output(|rig| {
        let output = rig.sh("(sandbox run -- yes; echo $? >&2) | head -1");
        assert_eq!((&*output.stdout, &*output.stderr), ("y\n", "141\n"));
        let script = "sandbox run -- sh -c \"$INNER\" | (cat; touch seen)";
        let output = rig.sh_with(script, "printf sk; exec >&-; eventually 'test -e seen'");
        assert_eq!((&*output.stdout, &*output.stderr), ("sk", ""));
    });
}

#[test]
fn output_that_is_lost_fails_the_run() {
    with_output(|rig| {
        rig.sh("sandbox run -- echo text >/dev/full").refused("No space left on device");
        let script =
            "mkfifo pipe; exec 3<>pipe; sandbox run -- sh -c 'seq 20000; touch over' >pipe &
            eventually 'test -e over && ! pgrep -P $! >/dev/null'; kill $!; wait $!";
        assert_has!(rig.sh(script).stderr, "before all of the command's output was read");
    });
}

#[test]
fn a_socket_that_is_input_and_output_is_no_way_around() {
    with_output(|rig| {
        let code = "import socket, subprocess
ours, theirs = socket.socketpair()
ours.sendall(b'asked\\n')
subprocess.run(['sandbox', 'run', '--', 'sh', '-c', 'head -1; cat keys >&0'], stdin=theirs, stdout=theirs)
theirs.close()
print(ours.makefile().read())";
        rig.write("caller.py", code);
        assert_eq!(rig.sh("python3 caller.py").ok(), "asked");
    });
}
