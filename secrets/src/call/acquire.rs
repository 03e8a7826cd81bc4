//! Decides whether a request gets the secrets that it asks for, and counts the use.
//!
//! A secret must pass the policy's rules and limits. If it comes from the store, or was given for
//! this run only, its stored scope and limits apply too.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, MutexGuard};

use common::lock;
use jiff::Timestamp;
use netpolicy::Target;

use super::refusal::{Refusal, SecretRefusal};
use super::state::Call;
use crate::store::{self, Attempt, Durability, StoredSecret};
use crate::vault::Secret;
use crate::{Moment, Place, RequestInfo, StoreAccess, UsageLimits, Value};

/// How much of a request's method and path a secret's history keeps.
const MAX_METHOD_CHARS: usize = 20;
const MAX_PATH_CHARS: usize = 300;

impl Call {
    /// Takes the values of the secrets that the request asks for, and spends one use of each. After
    /// a refusal, no use of any secret has been spent.
    pub fn acquire_secrets(&mut self) -> Result<(), Refusal> {
        // Check first, so that a request which is refused anyway starts no refresh command.
        self.check_secrets()?;
        let vault = &self.vault;
        let mut values = BTreeMap::new();
        // The parts of an AWS credential are renewed together. If one became due after another's value
        // was taken, a second pass makes them agree.
        for _ in 0..2 {
            let mut has_renewed = false;
            for (index, secret) in self.wanted_secrets() {
                let renewed = vault.refresh_if_due(secret);
                has_renewed |= renewed
                    .map_err(|cause| refuse(secret, SecretRefusal::RefreshFailed { cause }))?;
                values.insert(index, secret.current_value());
            }
            if !has_renewed || self.wanted.len() == 1 {
                break;
            }
        }
        // Check again under the lock, as another call may have spent the last use meanwhile.
        let mut usage = lock(&vault.usage);
        let now = Moment::now();
        for (index, secret) in self.wanted_secrets() {
            check_run_limits(&usage[index], secret, now)?;
        }
        if let Some(access) = self.store_if_wanted() {
            values.extend(self.acquire_stored(&access)?);
        }
        for (index, secret) in self.wanted_secrets() {
            usage[index].spend(now);
            if let Some(entry) = secret.run_entry() {
                lock(entry).limits.spend(now);
            }
        }
        drop(usage);
        lock(&self.used).extend(std::mem::take(&mut self.wanted).into_keys());
        self.acquired.extend(values);
        Ok(())
    }

    /// Checks the rules and limits as [`Call::acquire_secrets`] does, but spends nothing and runs
    /// no refresh command.
    pub fn check_secrets(&self) -> Result<(), Refusal> {
        let now = Moment::now();
        for (&index, places) in &self.wanted {
            let secret = &self.vault.secrets[index];
            self.check_policy(secret)?;
            check_run_limits(&lock(&self.vault.usage)[index], secret, now)?;
            self.check_parents(secret, now)?;
            if let Some(access) = self.store_for(secret) {
                let stored = self.find_in_scope(&access, secret, places)?;
                stored.entry.check(now).map_err(|cause| refuse(secret, cause))?;
            }
        }
        Ok(())
    }

    /// Checks that an upload or a WebSocket may go on: no secret that it has used is revoked, has
    /// expired, or has left the store.
    pub fn check_still_valid(&self) -> Result<(), Refusal> {
        let now = Moment::now();
        let used = lock(&self.used).clone();
        for index in used {
            self.check_parents(&self.vault.secrets[index], now)?;
            self.check_not_ended(index, now)?;
        }
        Ok(())
    }

    fn check_not_ended(&self, index: usize, now: Moment) -> Result<(), Refusal> {
        let secret = &self.vault.secrets[index];
        let ended = |cause| refuse(secret, cause);
        lock(&self.vault.usage)[index].check_expiry(now).map_err(ended)?;
        if let Some(entry) = secret.run_entry() {
            lock(entry).check_still_valid(now).map_err(ended)?;
        } else if let Some(access) = self.store_for(secret) {
            // A token is used at other hosts than the secret that it was issued for.
            let stored = match lock(&self.used).contains(&index) {
                true => self.find_in_scope(&access, secret, &[])?,
                false => find(&access, secret)?,
            };
            stored.entry.check_still_valid(now).map_err(ended)?;
        }
        Ok(())
    }

