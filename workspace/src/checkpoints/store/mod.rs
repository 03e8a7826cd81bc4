//! A project's store of checkpoints, in the state directory's `checkpoints/KEY/`.
//!
//! ```text
//! store.db     SQLite: small contents and listings by hash, the records and their changes
//! key          the key with which the contents, listings and changes in the database are encrypted
//! objects/     each large content as a file of its own, so that it can be a reflink
//! journals/    for each run under way, the paths that it is changing
//! lock         shared by whoever uses the store, and held alone to remove anything from it
//! workspace    the workspace's path. The file's time is when all in the store has expired.
//! ```

mod cipher;
mod contents;
mod database;
mod prune;
mod records;
mod reserve;

pub(super) use cipher::SEAL_BYTES;
pub(super) use contents::{LARGE_BYTES, copy_content};
pub use database::hold_writes;
pub(super) use database::{Store, StoreLock};
pub(super) use prune::{Limits, remove_expired_stores};
pub(super) use records::{AnyPath, Applied, CopyInfo, Kind, Part, Record, Segment};
pub(super) use reserve::{keep_reserve, use_reserve_if_full};
