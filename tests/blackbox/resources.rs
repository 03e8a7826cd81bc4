//! `[limits]`. `scripts/test-vm` tries them under cgroup v2.

use crate::assert_has;
use crate::rig::{Rig, with_rig};

fn without_cgroups(test: impl FnOnce(&Rig)) {
    with_rig(|rig| {
        rig.sh_as_root("mount -t tmpfs tmpfs /sys/fs/cgroup", "").ok();
        test(rig);
    });
}

#[test]
fn memory_and_processes_are_limited_by_rlimits_and_the_log_says_so() {
    without_cgroups(|rig| {
        let code = "
import os, resource, time
def succeeds(action) -> bool:
    try:
        action()
    except (MemoryError, OSError, ValueError):
        return False
    return True
print([succeeds(lambda: bytearray(size << 20)) for size in [50, 300]], succeeds(lambda: resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))))
print(sum(succeeds(lambda: os.fork() or (time.sleep(60), os._exit(0))) for _ in range(20)))";
        rig.write("limits.py", code);
        assert_eq!(rig.run("", "exec python3 limits.py").ok(), "[True, True] True\n20");
        rig.policy("[limits]\nmemory = '0.25 GiB'\nprocesses = 8");
        assert_eq!(rig.run("", "exec python3 limits.py").ok(), "[True, False] False\n7");
        assert_has!(
            rig.events("run")[0]["layers"].to_string(),
            r#""memory limit by rlimit","process limit by rlimit""#
        );
        assert_has!(rig.sh("sandbox policy show").ok(), "memory     256M");
    });
}

#[test]
fn root_is_held_to_the_process_limit_or_refused() {
    without_cgroups(|rig| {
        let start = "mkdir -p /tmp/root/work; cd /tmp/root/work; echo limits.processes = 1 >../p.toml; HOME=/tmp/root sandbox run --policy ../p.toml -- sh -c '/bin/echo forked; true'";
        let output = rig.sh_as_root(start, "");
        assert!(
            output.stdout.is_empty()
                && ["Cannot fork", "do not hold for root"]
                    .iter()
                    .any(|words| output.stderr.contains(words)),
            "{output:#?}"
        );
    });
}

#[test]
fn at_the_time_limit_the_command_is_told_and_then_killed_even_if_the_supervisor_is_stopped() {
    with_rig(|rig| {
        rig.policy("limits.time = '2s'");
        assert_eq!(rig.run("", "exit 3").status, 3);
        let output = rig.run("", "trap 'echo told' TERM; sleep 90 & wait; wait");
        assert_eq!((output.status, output.stdout.as_str()), (124, "told\n"));
        assert_has!(output.stderr, "its time under [limits] is up");
        // A shell is traced, and gets no signal but SIGKILL while the supervisor is stopped.
        let start = "sandbox run -- sh -c \"$INNER\" & eventually 'pgrep -fx \"sleep 90\" >/dev/null'; kill -STOP $!
            eventually '! pgrep -fx \"sleep 90\" >/dev/null'; kill -CONT $!; wait $!";
        assert_eq!(rig.sh_with(start, "sleep 90 & wait").status, 124);
    });
}

#[test]
fn a_wrong_limit_is_refused() {
    with_rig(|rig| {
        for (line, cause) in [
            ("memory = '4'", "such as \"512M\""),
            ("memory = '1M'", "16M or more"),
            ("memory = '-1G'", "16M or more"),
            ("time = 60", "give a unit"),
            ("processes = 0", "1 or more"),
            ("time = 'soon'", "p.toml:2:8"),
        ] {
            rig.write("p.toml", format!("[limits]\n{line}"));
            rig.run("--policy p.toml", "echo ran").refused(cause);
        }
    });
}
