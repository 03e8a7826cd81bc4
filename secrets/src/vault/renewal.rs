//! The interface of a source that a secret's value can be read from again, or written back to.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use crate::{Moment, Value};

/// For this long after a renewal has failed, it is not tried again. So the requests that have queued
/// behind the renewal share its failure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

/// Where a secret's value comes from.
pub trait Source: Send + Sync {
    /// Gives the current value. It must give up when `cancelled` becomes true.
    fn renew(&self, cancelled: &AtomicBool) -> Result<Lease, RefreshError>;

    /// Saves `new` in place of `old`, after the secret's issuer has rotated it. Returns false if the
    /// source cannot be written.
    fn write_back(&self, _old: &Value, _new: &Value) -> bool {
        false
    }
}

/// A value, and for how long it may be used.
pub struct Lease {
    /// The value.
    pub value: Value,
    /// After this long, the next use asks the source again. `None` is for the rest of the run.
    pub lifetime: Option<Duration>,
}

/// Why a [`Source`] gave no value. The message goes into a refusal, so it must be one line and hold no
/// secret.
pub type RefreshError = Box<dyn Error + Send + Sync>;

/// When a secret's source must next be asked.
pub(super) struct Schedule {
    since: Moment,
    lifetime: Option<Duration>,
    failure: Option<Arc<dyn Error + Send + Sync>>,
}

impl Schedule {
    pub fn new(lifetime: Option<Duration>) -> Self {
        Self { since: Moment::now(), lifetime, failure: None }
    }

    /// Returns true if it has called `renew`, which gives the new value's lifetime.
    pub fn renew_if_due(
        &mut self,
        renew: impl FnOnce() -> Result<Option<Duration>, RefreshError>,
    ) -> Result<bool, Arc<dyn Error + Send + Sync>> {
        let is_due = self.lifetime.is_some_and(|lifetime| self.since.elapsed() >= lifetime);
        if is_due {
            *self = match renew() {
                Ok(lifetime) => Self::new(lifetime),
                Err(error) => {
                    Self { failure: Some(error.into()), ..Self::new(Some(PAUSE_AFTER_FAILURE)) }
                }
            };
        }
        self.failure.clone().map_or(Ok(is_due), Err)
    }
}
