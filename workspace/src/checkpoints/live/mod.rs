//! Makes the checkpoints of a run that is under way.
//!
//! | File | Its job |
//! |---|---|
//! | `checkpointer.rs` | Holds the command's calls until the first checkpoint is complete |
//! | `intent.rs` | Says which paths a held call is about to change |
//! | `tracker/` | Follows those paths, and writes their changes to the store, step by step |
//! | `baseline.rs` | The last known state of each path, and how the disk differs from it |
//! | `touches.rs` | The paths that the command is changing now, which says whose a change is |
//! | `processes.rs` | Whether the command may still be writing a file, or has a signal waiting |
//! | `journal.rs`, `recover.rs` | What lets a killed run be finished later |

mod baseline;
mod checkpointer;
mod intent;
mod journal;
mod processes;
mod recover;
mod touches;
mod tracker;

pub use checkpointer::{Checkpointer, Settings};
pub(super) use recover::recover_killed_runs;
