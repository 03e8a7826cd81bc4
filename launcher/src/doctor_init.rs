//! Pid 1's side of `sandbox doctor`: tries each layer by itself, so that one failure does not hide
//! the next.

use std::os::fd::OwnedFd;

use common::text::comma_separated;
use nix::sys::prctl;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::plan::{Network, Plan};
use crate::{landlock_rules, network, root, seccomp};

/// A feature of the kernel that a sandbox needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Subsystem {
    /// Unprivileged user namespaces, and the others within them.
    Namespaces,
    /// Routes, nftables and transparent sockets.
    Network,
    /// A new root, with its own `/proc` and `/dev`.
    Mounts,
    /// The Landlock security module.
    Landlock,
    /// System call filters.
    Seccomp,
}

/// A subsystem, with a description of what works or the error that it gave.
pub type Finding = (Subsystem, Result<String, Error>);

impl Subsystem {
    /// Every subsystem, in the order that they are tried.
    pub const ALL: [Self; 5] =
        [Self::Namespaces, Self::Network, Self::Mounts, Self::Landlock, Self::Seccomp];

    /// The name to show to the user.
    pub fn name(self) -> &'static str {
        match self {
            Self::Namespaces => "namespaces",
            Self::Network => "network",
            Self::Mounts => "mounts",
            Self::Landlock => "Landlock",
            Self::Seccomp => "seccomp",
        }
    }
}

/// Applies each layer to this process, whether or not the layer before it worked.
pub(crate) fn try_layers(root: &OwnedFd, network: &Network, plan: &Plan) -> Vec<Finding> {
    let network = network::set_up(network).map(|network| match &network.layers[..] {
        [] => "closed, with an explicit proxy".into(),
        layers => comma_separated(layers),
    });
    let mounts = root::enter(root, &plan.mounts).map(|()| "a new root, /proc and /dev".into());
    let _ = prctl::set_no_new_privs();
    let landlock = landlock_rules::usable_abi(plan.max_landlock_abi)
        .and_then(|abi| landlock_rules::enforce(plan, abi).map(|_| describe_landlock(abi)));
    let options = seccomp::Options { signals_are_scoped: true, ..seccomp::Options::default() };
    let seccomp = seccomp::enforce(options).map(|_| "filter loaded".into());
    vec![
        (Subsystem::Network, network),
        (Subsystem::Mounts, mounts),
        (Subsystem::Landlock, landlock),
        (Subsystem::Seccomp, seccomp),
    ]
}

pub(crate) fn describe_landlock(abi: i32) -> String {
    match abi {
        landlock_rules::MAX_ABI => format!("ABI {abi}"),
        _ => format!("ABI {abi}, so a Unix socket in a visible directory can be connected to"),
    }
}
