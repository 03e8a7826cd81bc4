//! The command's process: its confinement, its streams, its status and its signals.

use crate::assert_has;
use crate::rig::with_rig;

/// Python that can make any system call, by its number on x86-64 and on aarch64.
pub const CALLS: &str = r#"
import ctypes, errno, os, platform
libc = ctypes.CDLL(None, use_errno=True)
def call(numbers, *arguments):
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    return errno.errorcode[ctypes.get_errno()] if libc.syscall(numbers[platform.machine() == "aarch64"], *words) < 0 else "ok"
"#;

#[test]
fn the_command_has_its_own_namespaces_its_users_name_and_no_privileges() {
    with_rig(|rig| {
        let namespaces = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
        let (inside, outside) = (rig.run("", namespaces).ok(), rig.sh(namespaces).ok());
        assert_eq!(inside.lines().filter(|line| !outside.contains(line)).count(), 7);
        let script = "id -un; id -u; grep -E '^(Cap...|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2 | xargs; ls -d /proc/[0-9]*; ls /proc/1/fd";
        let expected =
            format!("tester\n4242\n{}1 2\n/proc/1\n/proc/2\n", "0000000000000000 ".repeat(5));
        assert_eq!(rig.run("", script).stdout, expected);
        let layers = rig.events("run")[0]["layers"].to_string();
        ["net namespace", "seccomp", "landlock ABI", "nftables"]
            .iter()
            .for_each(|layer| assert_has!(layers, layer));
    });
}

#[test]
fn the_environment_and_the_descriptors_start_clean() {
    with_rig(|rig| {
        rig.policy("[env]\npass = ['CI', 'UNSET']\nset = { RUST_LOG = 'info', LANG = 'C' }");
        let script = "CI=1 LANG=x TERM=xterm OTHER=1 LC_SECRET=1 sandbox run -- env | grep -v ca-bundle | sort | xargs
            sandbox run -- sh -c 'ls /proc/$$/fd' 3</etc/passwd 9<. | xargs";
        let expected = "CI=1 GIT_CONFIG_SYSTEM=/.sandbox/gitconfig HOME=/mnt/home LANG=C LOGNAME=tester PATH=/.sandbox/bin:/mnt/bin:/usr/bin:/bin:/usr/sbin:/sbin \
            PWD=/mnt/home/project RUST_LOG=info TERM=xterm TMPDIR=/tmp USER=tester\n0 1 2";
        assert_eq!(rig.sh(script).ok(), expected);
        rig.sh("sandbox run -- echo ran < ~").refused("it is a directory");
        rig.sh("bash -c 'sandbox run -- echo ran < /dev/tcp/203.0.113.10/80'")
            .refused("it is a network socket");
    });
}

#[test]
fn seccomp_refuses_the_ways_around_the_other_layers() {
    with_rig(|rig| {
        let code = format!(
            r#"{CALLS}
import termios
terminal = os.openpty()[1]
print(call((250, 219), 0, -3, 0), call((425, 425), 0, 0), call((321, 280), -1, 0, 0), call((435, 435), 0, 0))
print(call((428, 428), -100, b".", 0), call((467, 467), -100, b".", 0, 0, 0))
print(call((16, 29), terminal, termios.TIOCLINUX | 1 << 32, 0), call((16, 29), -1 & 999, termios.TIOCSTI, 0))
print(call((41, 198), 40, 1, 0), call((41, 198), 38, 5, 0), call((41, 198), 2, 1, 0), call((272, 97), 0x10000000))
if platform.machine() == "x86_64" and not os.fork():
    call((0x40000027, 0))
    os._exit(0)
print(platform.machine() != "x86_64" or os.wait()[1] & 127 == 31)"#
        );
        assert_eq!(
            rig.python("", &code).ok(),
            "EPERM EPERM EPERM ENOSYS\nEPERM EPERM\nEPERM EPERM\nEAFNOSUPPORT EAFNOSUPPORT ok EPERM\nTrue"
        );
        assert_has!(rig.sh("python3 client.py").ok(), "\nENOTTY EBADF\n");
    });
}

#[test]
fn no_signal_reaches_a_process_outside() {
    with_rig(|rig| {
        for abi in [5, 99] {
            let script = format!(
                "trap 'echo hit' USR1; SANDBOX_MAX_LANDLOCK_ABI={abi} sandbox run -- sh -c 'trap : USR1; kill -USR1 0; kill -USR1 -1; echo done'"
            );
            assert_eq!(rig.sh(&script).ok(), "done");
        }
    });
}

