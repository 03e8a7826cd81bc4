//! Private copies of a workspace, in the state directory's `copies/KEY/`.
//!
//! ```text
//! NAME/files/        the copy, which a run mounts at the workspace's own path
//! NAME/repository/   if the workspace is a linked worktree, a copy of its repository
//! NAME/private/      the changes to the copy's private config, hooks and key files
//! NAME.lock          shared by the runs in the copy
//! ```

mod apply;
mod base;
mod commits;
mod duplicate;
mod manage;
mod trees;

pub(super) use manage::remove_copy;
pub use manage::{CopyInUse, copy_names, prepare_copy};
