//! Adds and revokes secrets while a run is under way.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use common::lock;
use jiff::Timestamp;

use super::secret::{LoadedSecret, Renewal, Secret, StoreAccess};
use super::state::{MAX_ADMITTED, Vault, VaultError};
use crate::{LimitReached, Moment, Name, Placeholder, UsageLimits};

impl Vault {
    /// Adds secrets to a run that is under way. A secret that replaces another of the same name
    /// keeps the old placeholder, the old `exclusive`, and what is left of the policy's limits.
    ///
    /// `before_use` runs when every new call is scrubbed of the values, but none can acquire them
    /// yet.
    pub fn admit(
        &self,
        secrets: Vec<LoadedSecret>,
        store: StoreAccess,
        before_use: impl FnOnce(),
    ) -> Result<(), VaultError> {
        // Held to the end. It keeps out other writers, and every call that would acquire a secret.
        let mut all_usage = lock(&self.usage);
        self.check_room(secrets.len())?;
        self.store.get_or_init(|| Mutex::new(store));
        for LoadedSecret { mut spec, value, renewal } in secrets {
            self.admitted_count.fetch_add(1, Ordering::Relaxed);
            let usage = match self.latest_named(&spec.name) {
                Some((index, old)) => {
                    spec.placeholder = Placeholder::Given(old.placeholder.clone());
                    spec.exclusive = old.spec.exclusive;
                    spec.limits = old.spec.limits;
                    all_usage[index].clone()
                }
                None => UsageLimits::new(spec.limits, Moment::now()),
            };
            all_usage.push(usage);
            self.secrets.push(Secret::new(LoadedSecret { spec, value, renewal }));
        }
        self.note_new_secrets();
        before_use();
        Ok(())
    }

    /// Checks that [`Vault::admit`] has room for `count` more secrets.
    pub fn check_room(&self, count: usize) -> Result<(), VaultError> {
        if self.admitted_count.load(Ordering::Relaxed) + count > MAX_ADMITTED
            || self.secrets.len() + count > self.secrets.capacity()
        {
            return Err(VaultError::Full);
        }
        Ok(())
    }

    /// True if the run has this secret from a variable, a file or a command.
    pub fn has_from_policy(&self, name: &Name) -> bool {
        self.all_named(name)
            .any(|secret| matches!(secret.renewal, Renewal::None | Renewal::Source { .. }))
    }

    /// Fails if the policy's limits allow no more uses of this name in this run, even with a new
    /// value.
    pub fn check_policy_limits(&self, name: &Name) -> Result<(), LimitReached> {
        let all_usage = lock(&self.usage);
        let Some((index, _)) = self.latest_named(name) else { return Ok(()) };
        match all_usage[index].check(Moment::now()) {
            // A rate only delays the next use.
            Err(LimitReached::OverRate { .. }) => Ok(()),
            verdict => verdict,
        }
    }

    /// Revokes a secret that was given for this run only. Returns false if there is no such secret.
    pub fn revoke(&self, name: &Name) -> bool {
        let mut found = false;
        for entry in self.all_named(name).filter_map(Secret::run_entry) {
            lock(entry).revoked.get_or_insert(Timestamp::now());
            found = true;
        }
        found
    }

    fn all_named(&self, name: &Name) -> impl Iterator<Item = &Secret> {
        self.live().map(|(_, secret)| secret).filter(move |secret| secret.spec.name == *name)
    }
}
