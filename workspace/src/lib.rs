//! What a sandbox sees of the host's files.
//!
//! [`View::new`] turns a `RunSpec` into the mounts that make paths visible. [`Protections::find`]
//! lists the paths within those mounts that must be hidden or read-only, such as `.env` files and
//! git's hooks. A [`Watcher`] turns that list into mask mounts, at the start and whenever the host
//! changes a protected path during the run.

#![forbid(unsafe_code)]

mod alias;
mod anchors;
mod build;
pub mod dotenv;
mod env_search;
pub mod explain;
pub mod git;
mod guard;
pub mod home;
mod key_stores;
mod masks;
pub mod nested;
pub mod review;
mod special;
pub mod ssh;
pub mod suggest;
mod system;
pub mod tools;
pub mod verdict;
mod view;
mod watch;

pub use build::MCP_ADDRESS_FILE;
pub use guard::{FORBIDDEN, Guard, LIFTABLE, Protections};
pub use masks::Masks;
pub use system::{Account, BUNDLE, ca_bundle, dns_address, host_bundle, host_ca_bundle, own_files};
pub use view::{BIN_DIR, NEVER_GRANTED, SYSTEM_GRANT, View};
pub use watch::Watcher;
