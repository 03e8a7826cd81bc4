//! Checkpoints: the record of what each run has done to the workspace, from which it can be undone.
//!
//! A *checkpoint* is a tree of listings over a store of contents, as a commit is for git. A run gets one
//! before its first write. From then on only its *changes* are stored, each with the path's old and new
//! entry and with whether the command made it.
//!
//! | Read | For |
//! |---|---|
//! | `entry.rs`, `paths.rs` | What is recorded about a path, and how it is named |
//! | `store/` | Where it is kept, and for how long |
//! | `scan.rs`, `snapshot.rs`, `exclusions.rs` | How a tree gets into the store |
//! | `live/` | How a run's changes get there: start at [`Checkpointer`] |
//! | `history.rs`, `review/` | `sandbox steps` and `sandbox diff`: start at [`History`] |
//! | `undo.rs`, `merge.rs`, `rewrite/` | `sandbox undo` and `sandbox redo` |
//! | `git_paths.rs`, `references.rs`, `moves.rs`, `stash.rs`, `checkouts.rs` | What git's own files mean |
//! | `copies/` | `sandbox run --copy`, `apply` and `discard` |
//! | `clean.rs` | `sandbox clean` |

mod checkouts;
mod clean;
mod compare;
mod copies;
mod disk;
mod entry;
mod error;
mod exclusions;
mod git_paths;
mod history;
mod live;
mod merge;
mod moves;
mod paths;
mod progress;
mod references;
mod reflog;
mod removal;
mod review;
mod rewrite;
mod scan;
mod snapshot;
mod stash;
mod store;
mod undo;
mod undo_references;

pub use clean::{Holding, Sort, holdings};
pub use copies::{CopyInUse, copy_names, prepare_copy};
pub use entry::LeftOut;
pub use error::CheckpointError;
pub use history::{History, Run, Selection, Step};
pub use live::{Checkpointer, Settings};
pub use paths::Places;
pub use progress::{OnProgress, Task, Work};
pub use review::{
    Body, Changes, Counts, FileChange, FileKind, FileStatus, GitChange, Hunk, Line, Patch, Summary,
    Uncovered,
};
pub use rewrite::{Conflict, OnConflict, Plan};
pub use store::hold_writes;
