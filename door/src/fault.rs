//! Why a question gets no answer.

use std::error::Error;
use std::fmt::Display;
use std::io;

use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// The agent reads `words`, so they hold no key, no address of a store and no cell of a file.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{words}")]
pub struct Fault {
    pub words: String,
    /// The `reason` for the record, if a rule or a limit is the cause.
    pub blocked: Option<String>,
}

impl Fault {
    pub fn failed(words: impl Display) -> Self {
        Self { words: words.to_string(), blocked: None }
    }

    pub fn blocked(reason: impl Display) -> Self {
        Self { words: format!("blocked: {reason}"), blocked: Some(reason.to_string()) }
    }

    /// Says which object has failed.
    pub fn within(self, object: impl Display) -> Self {
        match self.blocked {
            Some(_) => self,
            None => Self::failed(format!("{object}: {}", self.words)),
        }
    }

    /// The one that a library has wrapped.
    pub fn among(error: &(dyn Error + 'static)) -> Option<Self> {
        causes(error).find_map(|cause| cause.downcast_ref()).cloned()
    }
}

/// An error, and those that it has come from.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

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
