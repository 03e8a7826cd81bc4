//! The real values that must not leave in a request: those of the run's secrets, and those that are
//! masked in key files.

use std::sync::Arc;

use super::encodings::needles_for;
use super::secret::Secret;
use crate::Value;
use crate::masked::MaskedValue;
use crate::search::{Encoding, Finder, Needle};

/// The values at one moment, prepared for searching.
pub(crate) struct KnownValues {
    /// A needle's tag is an index into `values`.
    pub finder: Finder,
    pub values: Vec<KnownValue>,
    /// The sum of the counters that grow when a value is added.
    pub version: u64,
}

pub(crate) enum KnownValue {
    /// A value of the secret at `index`, in the run's vault or in its withheld one.
    Secret {
        is_withheld: bool,
        index: usize,
        value: Arc<Value>,
    },
    Masked(Arc<MaskedValue>),
}

impl KnownValues {
    /// `secrets` gives each secret with its index, and with whether it is withheld.
    pub(super) fn new<'a>(
        secrets: impl Iterator<Item = (bool, usize, &'a Secret)>,
        masked: Vec<Arc<MaskedValue>>,
        version: u64,
    ) -> Self {
        let (mut needles, mut values) = (Vec::new(), Vec::new());
        for (is_withheld, index, secret) in secrets {
            for value in secret.values().into_iter().filter(|value| value.is_unguessable()) {
                needles.extend(needles_for(value.expose(), values.len()));
                values.push(KnownValue::Secret { is_withheld, index, value });
            }
        }
        // There can be hundreds of these, so they are searched for only as text and its escapes.
        for masked in masked {
            let text = masked.value.expose().to_owned();
            needles.push(Needle::new(text.into(), Encoding::Text, values.len()));
            values.push(KnownValue::Masked(masked));
        }
        Self { finder: Finder::new(needles), values, version }
    }
}
