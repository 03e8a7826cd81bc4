//! Errors from other crates, as the causes of ours.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// An error of any type.
pub type BoxError = Box<dyn Error + Send + Sync>;

/// An error from another crate. It can be cloned, and is displayed with its chain of sources.
#[derive(Clone, Debug)]
pub struct Cause(Arc<dyn Error + Send + Sync>);

impl Cause {
    pub(crate) fn new(error: impl Into<BoxError>) -> Self {
        Self(error.into().into())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&with_causes(&*self.0))
    }
}

/// The message of `error`, followed by the messages of its sources.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut messages: Vec<_> = chain.map(ToString::to_string).collect();
    messages.dedup();
    messages.join(": ")
}
