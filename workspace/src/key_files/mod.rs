//! Decides which files hold keys, and what the sandbox sees in their place.
//!
//! `scope.rs` says where key files are looked for, and `secrets::keyfile` knows them by name and by
//! content. `classify.rs` adds what git tracks and what the command has written itself. Nothing here
//! changes a sandbox: the mediator does that.

mod classify;
pub(crate) mod known;
mod own;
mod scope;
mod survey;
mod walk;

pub(crate) use classify::{Classifier, Content, MAX_BYTES};
pub use own::was_written_inside;
pub(crate) use scope::{Scope, suits_setup};
pub use survey::{KeyFile, KeyFiles, Shown};
pub(crate) use walk::{Step, Walk};
