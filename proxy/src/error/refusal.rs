//! Every reason for which the proxy blocks a call, in one type.

use lens::{BlockReason, LogRefusal};

use super::cause::Cause;
use super::connection::{ConnectionRefusal, DialRefusal};
use super::database::DatabaseRefusal;
use super::request::{BodyError, RequestRefusal};
use crate::limits::LimitExceeded;

/// Why a call is blocked. The message is the `reason` of its Blocked event, and is in its 403.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error(transparent)]
    Policy(#[from] netpolicy::Refusal),
    #[error(transparent)]
    Log(#[from] LogRefusal),
    #[error(transparent)]
    Limit(#[from] LimitExceeded),
    #[error(transparent)]
    Connection(#[from] ConnectionRefusal),
    #[error(transparent)]
    Dial(#[from] DialRefusal),
    #[error(transparent)]
    Request(#[from] RequestRefusal),
    #[error(transparent)]
    Body(#[from] BodyError),
    #[error(transparent)]
    Database(#[from] DatabaseRefusal),
    #[error(transparent)]
    Secret(#[from] secrets::Refusal),
    #[error("the secret could not be fetched")]
    SecretTaskFailed,

    // A person was to be asked about the call. `unapproved` is the refusal that they could have
    // lifted, and it keeps its suggestion.
    #[error("{denial}")]
    NotApproved { denial: Cause, unapproved: Box<Refusal> },
    #[error("the run ended before an answer came")]
    RunEndedUnanswered { unapproved: Box<Refusal> },
    #[error("the client left before an answer came")]
    ClientLeftUnanswered { suggestion: String },
    #[error(
        "{unapproved}; {cause}; the next attempt will wait for approval without TLS interception"
    )]
    NoRequestToAskAbout { cause: ConnectionRefusal, unapproved: Box<Refusal> },

    // These add the circumstances to another refusal.
    #[error("{0}; the start of the body had been sent, and the rest is cut off")]
    MidBody(Box<Refusal>),
    #[error("the server is on your machine, outside the sandbox: {0}")]
    OfHostServer(Box<Refusal>),
    #[error("in a rehearsal: {0}")]
    Rehearsed(Box<Refusal>),
    /// The client expects its errors in OAuth's format.
    #[error("{0}")]
    OfTokenRequest(Box<Refusal>),
    /// The request carries a masked key, and `hint` says how to make that key work.
    #[error("{refusal}")]
    WithHint { refusal: Box<Refusal>, hint: String },
}

impl Refusal {
    /// The refusal that this one wraps, whose rule and suggestion still apply.
    fn inner(&self) -> Option<&Self> {
        match self {
            Self::NotApproved { unapproved: inner, .. }
            | Self::RunEndedUnanswered { unapproved: inner }
            | Self::NoRequestToAskAbout { unapproved: inner, .. }
            | Self::WithHint { refusal: inner, .. }
            | Self::MidBody(inner)
            | Self::OfHostServer(inner)
            | Self::OfTokenRequest(inner)
            | Self::Rehearsed(inner) => Some(inner),
            _ => None,
        }
    }
}

impl BlockReason for Refusal {
    fn stayed_inside(&self) -> bool {
        matches!(self, Self::OfHostServer(_))
    }

    fn rule(&self) -> Option<&str> {
        match self {
            Self::Policy(refusal) => refusal.rule(),
            _ => self.inner()?.rule(),
        }
    }

    fn suggestion(&self) -> Option<&str> {
        match self {
            Self::Policy(refusal) => refusal.suggestion(),
            Self::Dial(DialRefusal::UnresolvedLearnedName { suggestion }) => suggestion.as_deref(),
            Self::ClientLeftUnanswered { suggestion } => Some(suggestion),
            _ => self.inner()?.suggestion(),
        }
    }

    fn hint(&self) -> Option<String> {
        match self {
            Self::Connection(ConnectionRefusal::WrongServerName(name)) | Self::Request(RequestRefusal::WrongAuthority(name))
                if name.split(':').next().is_some_and(|host| host.ends_with(".localhost")) =>
            {
                Some("to reach such a name on your machine, allow NAME.localhost:PORT as well as localhost:PORT".into())
            }
            Self::Connection(refusal) => refusal.hint().map(Into::into),
            _ => None,
        }
    }
}
