//! Git repositories in a sandbox. Everything is read from files: git itself is never run on what a
//! sandbox can write.

mod aside;
mod config;
pub mod index;
mod layout;
mod repositories;
pub mod settings;
pub mod worktree;

pub use repositories::Repositories;