#[test]
fn streams_and_exit_status_are_the_commands_own() {
    with_rig(|rig| {
        let output = rig.sh("printf 'a\\0b' | sandbox run -- sh -c 'cat; printf err >&2; exit 7'");
        assert_eq!((output.status, &*output.stdout, &*output.stderr), (7, "a\0b", "err"));
        assert_eq!(
            (rig.run("", "kill -TERM $$").status, rig.run("", "kill -40 $$").status),
            (143, 168)
        );
        assert_eq!(
            rig.sh("(sandbox run -- yes; echo $? >&3) 3>status | head -1; cat status").ok(),
            "y\n141"
        );
        assert_eq!(
            rig.sh("umask 027; sandbox run sh -c umask; sandbox run -- ls -A --help | head -c5")
                .ok(),
            "0027\nUsage"
        );
        let masks = "grep -E 'Sig(Blk|Ign)' /proc/self/status";
        assert_eq!(
            rig.sh(&format!("trap '' HUP; sandbox run -- {masks}")).ok(),
            rig.sh(&format!("trap '' HUP; {masks}")).ok()
        );
        // The reader sees the end of the stream while the command still runs.
        let script = r#"sandbox run -- sh -c "$INNER" | (cat; touch closed)"#;
        assert_eq!(rig.sh_with(script, "exec >&-; eventually '[ -e closed ]'").stderr, "");

        rig.write("text", "");
        rig.write("../tools/agent", "#!/bin/sh");
        assert_eq!(
            (
                rig.sh("sandbox run -- ./text").status,
                rig.sh("sandbox run -- no-such-command").status
            ),
            (126, 127)
        );
        let unseen = rig.sh("chmod +x ../tools/agent; sandbox run -- ~/tools/agent");
        assert_eq!(unseen.status, 127);
        assert_has!(unseen.stderr, "add --read /mnt/home/tools");
    });
}

#[test]
fn a_signal_arrives_once_whether_sent_to_the_supervisor_or_to_its_group() {
    with_rig(|rig| {
        rig.write(
            "count.py",
            r#"
import signal
wanted = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (got := signal.sigwait(wanted)) != signal.SIGTERM:
    print(got.name, flush=True)"#,
        );
        rig.write("send.py", r#"
import os, signal, subprocess
run = subprocess.Popen("sandbox run -- python3 count.py".split(), stdout=subprocess.PIPE, text=True, start_new_session=True)
run.stdout.readline()
for send, number in [(os.killpg, signal.SIGINT), (os.kill, signal.SIGUSR1), (os.kill, signal.SIGINT), (os.killpg, signal.SIGUSR1)]:
    send(run.pid, number)
    print(run.stdout.readline().strip())
run.terminate()
print(repr(run.stdout.read()), run.wait())"#);
        assert_eq!(rig.sh("python3 send.py").ok(), "SIGINT\nSIGUSR1\nSIGINT\nSIGUSR1\n'' 0");
    });
}

#[test]
fn orphans_are_reaped_and_nothing_outlives_the_command() {
    with_rig(|rig| {
        let script = "(true &); setsid sleep 600 & eventually '! ps -e -o stat= | grep -q Z'";
        rig.run("", script).ok();
        assert_eq!(rig.sh("pgrep -c sleep").stdout, "0\n");
    });
}

#[test]
fn killing_the_supervisor_leaves_no_process_no_mount_and_no_file() {
    with_rig(|rig| {
        rig.write("config/.env", "private");
        let snapshot =
            "cat /proc/self/mountinfo; find /tmp ~ -path ~/.local -prune -o -print | sort";
        let before = rig.sh(snapshot).ok();
        let script = r#"sandbox run -- sh -c "$INNER" & eventually '[ "$(pgrep -cf "^sleep 600")" = 2 ]'
            kill -STOP $(pgrep -f ^sandbox-init); kill -KILL $!; wait; eventually '! pgrep -f "^(sleep 600|sandbox)" > /dev/null'"#;
        rig.sh_with(script, "trap '' TERM HUP; touch /tmp/file; setsid sleep 600 & sleep 600").ok();
        assert_eq!(rig.sh(snapshot).ok(), before);
        assert_has!(rig.sh("sandbox lens runs").ok(), "killed");
    });
}
