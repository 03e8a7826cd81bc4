//! A run that is typed into an interactive shell behaves as the bare command would.

use crate::rig::{TERMINAL, with_rig};

fn type_in(steps: &str) {
    with_rig(|rig| {
        rig.write("session.py", format!("{TERMINAL}{steps}\nprint('done')"));
        assert_eq!(rig.sh("python3 session.py").ok(), "done");
    });
}

#[test]
fn ctrl_z_fg_and_ctrl_c_work_alone_and_in_a_pipeline() {
    type_in(
        r#"
for rest in [b"", b" | cat"]:
    send(b"sandbox run -- sh -c 'tty; sed -u s/in/out/ | cat'" + rest + b"\n", b"/dev/console")
    send(b"\x1a", b"Stopped")
    # The shell does not wait for sed to stop. Until it has, sed can consume a keystroke, as without sandbox.
    while os.system("pgrep -r R,S,D -x sed >/dev/null") == 0:
        pass
    send(b"fg\n", b"s/in/out/")
    send(b"in\n", b"out\r")
    send(b"\x03", b"outside> ")
    send(b"echo status $?\n", b"status 130")"#,
    );
}

#[test]
fn a_job_that_ran_on_in_the_background_gets_the_terminal_back() {
    type_in(
        r#"
os.mkfifo("go")
send(b"sandbox run -- sh -c 'tty >name; cat name go; sed -u s/in/out/'\n", b"/dev/console")
send(b"\x1a", b"Stopped")
send(b"bg\n", b"&\r")
with open("go", "w"):
    send(b"fg\n", b"s/in/out/")
    while os.tcgetpgrp(terminal) == pid:
        pass
send(b"in\n", b"out\r")
send(b"\x04", b"outside> ")"#,
    );
}

#[test]
fn ctrl_c_ends_a_loop_in_the_shell_and_in_a_script() {
    type_in(
        r#"
loop = b"for round in 1 2; do sandbox run -- sed -u s/in/out/; echo $((6*7)); done"
for line in [loop, b"bash -c '" + loop + b"'"]:
    send(line + b"\nin\n", b"out\r")
    assert b"42" not in send(b"\x03", b"outside> ")"#,
    );
}

#[test]
fn an_interactive_shell_inside_gives_the_terminal_back_however_it_ends() {
    type_in(
        r#"
send(b"sandbox run -- env PS1='in''side> ' sh; echo status $?\n", b"inside> ")
send(b"exit 7\n", b"status 7")
send(b"sandbox run -- no-such-command; echo status $?\n", b"status 127")
killed = b"sandbox run -- bash --norc -ic 'kill -9 \\$\\$'; echo $((6*7)); sed -u s/in/out/"
send(b'sh -c "' + killed + b'"\n', b"42")
send(b"in\n", b"out\r")"#,
    );
}

pub const FULL_SCREEN: &str = r##"
open("screen.py", "w").write("""
import curses, os
def main(screen):
    key = 0
    screen.timeout(50)
    while key != ord("q"):
        if key != -1:
            screen.clear()
            screen.addstr("size %dx%d key %d." % (*screen.getmaxyx(), key))
            screen.refresh()
            # curses ignores Ctrl-Z while it draws.
            os.write(1, b"drawn %d" % screen.getmaxyx()[0])
        key = screen.getch()
curses.wrapper(main)
""")
import termios
termios.tcsetwinsize(terminal, (24, 80))
"##;

#[test]
fn a_full_screen_program_gets_keys_and_resizes_and_survives_ctrl_z() {
    type_in(&format!(
        r#"{FULL_SCREEN}
for start in [b"%s", b"sh -c '%s; true'"]:
    send(b"export TERM=xterm; " + start % b"sandbox run -- python3 screen.py" + b"\n", b"size 24x80")
    send(b"a", b"key 97.")
    termios.tcsetwinsize(terminal, (30, 100))
    assert b"size 30x100" in send(b"", b"drawn 30")
    if start == b"%s":
        send(b"\x1a", b"Stopped")
        send(b"fg\n", b"size 30x100")
    termios.tcsetwinsize(terminal, (24, 80))
    send(b"", b"size 24x80")
    send(b"q", b"outside> ")
    send(b"echo status $?; stty -a | grep -o '.icanon'\n", b" icanon\r")"#
    ));
}

#[test]
fn a_hang_up_reaches_the_commands_handler_and_leaves_no_process() {
    type_in(
        r#"
import subprocess, time
# The shell and the kernel each send one.
send(b"sandbox run -- sh -c 'trap \"trap : HUP; echo hung up >>told; exit\" HUP; setsid sleep 90 & echo $((6*7)); wait'\n", b"42")
os.close(terminal)
for _ in range(1000):
    if subprocess.run(["pgrep", "sandbox|sleep"], capture_output=True).returncode:
        break
    time.sleep(0.02)
else:
    sys.exit("a process is left")
assert open("told").read() == "hung up\n"
assert b'"phase":"end"' in subprocess.check_output(["sandbox", "lens", "--json"])"#,
    );
}
