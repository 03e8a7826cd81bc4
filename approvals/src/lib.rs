//! Questions from a sandbox to its user, and the answers. No answer passes through the sandbox.
//!
//! A run's [`ApprovalBroker`] posts each question as a file in the [`queue`], and holds the call until
//! [`answer`] is called from another process, such as `sandbox approve`. A request for keys is a
//! question too, but the user answers it on a form: see [`keys`].

#![forbid(unsafe_code)]

mod answer;
mod asks;
mod broker;
mod cautions;
mod context;
mod decision;
pub mod keys;
mod notify;
mod question;
pub mod queue;

pub use answer::answer;
pub use asks::describe;
pub use broker::{ApprovalBroker, is_unattended};
pub use context::RunContext;
pub use decision::{Approval, Decision, Denial};
pub use question::{Answer, Question, Subject, laid_out, outlined};
