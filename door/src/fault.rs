//! Why a call gets no answer, in the form that travels to the agent.
//!
//! Each part of the door has its own enums of refusals and errors. They become a [`Fault`] on their
//! way out. A fault holds their text, because it must be sent from the worker process to the door.

use std::error::Error;
use std::fmt::Display;
use std::io;

use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// The agent reads a fault's `Display`. So a fault must hold no key, no address of a store, and no
/// value that could be from a hidden column.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum Fault {
    /// A rule or a limit forbids the call, which is logged as Blocked.
    #[error("blocked: {reason}")]
    Blocked { reason: String },
    /// The call is allowed and has gone wrong. It is logged as Allowed, with this error.
    #[error("{message}")]
    Failed { message: String },
    /// A query names a hidden column. The agent gets the engine's `message` for a column that does
    /// not exist, and only the log says that the call was blocked.
    #[error("{message}")]
    HiddenColumn { message: String, column: String },
}

impl Fault {
    pub fn blocked(refusal: impl Error) -> Self {
        Self::Blocked { reason: refusal.to_string() }
    }

    pub fn failed(error: impl Error) -> Self {
        Self::Failed { message: error.to_string() }
    }

    /// Whether the call is logged as Blocked.
    pub fn is_blocked(&self) -> bool {
        !matches!(self, Self::Failed { .. })
    }

    /// What the user is told, in the log or on the terminal. For a blocked call this is the reason.
    pub fn for_user(&self) -> String {
        match self {
            Self::Blocked { reason } => reason.clone(),
            Self::Failed { message } => message.clone(),
            Self::HiddenColumn { column, .. } => format!("{column} is among hide_columns"),
        }
    }

    /// Puts the path that has failed in front of a failure's message. A refusal is left as it is,
    /// since it names its path already.
    pub fn at(self, path: impl Display) -> Self {
        match self {
            Self::Failed { message } => Self::Failed { message: format!("{path}: {message}") },
            refusal => refusal,
        }
    }

    /// Finds a fault of ours that a library has wrapped in its own error.
    pub fn find_in(error: &(dyn Error + 'static)) -> Option<Self> {
        find_source(error).cloned()
    }
}

/// The first error of type `E` in the chain of `error` and its sources.
pub fn find_source<'a, E: Error + 'static>(error: &'a (dyn Error + 'static)) -> Option<&'a E> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(<dyn Error>::downcast_ref)
}

/// Unwraps a fault that has passed through `io::Read`. Any other I/O error is a failure.
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(Self::failed)
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        Self::other(fault)
    }
}

impl From<Fault> for DataFusionError {
    fn from(fault: Fault) -> Self {
        Self::External(fault.into())
    }
}

impl From<Fault> for ParquetError {
    fn from(fault: Fault) -> Self {
        Self::External(fault.into())
    }
}
