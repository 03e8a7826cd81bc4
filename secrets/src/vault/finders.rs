//! Searches text for the vault's values and placeholders.

use std::sync::{Arc, MutexGuard};

use common::lock;

use super::encodings::needles_for;
use super::known_values::KnownValues;
use super::state::Vault;
use crate::Name;
use crate::search::{Encoding, Finder, Needle};

impl Vault {
    /// Returns the name of a secret whose value is in `text`, in any encoding that we know.
    pub fn found_in(&self, text: &[u8]) -> Option<&Name> {
        let found = self.value_finder().find(text)?;
        Some(&self.secrets[found.tag].spec.name)
    }

    /// Like [`Vault::found_in`], for a text that the command may have written. A guessable value
    /// counts only if its secret is among `own`.
    pub fn found_in_untrusted(&self, text: &[u8], own: &[&Name]) -> Option<&Name> {
        let tags = Vec::from_iter(self.value_finder().find_all(text).map(|found| found.tag));
        let mut secrets = tags.into_iter().map(|tag| &self.secrets[tag]);
        let found =
            secrets.find(|secret| secret.is_unguessable() || own.contains(&&secret.spec.name));
        found.map(|secret| &secret.spec.name)
    }

    pub(crate) fn placeholder_finder(&self) -> Arc<Finder> {
        lock(&self.placeholder_finder).clone()
    }

    pub(crate) fn value_finder(&self) -> MutexGuard<'_, Finder> {
        lock(&self.value_finder)
    }

    /// The values that no request may carry to a foreign host, or `None` if there is no secret and no
    /// masked value.
    pub(crate) fn known_values(&self) -> Option<Arc<KnownValues>> {
        let changes =
            self.and_withheld().map(|vault| vault.generation() + vault.secrets.len() as u64);
        let version = changes.sum::<u64>() + self.masked.value_count() as u64;
        if version == 0 {
            return None;
        }
        let mut cached = lock(&self.known_values);
        cached.take_if(|known| known.version < version);
        let build = || {
            let secrets =
                self.and_withheld().zip([false, true]).flat_map(|(vault, is_withheld)| {
                    vault.live().map(move |(index, secret)| (is_withheld, index, secret))
                });
            Arc::new(KnownValues::new(secrets, self.masked.values(), version))
        };
        Some(cached.get_or_insert_with(build).clone())
    }

    /// The default placeholder of a declared secret is found too, even if it has another.
    pub(super) fn rebuild_finders(&self) {
        self.rebuild_value_finder();
        let needles = self.swapped().flat_map(|(index, secret)| {
            let mut texts = vec![secret.placeholder.clone()];
            texts.extend(secret.issued().is_none().then(|| secret.spec.name.placeholder()));
            texts.dedup();
            texts.into_iter().map(move |text| Needle::new(text.into(), Encoding::Text, index))
        });
        *lock(&self.placeholder_finder) =
            Arc::new(Finder::new(needles.collect()).without_overlaps());
    }

    pub(super) fn rebuild_value_finder(&self) {
        // Lock before reading the values, so that a slower thread cannot install an older finder.
        let mut finder = self.value_finder();
        let needles = self.live().flat_map(|(index, secret)| {
            let values = secret.values().into_iter().filter(|value| value.is_distinctive());
            values.flat_map(move |value| needles_for(value.expose(), index))
        });
        *finder = Finder::new(needles.collect());
    }
}
