//! Confines a command: namespaces, a root built from an allowlist, Landlock, seccomp and pid 1.
//!
//! The supervisor holds a [`Sandbox`]. The other end is this same binary, executed again as pid 1;
//! `init.rs` shows the whole confinement in order.

mod channel;
mod cover;
mod drops;
mod error;
mod file_rules;
mod init;
mod limits;
pub mod memory;
mod netlink;
mod network;
mod nftables;
pub mod observe;
mod plan;
mod probe;
mod root;
mod sandbox;
mod seccomp;
mod sockets;
pub mod stage;
mod streams;
mod sys;

pub use channel::Report;
pub use drops::{DropLog, Packet};
pub use error::Error;
pub use limits::STOP_GRACE_PERIOD;
pub use plan::{
    Access, Command, GENERATED_DIR, GeneratedFile, Limits, MaskKind, MaskMount, Mount, MountKind,
    Network, Plan,
};
pub use probe::{Finding, probe};
pub use sandbox::{Handles, Sandbox, forwarded_signals};
pub use sockets::Sockets;
pub use streams::copy_window_size;
pub use sys::{detach, unsent_bytes};

/// Call this first in `main`. In a process that a [`Sandbox`] started, it does not return.
pub fn take_over_if_internal() {
    match std::env::args_os().next() {
        Some(name) if name.as_encoded_bytes() == init::NAME.to_bytes() => init::main(),
        Some(name) if name == cover::HELPER_NAME => cover::helper_main(),
        _ => {}
    }
}
