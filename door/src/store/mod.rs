//! Reads files and objects from the roots.
//!
//! All reading goes through [`GuardedStore`], which takes only paths that the rules have allowed.
//! The SQL engine has no store of its own.

mod cloud;
mod guarded;
mod listing;
mod local;
mod sign_in;

pub use guarded::{GuardedStore, check_local_path};
pub use listing::{Entry, Object};
pub use local::open_root;
