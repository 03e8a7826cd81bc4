//! What a sandbox sees of the host's files.

mod alias;
mod anchors;
mod env_search;
pub mod git;
mod guard;
mod hide;
mod key_stores;
mod pattern;
mod special;
pub mod ssh;
mod system;
pub mod tools;
mod view;
mod watch;

pub use guard::{FORBIDDEN, Guard, LIFTABLE, guards};
pub use hide::HideRule;
pub use pattern::PathPattern;
pub use system::{Account, BUNDLE, dns_address, host_bundle, own_files};
pub use view::{NEVER_GRANTED, OWN_PROGRAMS, SYSTEM_GRANT, View};
pub use watch::{Found, Watcher};
