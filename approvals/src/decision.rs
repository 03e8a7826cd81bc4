//! How a question ends.
//!
//! The text of an [`Approval`] is the `rule` of the Allowed event, and the text of a [`Denial`] is
//! the `reason` of the Blocked one.

use std::fmt;
use std::sync::Arc;

use common::Interval;
use netpolicy::APPROVED_ONCE;

use crate::queue::QueueError;

/// Whether a held call may go on.
pub type Decision = Result<Approval, Denial>;

/// Why a held call may go on.
#[derive(Clone, Debug, PartialEq)]
pub enum Approval {
    /// The user allowed this call only.
    Once,
    /// The user allowed this call and all like it.
    Always,
    /// Nobody is present, and the policy's `unattended_tools` allows the tool.
    UnattendedTools,
    /// This rule was added to the policy while the question waited.
    ByRule(String),
    /// The policy already allows the call, so nobody was asked.
    AlreadyAllowed,
    /// The user gave the keys on their form.
    OnForm,
}

/// Why a held call is blocked.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Denial {
    #[error("the user has denied it")]
    ByUser,
    #[error("the user has declined on the key page")]
    DeclinedOnForm,
    #[error("the user gave no answer in {0}")]
    TimedOut(Interval),
    #[error("it needs approval, and this run is unattended")]
    Unattended,
    #[error("it repeats a call that was approved once")]
    RepeatsApprovedCall,
    #[error("the agent has stopped waiting")]
    AgentLeft,
    #[error("the agent has asked for something else")]
    Withdrawn,
    /// The question ended in a way that its caller did not expect.
    #[error("the question is closed")]
    Closed,
    /// The question was waiting when the run ended.
    #[error("the run ended before an answer came")]
    EndedUnanswered,
    /// The run had already ended when the question was asked.
    #[error("the run has ended")]
    RunEnded,
    #[error("too many questions: {open} may wait at a time, and {per_minute} be asked in a minute")]
    TooManyQuestions { open: usize, per_minute: usize },
    #[error("{0} such calls wait for an answer already")]
    TooManyCalls(usize),
    #[error("a call that needs approval may have at most 64 kB of arguments")]
    ArgumentsTooLong,
    /// The network policy does not let an agent ask for this rule.
    #[error("{0}")]
    NotAskable(netpolicy::NotAskable),
    #[error("the user cannot be asked: {0}")]
    QueueFailed(Arc<QueueError>),
}

impl fmt::Display for Approval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Once => f.write_str(APPROVED_ONCE),
            Self::Always => f.write_str("approved always"),
            Self::UnattendedTools => f.write_str("unattended_tools"),
            Self::ByRule(rule) => write!(f, "allowed by \"{rule}\""),
            Self::AlreadyAllowed => f.write_str("the policy allows it already"),
            Self::OnForm => f.write_str("approved on the key page"),
        }
    }
}
