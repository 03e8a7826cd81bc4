//! Sets up where the benchmark runs: new namespaces with no outside network, as an ordinary user,
//! with all its files in one directory that is mounted at `/mnt`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::unistd::Uid;

use crate::measure::run_to_end;
use crate::{peers, work};

pub const ROOT: &str = "/mnt";
pub const SANDBOX: &str = "/mnt/bin/sandbox";
pub const BENCH: &str = "/mnt/bin/sandbox-bench";
pub const TOOLCHAIN: &str = "/mnt/rust";

/// The script that runs first in the namespaces. Its arguments are the benchmark's directory, the
/// peers' directory, the Rust toolchain, and the command to run.
const SETUP: &str = r#"
    ip link set lo up
    ip route add local 203.0.113.0/24 dev lo
    echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start
    mount --bind "$2" "$1/peers"
    for name in minio servers stores; do
        if [ -d "$1/$name" ]; then mount --bind "$2/../$name" "$1/$name"; fi
    done
    mount --bind "$3" "$1/rust"
    mount --rbind "$1" /mnt
    mount --bind /mnt/hosts /etc/hosts
    mount --bind /mnt/passwd /etc/passwd
    mount --bind /mnt/group /etc/group
    mount -t tmpfs tmpfs /tmp
    cd /mnt
    shift 3
    "$@""#;

/// Runs this program again in the new namespaces, with the argument `inside`.
pub fn enter(sandbox: &Path, peers: &Path, parts: &[&str]) -> Result<()> {
    let peers = peers.canonicalize()?;
    // Not in /tmp, which may be in memory: the logs must go to a real disk, as a user's do.
    let directory = tempfile::tempdir_in(peers.join(".."))?;
    let path = |name| directory.path().join(name);
    ["bin", "peers", "rust"].into_iter().try_for_each(|name| fs::create_dir(path(name)))?;
    fs::copy(sandbox, path("bin/sandbox"))?;
    fs::copy(std::env::current_exe()?, path("bin/sandbox-bench"))?;
    fs::write(path("hosts"), peers::hosts_file())?;
    fs::write(path("passwd"), "root:x:0:0::/root:/bin/sh\nbench:x:4242:4242::/mnt:/bin/sh\n")?;
    fs::write(path("group"), "root:x:0:\nbench:x:4242:\n")?;
    if parts.is_empty() || parts.iter().any(|part| ["work", "checkpoints"].contains(part)) {
        work::vendor(&path("work"))?;
    }
    if parts.is_empty() || parts.contains(&"database") {
        fs::create_dir(path("servers"))?;
    }
    if parts.is_empty() || parts.contains(&"door") {
        fs::create_dir(path("minio"))?;
        fs::create_dir(path("stores"))?;
        fs::copy(peers.join("../../door/release/sandbox-door"), path("bin/sandbox-door"))?;
    }
    let toolchain = Command::new("rustc").args(["--print", "sysroot"]).output()?.stdout;

    let is_root = Uid::effective().is_root();
    let switch = match is_root {
        _ if std::env::var_os("BENCH_AS_ROOT").is_some() => "",
        true => {
            run_to_end(Command::new("chown").args(["-R", "4242:4242"]).arg(directory.path()))?;
            "setpriv --reuid 4242 --regid 4242 --clear-groups"
        }
        false => "unshare --map-user 4242 --map-group 4242",
    };
    let mut command = Command::new("unshare");
    command.args((!is_root).then_some("--map-root-user"));
    command.args("--net --mount --pid --fork --kill-child --mount-proc sh -ec".split(' '));
    command
        .args([SETUP, "sh"])
        .args([directory.path(), &peers])
        .arg(str::from_utf8(&toolchain)?.trim());
    command.args(switch.split_whitespace()).args([BENCH, "inside"]).args(parts);
    command.env_clear().envs(std::env::var("BENCH_ONLY").map(|only| ("BENCH_ONLY", only)));
    let status = command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").status()?;
    ensure!(status.success(), "the benchmark has failed");
    Ok(())
}
