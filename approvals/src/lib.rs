//! Questions from a sandbox to its user, and the answers. No answer passes through the sandbox.
//!
//! Start with [`ApprovalBroker`]. Each run has one. It posts each [`Question`] as a file in the
//! [`queue`], and holds the call until another process, such as `sandbox approve`, calls [`answer()`].
//! The held call then gets a [`Decision`].
//!
//! A request for keys is a question too, but the user answers it on a form: see [`keys`].

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod abridge;
mod answer;
mod approver;
mod broker;
mod context;
mod decision;
mod host_warnings;
pub mod keys;
mod notify;
mod pending;
mod question;
pub mod queue;

pub use abridge::{outline_arguments, pretty_arguments};
pub use answer::{AnswerError, answer};
pub use approver::describe_call;
pub use broker::{ApprovalBroker, is_unattended};
pub use context::RunContext;
pub use decision::{Approval, Decision, Denial};
pub use question::{Answer, Question, Subject};
