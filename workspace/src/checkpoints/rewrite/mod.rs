//! Changes a workspace: for an undo, a redo, or the apply of a copy.
//!
//! All three come down to *wishes*: this path should go from that entry to this one. `planner.rs`
//! compares each wish with the disk, and turns it into an action or a conflict. `branches.rs` corrects
//! those for git's references. `repositories.rs` and `guard.rs` then strike the actions that would harm
//! a repository or the user. Only `writer.rs` writes.

mod branches;
mod guard;
mod objects;
mod plan;
mod planner;
mod repositories;
mod writer;

pub(super) use branches::Reversal;
pub(super) use guard::Provenance;
pub(super) use plan::Afterwards;
pub use plan::{Conflict, OnConflict, Plan};
pub(super) use planner::Planner;
pub(super) use repositories::LaterWork;
pub(super) use writer::{carry_out, interrupted_paths};
