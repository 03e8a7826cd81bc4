//! Changes to the secret store, for `sandbox secret`: a secret's value, its scope and its projects.

mod changes;
pub mod describe;
mod import;
pub mod manage;
mod projects;

pub use changes::{Changes, Proposed, ScopeText};
pub use import::import;
pub use projects::{Selection, absent, called, described, left_unchanged, losers};
