//! Confines a command with namespaces, a root built from an allowlist, Landlock and seccomp.
//!
//! Two processes run this code:
//!
//! - The *supervisor* stays on the host. It describes what it wants in a [`Plan`], and drives a
//!   [`Sandbox`] through its [stages](stage). Start reading at `sandbox.rs`.
//! - *Pid 1* is the same binary, executed again as the first process of the new namespaces. It
//!   confines itself, and then starts the command. `init.rs` shows the whole confinement in order.
//!
//! `protocol.rs` lists the messages between the two. [`observe`] holds the command's system calls,
//! so that the supervisor can log them and answer those on protected files.
//!
//! This is the only crate with `unsafe` code, so it also wraps a few calls that other crates need.

#![deny(missing_docs)]

pub mod allocator;
mod capabilities;
mod channel;
mod command;
mod doctor_init;
mod doctor_supervisor;
mod drops;
mod entry;
mod error;
mod file_system;
mod generated;
mod guest;
mod init;
mod landlock_rules;
mod layer;
mod limits;
mod mask;
mod mounts;
mod netlink;
mod network;
mod nftables;
pub mod observe;
mod plan;
mod protocol;
mod remedy;
mod root;
mod sandbox;
mod seccomp;
mod signals;
mod sockets;
pub mod stage;
mod step;
mod streams;
mod substitution;
mod sys;
mod time_limit;

pub use capabilities::Unprivileged;
pub use channel::{Channel, ChannelError, borrow_all};
pub use doctor_init::{Finding, Subsystem};
pub use doctor_supervisor::probe;
pub use drops::{DropLog, Packet};
pub use entry::take_over_if_internal;
pub use error::Error;
pub use file_system::FileSystem;
pub use init::ReservedName;
pub use layer::Layer;
pub use plan::{
    Access, Command, GENERATED_DIR, GeneratedFile, Limits, MaskKind, MaskMount, Mount, MountKind,
    Network, Plan,
};
pub use protocol::Report;
pub use sandbox::{Handles, Sandbox};
pub use signals::forwarded_signals;
pub use sockets::Sockets;
pub use streams::{check_inherited as check_streams, copy_window_size, open_terminal};
pub use substitution::{UsersFiles, substitute};
pub use sys::{detach, unsent_bytes};
pub use time_limit::STOP_GRACE_PERIOD;
