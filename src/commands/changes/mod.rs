//! The commands that review a run's changes, take them back, or bring a copy's over.

mod diff;
mod find;
mod patch;
mod rewrite;
mod steps;

pub use diff::diff;
pub use rewrite::{apply, discard, redo, undo};
pub use steps::steps;
