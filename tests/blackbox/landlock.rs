//! What each Landlock ABI adds, and what none does. `scripts/test-abi` runs these at each.

use crate::assert_has;
use crate::rig::{Rig, with_rig};

/// Prints the outcome of each step.
const ATTEMPT_FUNCTION: &str = r#"
import errno, fcntl, os, signal, termios
def attempt(*steps) -> None:
    for step in steps:
        try:
            step()
            print("ok", end=" ")
        except OSError as error:
            print(errno.errorcode[error.errno], end=" ")
"#;

/// `streams` are the run's redirections.
fn attempt(rig: &Rig, flags: &str, streams: &str, steps: &str) -> String {
    rig.write("try.py", format!("{ATTEMPT_FUNCTION}attempt({steps})"));
    rig.sh(&format!("sandbox run {flags} -- python3 -S try.py {streams}")).ok()
}

#[test]
fn a_run_and_the_doctor_name_the_abi_in_force() {
    with_rig(|rig| {
        let abi = rig.landlock_abi();
        rig.run("", "true").ok();
        assert_has!(rig.events("run")[0]["layers"].to_string(), format!("\"landlock ABI {abi}\""));
        let report = rig.sh("sandbox doctor").ok();
        assert_has!(report, format!("ABI {abi}"));
        assert_eq!(report.contains("a Unix socket in a visible directory"), abi < 9);
        rig.policy("nested = true");
        rig.run("", "true").ok();
        assert_eq!(rig.events("run")[0]["layers"].to_string().contains("scopes only"), abi >= 6);
    });
}

#[test]
fn files_move_between_directories_at_every_abi() {
    with_rig(|rig| {
        rig.write("a/file", "");
        let steps = "lambda: os.link('a/file', 'link'), lambda: os.rename('a/file', 'moved')";
        assert_eq!(attempt(rig, "", "", steps), "ok ok");
    });
}

#[test]
fn from_abi_3_an_input_file_cannot_be_truncated() {
    with_rig(|rig| {
        rig.write("../input", "kept");
        let steps = "lambda: os.truncate('/dev/stdin', 2), lambda: os.open('/dev/stdin', os.O_RDONLY | os.O_TRUNC)";
        let outcome = (attempt(rig, "", "< ../input", steps), rig.read("../input"));
        let expected =
            if rig.landlock_abi() < 3 { ("ok ok", "") } else { ("EACCES EACCES", "kept") };
        assert_eq!((&*outcome.0, &*outcome.1), expected);
    });
}

#[test]
fn a_granted_device_and_a_new_terminal_take_requests_at_every_abi() {
    with_rig(|rig| {
        rig.policy("filesystem.devices = ['/dev/zero']");
        let steps = "lambda: fcntl.ioctl(os.openpty()[1], termios.TIOCGWINSZ, bytes(8)),
            lambda: fcntl.ioctl(os.open('/dev/zero', os.O_RDWR), termios.TIOCGWINSZ, bytes(8))";
        assert_eq!(attempt(rig, "", "", steps), "ok ENOTTY");
    });
}

#[test]
fn from_abi_6_a_program_can_signal_its_own_group() {
    with_rig(|rig| {
        let steps = "os.setpgrp, lambda: os.kill(0, signal.SIGURG), lambda: os.killpg(os.getpid(), signal.SIGURG)";
        let expected = if rig.landlock_abi() < 6 { "ok EPERM ok" } else { "ok ok ok" };
        assert_eq!(attempt(rig, "", "", steps), expected);
    });
}

#[test]
fn a_named_pipe_on_a_standard_stream_can_be_opened_again_in_its_own_direction() {
    with_rig(|rig| {
        let script = r#"mkfifo ../in ../out; echo sent > ../in & cat ../out &
            sandbox run -- sh -c "$INNER" < ../in > ../out; wait"#;
        let inner = "cat > /dev/stdout; (: > /dev/stdin) 2>/dev/null || echo refused";
        assert_eq!(rig.sh_with(script, inner).ok(), "sent\nrefused");
    });
}

#[test]
fn a_named_pipe_in_a_read_grant_can_be_written_only_below_a_writable_place() {
    with_rig(|rig| {
        rig.sh_as_root("mkdir /mnt/data; mkfifo -m 666 /mnt/data/pipe", "").ok();
        rig.sh("mkdir ~/data; mkfifo ~/data/pipe").ok();
        let steps = "lambda: os.open('/mnt/data/pipe', os.O_RDWR), lambda: os.open('../data/pipe', os.O_RDWR)";
        // The second is the stated gap: it lies below the private home.
        assert_eq!(attempt(rig, "--read /mnt/data --read ~/data", "", steps), "EACCES ok");
    });
}