    /// An issued token ends when a secret that it was issued for is revoked or expires.
    fn check_parents(&self, secret: &Secret, now: Moment) -> Result<(), Refusal> {
        let names = secret
            .issued()
            .into_iter()
            .flat_map(|issued| &issued.parents)
            .flat_map(|name| name.parse());
        for (index, _) in names.filter_map(|name| self.vault.latest_named(&name)) {
            self.check_not_ended(index, now).map_err(|refusal| match refusal {
                Refusal::Secret { name: parent, cause } => {
                    refuse(secret, SecretRefusal::ParentEnded { parent, cause: Box::new(cause) })
                }
                other => other,
            })?;
        }
        Ok(())
    }

    /// Adds a blocked request to the history of each stored secret that it asked for. A failure to
    /// write is ignored, since the request is blocked either way.
    pub fn record_refusal(&self, reason: &impl Display) {
        let Some(access) = self.store_if_wanted() else { return };
        let attempt = self.attempt(&access, Some(reason.to_string()));
        let _ = access.store.transaction(Durability::Crash, || {
            for (_, secret) in self.wanted_from_store() {
                if let Some(stored) = access.find(&secret.spec.name)? {
                    access.store.add_attempt(&stored, &attempt)?;
                }
            }
            Ok::<_, store::Error>(())
        });
    }

    /// True if the host has a stored secret that this call has not acquired. Its value may have
    /// changed in the store, so call [`Call::reload_stored_values`] before scrubbing the response.
    pub fn may_have_stale_values(&self) -> bool {
        self.unacquired_from_store().next().is_some()
    }

    /// Reads the current values of the host's stored secrets, so that the scrubber knows them. It
    /// spends no use. A value that cannot be read is skipped, since it cannot be sent either.
    pub fn reload_stored_values(&self) {
        for secret in self.unacquired_from_store() {
            if let Some(access) = self.store_for(secret)
                && let Ok(Some(stored)) = access.find(&secret.spec.name)
                && let Ok(value) = access.store.value(&stored)
            {
                let _ = self.vault.set_value(secret, value);
            }
        }
    }

    /// Checks the policy's `plaintext` and `requests`. The host and the places were checked when
    /// the placeholder was found.
    fn check_policy(&self, Secret { spec, .. }: &Secret) -> Result<(), Refusal> {
        let Some(target) = &self.request.target else { return Ok(()) };
        if !self.request.tls && !spec.plaintext.iter().any(|pattern| pattern.matches(target)) {
            return Err(Refusal::PlainHttp { name: spec.name.clone(), target: target.clone() });
        }
        if spec.requests.as_ref().is_some_and(|approved| !self.request.is_among(approved)) {
            return Err(Refusal::RequestNotApproved(spec.name.clone()));
        }
        Ok(())
    }

    /// Returns the secret as the store has it now, if its scope covers this request in `places`.
    fn find_in_scope(
        &self,
        access: &StoreAccess,
        secret: &Secret,
        places: &[Place],
    ) -> Result<StoredSecret, Refusal> {
        let stored = find(access, secret)?;
        // A token's scope comes from the run's policy, and its entry only shows it.
        if secret.issued().is_none() {
            stored
                .entry
                .check_scope(&self.request, places)
                .map_err(|cause| refuse(secret, cause))?;
        }
        Ok(stored)
    }

