//! What a sandbox sees of the host's files.
//!
//! Start reading at `build.rs`. [`View::new`] turns a `RunSpec` into the mounts that make paths
//! visible. [`Protections::find`] lists the paths within those mounts that must be hidden or
//! read-only, such as those of the policy's `hide`. A [`Watcher`] turns that list into *masks*,
//! which are mounts over those paths, at the start and whenever the host changes such a path.
//!
//! Key files, and git's config and hooks, can lie at any depth and appear at any time. The
//! [`Mediator`] gives each a private copy when the command first reaches for it.
//!
//! [`checkpoints`] records what a run does to the workspace, so that it can be undone.
//!
//! The kernel enforces the mounts and the masks. [`verdict`] and [`explain`] only predict what it
//! does, for the log and for `sandbox policy test`. After a run, [`review`] lists the changed files
//! that the host would execute, and [`suggest`] proposes the grants that the run lacked.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod agent_settings;
mod alias;
mod anchors;
mod build;
mod ca_bundle;
pub mod checkpoints;
pub mod client_certificates;
mod devices;
pub mod dotenv;
pub mod explain;
mod generated;
pub mod git;
mod grant;
pub mod home;
mod host_probe;
mod inotify;
mod key_files;
mod key_stores;
mod left_out;
pub mod login_files;
mod masks;
mod mediator;
pub mod nested;
mod private;
mod private_home;
mod programs;
mod protections;
mod refusal;
pub mod review;
mod setup;
pub mod ssh;
pub mod suggest;
#[cfg(test)]
mod tests;
pub mod tools;
mod tree;
pub mod verdict;
mod view;
mod warning;
mod watch;

pub use agent_settings::SettingsError;
pub use anchors::AnchorLost;
pub use build::{BROWSER, MCP_ADDRESS_FILE, ViewError};
pub use ca_bundle::{CaBundleError, ca_bundle, host_bundle_path, host_ca_bundle};
pub use generated::{Account, CA_BUNDLE_FILE, dns_address, generated_files};
pub use git::is_untracked;
pub use grant::{GrantError, NEVER_GRANTED};
pub use host_probe::fails_outside_too;
pub use key_files::{KeyFile, KeyFiles, Shown, was_written_inside};
pub use key_stores::KeyStoreError;
pub use left_out::{LeftOut, Why};
pub use masks::{MaskReason, MaskRule, Masks};
pub use mediator::{
    ChangeKind, Decision, FileNotice, Logging, Mediator, MediatorError, Outcome, PrivateChange,
};
pub use programs::search_path;
pub use protections::{ProtectionError, Protections};
pub use view::{BIN_DIR, MountReason, View};
pub use warning::{NotShown, Warning};
pub use watch::{WatchError, Watcher};
