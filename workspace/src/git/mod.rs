//! Git repositories in a sandbox. Everything is read from files: git itself is never run on what a
//! sandbox can write, because a repository's config can make it run any command.

mod aside;
mod config;
mod error;
pub mod index;
mod layout;
mod repositories;
pub mod settings;
pub mod worktree;

pub use error::GitError;
pub use repositories::Repositories;
