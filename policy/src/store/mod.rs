//! Reads and changes the secret store, for `sandbox secret`: a secret's value, its scope and its
//! projects.
//!
//! Several secrets can share a name, each for other projects. In this module, `owners` is the list
//! of the projects of each secret with the name in question.

mod changes;
pub mod describe;
mod import;
pub mod manage;
mod projects;
pub mod query;

pub use changes::{Changes, Proposed, ScopeError, ScopeText};
pub use import::{IfStored, ImportError, SkipReason, Skipped, import};
pub use projects::{Selection, SelectionError, left_unchanged, losing_projects};
