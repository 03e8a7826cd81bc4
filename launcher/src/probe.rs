//! Tries each layer by itself, so that one that fails does not hide the next.

use std::os::fd::OwnedFd;

use nix::sys::prctl;

use crate::{Error, Network, Plan, Sandbox, file_rules, network, root, seccomp};

/// A layer's name, and what is in force or why nothing is.
pub type Finding = (String, Result<String, Error>);

/// As [`Sandbox::new`], it needs a process with one thread.
pub fn probe(network: &Network, plan: &Plan) -> Vec<Finding> {
    let (namespaces, rest) = match Sandbox::new().and_then(|sandbox| sandbox.probe(network, plan)) {
        Ok(rest) => (Ok("user, mount, pid, net, ipc, uts and cgroup".into()), rest),
        Err(error) => {
            let abi = file_rules::usable_abi(plan.max_landlock_abi);
            (Err(error), vec![("Landlock".into(), abi.map(describe))])
        }
    };
    [("namespaces".into(), namespaces)].into_iter().chain(rest).collect()
}

/// In pid 1.
pub(crate) fn layers(root: &OwnedFd, network: &Network, plan: &Plan) -> Vec<Finding> {
    let network = network::set_up(network).map(|ready| match ready.layers.is_empty() {
        true => "closed, with an explicit proxy".into(),
        false => ready.layers.join(", "),
    });
    let mounts = root::enter(root, &plan.mounts).map(|()| "a new root, /proc and /dev".into());
    let _ = prctl::set_no_new_privs();
    let landlock = file_rules::usable_abi(plan.max_landlock_abi)
        .and_then(|abi| file_rules::enforce(plan, abi).map(|()| describe(abi)));
    let seccomp = seccomp::enforce(true, false, Default::default()).map(|_| "filter loaded".into());
    let layers =
        [("network", network), ("mounts", mounts), ("Landlock", landlock), ("seccomp", seccomp)];
    layers.map(|(name, finding)| (name.into(), finding)).into()
}

fn describe(abi: i32) -> String {
    match abi {
        file_rules::NEWEST_ABI => format!("ABI {abi}"),
        _ => format!("ABI {abi}, so a Unix socket in a visible directory can be connected to"),
    }
}