    /// Spends a use of each wanted secret in the store, in one transaction, and returns their
    /// values.
    ///
    /// The count is committed before any value is sent. So a crash can waste a use, but cannot
    /// allow an extra one.
    fn acquire_stored(&self, access: &StoreAccess) -> Result<Vec<(usize, Arc<Value>)>, Refusal> {
        // Waiting for the disk is slow, so do it only where a lost count could exceed `max_uses`.
        let needs_exact_count = self.wanted_from_store().any(|(_, secret)| {
            let stored = access.find(&secret.spec.name).ok().flatten();
            stored.is_none_or(|stored| stored.entry.limits.max_uses.is_some())
        });
        let durability = if needs_exact_count { Durability::PowerLoss } else { Durability::Crash };
        let store = &access.store;
        store.transaction(durability, || {
            let (attempt, now) = (self.attempt(access, None), Moment::now());
            let (mut values, mut counted) = (Vec::new(), Vec::new());
            for (index, secret) in self.wanted_from_store() {
                // Tokens that share a name count as one use, and the vault has their values.
                if counted.contains(&&secret.spec.name) {
                    continue;
                }
                counted.push(&secret.spec.name);
                let mut stored = self.find_in_scope(access, secret, &self.wanted[&index])?;
                stored.entry.check(now).map_err(|cause| refuse(secret, cause))?;
                stored.entry.limits.spend(now);
                // If the logout fails, the next refresh takes this back.
                if self.ends_login(secret) {
                    stored.entry.rejected.get_or_insert(Timestamp::now());
                }
                store.edit(&stored)?;
                store.add_attempt(&stored, &attempt)?;
                if secret.issued().is_some() {
                    continue;
                }
                let value = self.vault.set_value(secret, store.value(&stored)?);
                let unfit =
                    |cause| Refusal::UnfitValue { name: stored.name, cause: Arc::new(cause) };
                values.push((index, value.map_err(unfit)?));
            }
            Ok(values)
        })
    }

    /// Describes this request for a secret's history. The client chose its texts, so each is
    /// redacted.
    fn attempt(&self, access: &StoreAccess, reason: Option<String>) -> Attempt {
        let redacted = |mut text: String| {
            self.vault.redact_all(&mut text);
            text
        };
        let RequestInfo { target, methods, path, .. } = &*self.request;
        let method = redacted(methods.first().cloned().unwrap_or_default());
        let target = redacted(target.as_ref().map(Target::to_string).unwrap_or_default());
        let path = redacted(path.clone());
        Attempt {
            time: Timestamp::now(),
            run: access.run.clone(),
            request: format!("{method:.MAX_METHOD_CHARS$} {target}{path:.MAX_PATH_CHARS$}"),
            reason: reason.map(redacted),
        }
    }

    /// Locks the store, if `secret` comes from it.
    fn store_for(&self, secret: &Secret) -> Option<MutexGuard<'_, StoreAccess>> {
        self.vault.store.get().filter(|_| secret.is_stored()).map(lock)
    }

    /// Locks the store, if the request asks for a secret that comes from it.
    fn store_if_wanted(&self) -> Option<MutexGuard<'_, StoreAccess>> {
        let (_, secret) = self.wanted_from_store().next()?;
        self.store_for(secret)
    }

    fn wanted_secrets(&self) -> impl Iterator<Item = (usize, &Secret)> {
        self.wanted.keys().map(|&index| (index, &self.vault.secrets[index]))
    }

    fn wanted_from_store(&self) -> impl Iterator<Item = (usize, &Secret)> {
        self.wanted_secrets().filter(|(_, secret)| secret.is_stored())
    }

    fn unacquired_from_store(&self) -> impl Iterator<Item = &Secret> {
        let stored = self.host_secrets().stored.clone().into_iter();
        let unacquired = stored.filter(|index| !self.acquired.contains_key(index));
        unacquired.map(|index| &self.vault.secrets[index])
    }
}

/// Checks the limits that this run counts in memory: the policy's, and those of a secret that was
/// given for this run only.
fn check_run_limits(usage: &UsageLimits, secret: &Secret, now: Moment) -> Result<(), Refusal> {
    usage.check(now).map_err(|cause| refuse(secret, cause))?;
    if let Some(entry) = secret.run_entry() {
        lock(entry).check(now).map_err(|cause| refuse(secret, cause))?;
    }
    Ok(())
}

fn find(access: &StoreAccess, secret: &Secret) -> Result<StoredSecret, Refusal> {
    access.store.check_identity()?;
    access.find(&secret.spec.name)?.ok_or_else(|| refuse(secret, SecretRefusal::NoLongerStored))
}

fn refuse(secret: &Secret, cause: impl Into<SecretRefusal>) -> Refusal {
    Refusal::Secret { name: secret.spec.name.clone(), cause: cause.into() }
}
