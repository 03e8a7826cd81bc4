//! Git repositories in a sandbox. Everything is read from files: git itself is never run on what a
//! sandbox can write, because a repository's config can make it run any command.

mod aside;
mod blob;
pub(crate) mod carry;
mod config;
mod error;
mod excerpt;
mod format;
mod git_directory;
pub mod index;
pub(crate) mod layout;
pub(crate) mod merge;
pub(crate) mod objects;
pub(crate) mod pointers;
pub(crate) mod referenced;
mod repositories;
pub mod settings;
pub(crate) mod tracked;
pub mod worktree;

pub use error::GitError;
pub use repositories::Repositories;
pub use tracked::is_untracked;
