//! Replaces a secret's value with a newer one.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use common::lock;

use super::secret::{Renewal, Secret};
use super::state::Vault;
use crate::issued::digest_of;
use crate::{Name, SourceError, Value};

impl Vault {
    /// The secrets whose issuer has replaced their value, each with whether its source has the new one.
    pub fn rotated(&self) -> BTreeMap<Name, bool> {
        lock(&self.rotated).clone()
    }

    /// Asks the secret's source for a new value if the last one is due. Returns true if it has asked.
    pub(crate) fn refresh_if_due(
        &self,
        secret: &Secret,
    ) -> Result<bool, Arc<dyn Error + Send + Sync>> {
        let Renewal::Source { source, .. } = &secret.renewal else { return Ok(false) };
        lock(&secret.schedule).renew_if_due(|| {
            let lease = source.renew(&self.closed)?;
            self.set_value(secret, lease.value)?;
            Ok(lease.lifetime)
        })
    }

    /// Makes `value` the secret's current value. Every scrubber learns of it before it can be sent.
    pub(crate) fn set_value(
        &self,
        secret: &Secret,
        value: Value,
    ) -> Result<Arc<Value>, SourceError> {
        let value = match &secret.spec.database {
            Some(database) => database.password_in(&value)?,
            None => self.successor_of(&value).unwrap_or(value),
        };
        value.fits(secret.spec.places())?;
        let (value, has_changed) = secret.set_value(value, || {
            self.generation.fetch_add(1, Ordering::Release);
        });
        if has_changed {
            self.rebuild_value_finder();
        }
        Ok(value)
    }

    /// The value that has replaced a refresh token which a source still gives.
    pub(super) fn successor_of(&self, value: &Value) -> Option<Value> {
        let successors = lock(&self.successors);
        let digest = (!successors.is_empty()).then(|| digest_of(value.expose()))?;
        successors.get(&digest).map(|text| Value::exact(text))
    }
}
