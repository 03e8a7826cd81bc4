//! The process that answers one call.
//!
//! The SQL engine counts only part of its memory, cannot be stopped within a function, and parses
//! files that an agent may have written. So each call runs in a process of its own, which can be
//! limited, killed and confined.
//!
//! `parent` is the door's side. `child` is the worker's `main`, and all else here runs in the
//! worker.

mod arithmetic;
mod child;
mod confine;
mod engine;
mod job;
mod parent;
mod rows;
mod sql;
mod summarize;
mod task;

pub use child::main;
pub use job::{Job, Purpose};
pub use parent::run;
