//! `output = true` in an interactive shell.

use super::shaped;
use crate::rig::{KEY, TERMINAL, with_rig};
use crate::terminal::FULL_SCREEN;

const PYTHON_HELPERS: &str = r#"
import termios, time
def until(condition):
    for _ in range(1000):
        if condition():
            return
        time.sleep(0.02)
    sys.exit("it never happened")
def is_taken() -> bool:
    return not termios.tcgetattr(terminal)[3] & termios.ISIG
"#;

fn type_in(steps: &str) {
    with_rig(|rig| {
        rig.secret_policy("[redact]\noutput = true");
        rig.write("keys", format!("{} {KEY}\n", shaped()));
        rig.write("session.py", format!("{TERMINAL}{PYTHON_HELPERS}{steps}\nprint('done')"));
        assert_eq!(rig.sh("python3 session.py").ok(), "done");
    });
}

#[test]
fn every_way_to_the_terminal_is_redacted() {
    type_in(
        r#"
open("ways", "w").write("""
for fd in 0 1 2; do cat keys >&$fd; done
for name in /dev/tty /dev/console /dev/stderr /proc/1/fd/* /dev/pts/[0-9]*; do cat keys >$name; done
""")
for streams, count in [(b"", 6), (b"| cat", 6), (b"</dev/null", 5), (b">out 2>&1", 3), (b"</dev/null >out 2>&1", 0)]:
    seen = send(b"sandbox run -- sh ways %s; echo $((6*7))x\n" % streams, b"42x")
    assert seen.count(b"[REDACTED] [REDACTED]") == count and b"MadeUp" not in seen, (streams, seen)
assert b"[REDACTED]" in send(b"sandbox run -- sh -c 'exec <&- >&- 2>&-; sleep 0.3; cat keys >/dev/tty'; echo $((6*7))x\n", b"42x")
send(b"sandbox run -- sh -c 'test -t 0 -a -t 1 -a -t 2 && tty'\n", b"/dev/console")"#,
    );
}

#[test]
fn typing_is_echoed_and_a_prompt_is_shown() {
    type_in(
        r#"
send(b"sandbox run -- sh -c 'printf %s na me; read line; echo; echo $line'\n", b"name")
for key in [b"s", b"k", b"-"]:
    send(key, key)
assert b"\r\nsk-\r\n" in send(b"\n", b"outside> ")
send(b"sandbox run -- sh -c 'tty; cat'\n", b"/dev/console")
assert b"MadeUp" not in send(open("keys", "rb").read(), b"[REDACTED]\r\n[REDACTED] [REDACTED]")
send(b"\x04", b"outside> ")"#,
    );
}

#[test]
fn ctrl_z_fg_and_ctrl_c_work_alone_in_a_pipeline_and_in_a_script() {
    type_in(
        r#"
open("job", "w").write("tty; sed -u s/in/out/ | cat")
for form in [b"%s", b"%s | cat", b"bash -c '%s; echo $((6*7))x'"]:
    for first in [b"\x1a", b"in\n"]:
        send(form % b"sandbox run -- sh job" + b"\n", b"/dev/console")
        if first == b"in\n":
            send(first, b"out\r")
        send(b"\x1a", b"Stopped")
        # A script stops before the run does.
        until(lambda: os.system("pgrep -r T -x sandbox >/dev/null") == 0)
        send(b"fg\n", b"sh job")
        send(b"in\n", b"out\r")
        assert b"42x" not in send(b"\x03", b"outside> "), form
        send(b"echo status $?\n", b"status 130")"#,
    );
}

#[test]
fn a_job_in_the_background_prints_and_leaves_the_keys_to_the_shell() {
    type_in(
        r#"
send(b"sandbox run -- sh -c 'cat keys; sed -u s/in/out/' &\n", b"[REDACTED]")
send(b"echo $((6*7))x\n", b"42x")
assert not is_taken()
send(b"fg\n", b"s/in/out/")
until(is_taken)
send(b"in\n", b"in\r\nout\r")
send(b"\x1a", b"Stopped")
send(b"bg\n", b"&\r")
send(b"echo $((6*7))x\n", b"42x")
send(b"fg\n", b"s/in/out/")
until(is_taken)
send(b"\x04", b"outside> ")"#,
    );
}

#[test]
fn in_a_pipeline_the_terminal_is_taken_only_when_the_command_needs_it() {
    type_in(
        r#"
send(b"sandbox run -- sh -c 'tty; until test -e go; do sleep 0.1; done' | (head -1; sed s/in/out/\\;q /dev/tty; touch go)\n", b"/dev/console")
assert not is_taken()
assert b"out\r" in send(b"in\n", b"outside> ")
send(b"true | sandbox run -- python3 -c 'import getpass; print(getpass.getpass()[::-1])'\n", b"Password: ")
until(is_taken)
assert b"hunter" not in send(b"hunter\n", b"retnuh")"#,
    );
}

#[test]
fn a_full_screen_program_gets_keys_and_resizes_and_survives_ctrl_z() {
    type_in(&format!(
        r#"{FULL_SCREEN}
send(b"export TERM=xterm; sandbox run -- python3 screen.py\n", b"size 24x80")
send(b"a", b"key 97.")
termios.tcsetwinsize(terminal, (30, 100))
assert b"size 30x100" in send(b"", b"drawn 30")
# Before its prompt, bash reads the terminal's size and writes it back, which could undo the next line.
before, stopped, _ = send(b"\x1a", b"outside> ").partition(b"Stopped")
assert stopped and b"\x1b[?1049l" in before
termios.tcsetwinsize(terminal, (24, 80))
send(b"fg\n", b"size 24x80")
send(b"q", b"outside> ")"#
    ));
}

#[test]
fn the_terminal_gets_its_modes_back_however_the_run_ends() {
    type_in(
        r#"
import subprocess
open("outer", "w").write('before=$(stty -g); sandbox run -- "$@"; echo status $? $(stty -g | grep -c $before).')
send(b"sh outer sh -c 'stty raw -echo; exit 3'\n", b"status 3 1.")
send(b"sh outer sh -c 'stty raw; kill -9 $$'\n", b"status 137 1.")
send(b"sh outer no-such-command\n", b"status 127 1.")
send(b"sh outer env PS1='in''side> ' bash --norc\n", b"inside> ")
send(b"sh -c 'tty; exec cat'\n", b"/dev/console")
send(b"\x1a", b"inside> ")
send(b"kill -9 %1; wait; exit 7\nexit 7\n", b"status 7 1.")
send(b"sh outer sh -c 'tty; cat'\n", b"/dev/console")
assert is_taken()
run = subprocess.check_output("sandbox ps | tail -1", shell=True).split()[0]
subprocess.check_call(["sandbox", "stop", run])
send(b"", b"status 143 1.")"#,
    );
}

#[test]
fn a_hang_up_ends_even_a_command_that_ignores_the_signal() {
    type_in(
        r#"
import subprocess
send(b"sandbox run -- sh -c 'trap \"\" HUP; tty; cat'\n", b"/dev/console")
os.close(terminal)
until(lambda: b'"phase":"end"' in subprocess.check_output(["sandbox", "lens", "--json"]))"#,
    );
}
