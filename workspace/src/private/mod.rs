//! Private copies: what the sandbox sees in place of a key file, of git's config, or of git's hooks.
//!
//! A copy lies in memory, and the command may change it. Start reading at `copy.rs`.

mod copy;
mod lines;
pub(crate) mod nodes;
mod saved;

pub(crate) use copy::{Conflicts, PrivateCopy};
pub(crate) use saved::{Record, write_record};
