//! Holds the command's system calls for the supervisor, with seccomp's user notification.
//!
//! The kernel holds each observed system call, and notifies the supervisor. The [`Observer`] reads
//! the call's arguments from the process's memory, and describes the call as a [`Notification`] for
//! the log. A call on a path is also a [`FileCall`], which the supervisor may refuse or carry out
//! itself. Start reading at `observer.rs`.
//!
//! Another thread of the command can change an argument after it has been read. So a call that is
//! let through may act on any path, and only the mounts and Landlock limit what it reaches. An
//! [`Answer`] of the supervisor's must never give more than they would.

mod call;
pub(crate) mod calls;
mod decode;
mod decode_file;
mod file_call;
mod kernel;
mod memory;
mod notification;
mod observer;
mod options;
mod reply;
mod resolve;
mod restart;
mod tasks;
mod unix_socket;

pub use file_call::{Answer, FileCall, Interest, Request};
pub use notification::{
    Entry, Exec, FileOp, Notification, ObservedPath, ObservedProcess, Operation, Program,
};
pub(crate) use observer::check_access;
pub use observer::{Observer, PendingCall};
pub use options::{FileEvents, ObserveOptions};
