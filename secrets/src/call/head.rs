//! Searches the texts in a request's head.

use std::sync::Arc;

use http::request::Parts;

use super::state::Call;
use super::swap::BasicCredentials;
use crate::MaskedKey;

/// How many of a request's masked keys are reported.
const MAX_MASKED_KEYS: usize = 4;

impl Call {
    /// The masked keys whose placeholders are in the URL or the headers. The body does not count,
    /// because a conversation with a model quotes the files that the agent has read.
    pub fn masked_keys(&self, head: &Parts) -> Vec<Arc<MaskedKey>> {
        let (masked, mut keys) = (self.vault.masked(), Vec::new());
        if !masked.is_empty() {
            any_text(head, |text| {
                for key in masked.keys_in(text) {
                    if keys.len() < MAX_MASKED_KEYS && !keys.contains(&key) {
                        keys.push(key);
                    }
                }
                None::<()>
            });
        }
        keys
    }
}

/// Calls `find` with the URL, each header's value and the decoded Basic credentials, until it has a
/// result.
pub(super) fn any_text<T>(head: &Parts, mut find: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    find(head.uri.path_and_query().map_or("", |url| url.as_str()).as_bytes()).or_else(|| {
        head.headers.iter().find_map(|(name, value)| {
            find(value.as_bytes()).or_else(|| find(&BasicCredentials::parse(name, value)?.decoded))
        })
    })
}
