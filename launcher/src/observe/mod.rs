//! Observes what the command runs, writes and connects to, with seccomp's user notification.
//!
//! The kernel holds each observed system call, and notifies the supervisor. The [`Observer`] reads
//! the call's arguments from the process's memory, describes the call as a [`Notification`], and
//! lets it go on unchanged. Start reading at `observer.rs`.
//!
//! Another thread of the command can change an argument after it has been read. So nothing here may
//! ever decide whether a call is permitted: the mounts and Landlock do that.

pub(crate) mod calls;
mod decode;
mod kernel;
mod memory;
mod notification;
mod observer;
mod options;
mod resolve;
mod restart;
mod tasks;

pub use notification::{
    Entry, Exec, FileOp, Notification, ObservedPath, ObservedProcess, Operation, Program,
};
pub(crate) use observer::check_access;
pub use observer::{Observer, PendingCall};
pub use options::{FileEvents, ObserveOptions};
