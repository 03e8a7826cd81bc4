//! Everything that a host's responses are searched for.

use zeroize::Zeroizing;

use super::append_only_vec::AppendOnlyVec;
use super::encodings::needles_for;
use super::secret::Secret;
use crate::search::{Encoding, Finder, Needle};

/// A credential that one request computed from a value: Basic credentials, or an AWS signature.
#[derive(Clone, PartialEq)]
pub(crate) struct Derived {
    /// What the host got.
    pub sent: Zeroizing<String>,
    /// What the client had written there. Scrubbing puts this back.
    pub original: String,
}

/// A value that ordinary text holds too. It is scrubbed only where it is presented as a credential.
pub(crate) struct CommonValue {
    /// The secret's index in the vault.
    pub secret: usize,
    pub text: Zeroizing<String>,
}

/// The texts to scrub from one host's responses, prepared for searching.
pub(crate) struct ScrubTargets {
    /// A needle's tag is a secret's index in the vault. After all possible indices comes a tag for
    /// each item of `derived`, and then a tag for each item of `common`.
    pub finder: Finder,
    pub derived: Vec<Derived>,
    pub common: Vec<CommonValue>,
    /// The other values in lower case, shortest first, for searching the names of headers.
    pub lower_case: Vec<Zeroizing<String>>,
    /// The vault's generation when the values were read.
    pub generation: u64,
    first_derived_tag: usize,
}

impl ScrubTargets {
    /// Collects the values of the secrets at `indices`.
    pub(super) fn new(
        secrets: &AppendOnlyVec<Secret>,
        indices: &[usize],
        derived: &[Derived],
        generation: u64,
    ) -> Self {
        let first_derived_tag = secrets.capacity();
        // The derived texts come first, so that they win against a value's own base64. Basic
        // credentials then go back to exactly what the client sent.
        let mut needles = Vec::new();
        for (credential, tag) in derived.iter().zip(first_derived_tag..) {
            needles.extend(needles_for(&credential.sent, tag));
        }
        let (mut lower_case, mut common) = (Vec::new(), Vec::new());
        for &index in indices {
            for value in secrets[index].values() {
                if value.is_common() {
                    let tag = first_derived_tag + derived.len() + common.len();
                    let text = Zeroizing::new(value.expose().to_owned());
                    needles.push(Needle::new(text.clone(), Encoding::Text, tag));
                    common.push(CommonValue { secret: index, text });
                } else {
                    needles.extend(needles_for(value.expose(), index));
                    lower_case.push(Zeroizing::new(value.expose().to_lowercase()));
                }
            }
        }
        lower_case.sort_by_key(|value| value.len());
        let finder = Finder::new(needles);
        Self { finder, derived: derived.into(), common, lower_case, generation, first_derived_tag }
    }

    /// The derived credential that has this tag, if any has.
    pub fn derived_for(&self, tag: usize) -> Option<&Derived> {
        self.derived.get(tag.checked_sub(self.first_derived_tag)?)
    }

    /// The common value that has this tag, if any has.
    pub fn common_for(&self, tag: usize) -> Option<&CommonValue> {
        self.common.get(tag.checked_sub(self.first_derived_tag + self.derived.len())?)
    }
}
