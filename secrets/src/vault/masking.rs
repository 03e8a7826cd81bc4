//! What a key file shows in place of a value.

use std::path::Path;

use netpolicy::Target;

use super::secret::Secret;
use super::state::Vault;
use crate::{MaskedKey, MaskedKeys, Name};

impl Vault {
    /// Takes note of a value that is masked in a key file, and returns what the file shows in its place.
    ///
    /// That is the placeholder of the secret that has this value, or else of the secret that has this
    /// variable's name. For any other value it is a placeholder that is never swapped.
    ///
    /// A guessable value counts only under its secret's own name. In a file that the command has
    /// planted, the working placeholder would confirm a guess.
    pub fn note_masked(&self, file: &Path, name: &str, value: &str, is_dotenv: bool) -> String {
        self.note_masked_in_source(file, name, value, is_dotenv, &[])
    }

    /// Like [`Vault::note_masked`], for a file that is the source of the secrets `own`. Their values
    /// count under any name.
    pub fn note_masked_in_source(
        &self,
        file: &Path,
        name: &str,
        value: &str,
        is_dotenv: bool,
        own: &[&Name],
    ) -> String {
        let key = MaskedKey::new(file, name, value, is_dotenv);
        let is_named = |secret: &Secret| is_dotenv && secret.spec.name.as_str() == name;
        let secrets = || self.declared();
        let with_value = secrets().filter(|secret| secret.has_had(value)).filter(|secret| {
            let name = &secret.spec.name;
            secret.is_unguessable()
                || is_named(secret)
                || own.contains(&name)
                || key.is_stored_as(name)
        });
        let secret = match with_value.min_by_key(|secret| !is_named(secret)) {
            Some(secret) => secret,
            None => match secrets().find(|secret| is_named(secret)) {
                Some(secret) => {
                    self.masked.add_value(key, value);
                    secret
                }
                None => return self.masked.add(key, value),
            },
        };
        if let Some(database) = &secret.spec.database {
            return match value.contains("://") {
                true => database.url(&secret.placeholder),
                false => secret.placeholder.clone(),
            };
        }
        // A look-alike may have a `/`, which would break a URL. The default placeholder works too.
        match is_named(secret) || !secret.placeholder.contains(['+', '/', '=']) {
            true => secret.placeholder.clone(),
            false => secret.spec.name.placeholder(),
        }
    }

    /// The keys that are masked in key files, and are not among the secrets.
    pub fn masked(&self) -> &MaskedKeys {
        &self.masked
    }

    /// True if `key` has the value of one of the secrets.
    pub fn holds(&self, key: &MaskedKey) -> bool {
        self.live().flat_map(|(_, secret)| secret.values()).any(|value| key.has_value(&value))
    }

    /// True if `target` has no secret, and yet is likely to be sent a placeholder: that of a masked key,
    /// or the look-alike of another host's token.
    pub fn expects_placeholder_at(&self, target: &Target) -> bool {
        self.masked.is_expected_at(target) || self.has_tokens() && self.is_beside_an_issuer(target)
    }
}
