//! Hosts that lack a layer, made so with an outer seccomp filter or mount.

use crate::assert_has;
use crate::processes::CALLS;
use crate::rig::{Rig, with_rig};

const RUN: &str = "sandbox run -- echo ran";

/// What to put before a command to have one system call fail. `third` narrows that to one value of
/// its third argument.
fn failing(rig: &Rig, numbers: &str, third: Option<u32>, errno: &str) -> String {
    let test = third.map_or("(0x35, 0, 1, 0)".into(), |value| format!("(0x15, 0, 1, {value})"));
    rig.write("outer.py", format!(r#"{CALLS}
import struct, sys
number = {numbers}[platform.machine() == "aarch64"]
steps = [(0x20, 0, 0, 0), (0x15, 0, 3, number), (0x20, 0, 0, 32), {test}, (6, 0, 0, 0x50000 | errno.{errno}), (6, 0, 0, 0x7fff0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.prctl(22, 2, struct.pack("HP", 6, ctypes.addressof(program))) == 0
os.execvp(sys.argv[1], sys.argv[1:])"#));
    "python3 outer.py".into()
}

/// A run is refused with the remedy, and the doctor gives it for that layer alone.
#[track_caller]
fn lacks(rig: &Rig, start: &str, layer: &str, remedy: &str) {
    rig.sh(&format!("{start} {RUN}")).refused(remedy);
    let report = rig.sh(&format!("{start} sandbox doctor"));
    let failed: Vec<_> = report
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("FAILED")?.split_whitespace().next())
        .collect();
    assert_eq!((report.status, failed), (1, vec![layer]), "{report:#?}");
    assert_has!(report.stdout, remedy);
}

#[test]
fn on_a_sound_host_every_check_passes_and_nothing_is_left() {
    with_rig(|rig| {
        let report = rig.sh("sandbox doctor && find ~ /tmp -mindepth 1").ok();
        assert_eq!(report.lines().filter(|line| line.starts_with("ok ")).count(), 9);
        assert!(report.ends_with("a command started and ended\n/mnt/home/project"), "{report}");
    });
}

#[test]
fn a_layer_that_cannot_be_set_up_stops_the_run_with_a_remedy() {
    with_rig(|rig| {
        for (numbers, errno, layer, remedy) in [
            ("(444, 444)", "ENOSYS", "Landlock", "with landlock among the security modules"),
            ("(446, 446)", "EPERM", "Landlock", "cannot apply the Landlock rules"),
            ("(317, 277)", "ENOSYS", "seccomp", "CONFIG_SECCOMP_FILTER"),
            ("(56, 220)", "EPERM", "namespaces", "seccomp=unconfined"),
            ("(56, 220)", "ENOSPC", "namespaces", "user.max_user_namespaces"),
        ] {
            lacks(rig, &failing(rig, numbers, None, errno), layer, remedy);
        }
        lacks(rig, "SANDBOX_MAX_LANDLOCK_ABI=1", "Landlock", "Linux 5.19 or later");
        rig.sh_as_root("mount --bind /dev/null /proc/uptime", "").ok();
        lacks(rig, "", "mounts", "systempaths=unconfined");
    });
}

#[test]
fn without_nftables_the_module_is_named_and_an_explicit_proxy_works() {
    with_rig(|rig| {
        let netfilter = 12;
        let start = failing(rig, "(41, 198)", Some(netfilter), "EPROTONOSUPPORT");
        lacks(rig, &start, "network", "nft_tproxy");
        lacks(rig, &start, "network", "capture = \"proxy\"");
        rig.policy("[network]\ncapture = 'proxy'\nallow = ['api.example.com']");
        assert_eq!(
            rig.sh(&format!("{start} sandbox run -- curl -s https://api.example.com")).ok(),
            "hello"
        );
        rig.sh(&format!("{start} sandbox doctor")).ok();
    });
}

#[test]
fn apparmors_restriction_is_named_with_a_profile() {
    with_rig(|rig| {
        // What Ubuntu does: the setting is on, and the namespace's capabilities do not work.
        let setting = "mount -t tmpfs tmpfs /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns";
        rig.sh_as_root(setting, "").ok();
        let profile = "profile sandbox \"/mnt/bin/sandbox\" flags=(unconfined)";
        lacks(rig, &failing(rig, "(170, 161)", None, "EPERM"), "namespaces", profile);
    });
}
