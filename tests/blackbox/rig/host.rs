//! Makes a test's new namespaces look like a small host: its files, its user and its addresses.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use nix::mount::{MsFlags, mount};

use super::isolation::StartedBy;
use super::{HOME, Output, PROJECT, USER_ID};

/// `scripts/install-node` makes this directory only if the system's Node.js is too old.
const NEWER_NODE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/node/node_modules");

pub fn set_up(started_by: StartedBy) {
    // The build directory may lie under /mnt or /tmp, so use it before those are replaced.
    let binary = File::open(env!("CARGO_BIN_EXE_sandbox")).unwrap();
    if Path::new(NEWER_NODE).exists() {
        mount_newer_node();
    }
    for directory in ["/mnt", "/tmp"] {
        mount::<_, _, _, str>(Some("tmpfs"), directory, Some("tmpfs"), MsFlags::empty(), None)
            .unwrap();
    }
    fs::create_dir_all("/mnt/bin").unwrap();
    fs::create_dir_all(PROJECT).unwrap();
    File::create("/mnt/bin/sandbox").unwrap();
    bind_open_file(&binary, "/mnt/bin/sandbox");

    replace_in_etc("resolv.conf", "nameserver 127.0.0.1\n");
    replace_in_etc("hosts", "127.0.0.1 localhost\n127.0.0.1 in-hosts-file.example.com\n");
    let tester = format!("tester:x:{USER_ID}:{USER_ID}::{HOME}:/bin/sh");
    replace_in_etc("passwd", &format!("root:x:0:0::/root:/bin/sh\n{tester}\n"));

    let mut script = "ip link set lo up; chmod 755 /mnt; ".to_owned();
    for range in ["203.0.113.0/24", "10.0.0.0/24", "2001:db8::10/128"] {
        script += &format!("ip route add local {range} dev lo; ");
    }
    script += "ip address add 2001:db8::10/128 dev lo nodad; ";
    if started_by == StartedBy::Root {
        script += &format!("chown -R {USER_ID}:{USER_ID} {HOME}");
    }
    let mut shell = Command::new("sh");
    Output::record(shell.args(["-ec", &script]).env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")).ok();
}

/// Mounts an open file or directory at `target`. That works even if its path is hidden by now.
pub fn bind_open_file(source: &File, target: &str) {
    bind(&format!("/proc/self/fd/{}", source.as_raw_fd()), target);
}

/// Mounts the newer Node.js and npm over the system's, so that a sandbox sees them too.
fn mount_newer_node() {
    bind(&format!("{NEWER_NODE}/node/bin/node"), "/usr/bin/node");
    // This is a link to `bin/npm-cli.js` in npm's package.
    let npm_script = fs::canonicalize("/usr/bin/npm").unwrap();
    bind(&format!("{NEWER_NODE}/npm"), npm_script.ancestors().nth(2).unwrap());
}

/// Replaces `/etc/NAME` with `/mnt/NAME`, which a test may then write to.
fn replace_in_etc(name: &str, text: &str) {
    fs::write(format!("/mnt/{name}"), text).unwrap();
    bind(&format!("/mnt/{name}"), format!("/etc/{name}"));
}

fn bind(source: &str, target: impl AsRef<Path>) {
    mount::<_, _, str, str>(Some(source), target.as_ref(), None, MsFlags::MS_BIND, None).unwrap();
}
