//! Works out from recorded changes what to show the user.

mod changes;
mod keys;
mod net;
mod patch;
mod renames;

pub use changes::{
    Changes, Counts, FileChange, FileKind, FileStatus, GitChange, Summary, Uncovered,
};
pub(super) use changes::{describe, reference_in_words, summarise};
pub(super) use keys::KeyNames;
pub(super) use net::{Net, NetChanges, changed_outside, net};
pub(super) use patch::patch;
pub use patch::{Body, Hunk, Line, Patch};
