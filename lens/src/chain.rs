//! The hash chain, which makes a change to a log detectable.
//!
//! The last field of each line is `hash`: the SHA-256 of the previous line's hash, followed by this
//! line without that field.

use ring::digest::{Context, SHA256};

const HASH_PREFIX: &str = ",\"hash\":\"";
const HASH_SUFFIX: &str = "\"}";
const HASH_HEX_LEN: usize = 64;

/// The end of a hash chain. The default is the chain of an empty log.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChainHead {
    /// How many events the chain covers.
    pub events: u64,
    /// The last line's hash, in hex.
    pub hash: String,
}

impl ChainHead {
    /// Adds the `hash` field to an event's JSON, and returns the chain that ends in that line.
    pub(crate) fn append_hash(&self, json: &mut String) -> Self {
        json.pop();
        let next = self.extended_by(json);
        json.extend([HASH_PREFIX, &next.hash, HASH_SUFFIX]);
        next
    }

    /// Returns the chain that ends in `line`, if the line has the hash that it should have.
    pub(crate) fn verify_next(&self, line: &str) -> Option<Self> {
        let (fields, hash) = split_hash(line)?;
        Some(self.extended_by(fields)).filter(|next| next.hash == hash)
    }

    /// `fields` is a JSON object without its closing brace.
    fn extended_by(&self, fields: &str) -> Self {
        let mut digest = Context::new(&SHA256);
        for part in [&self.hash, fields, "}"] {
            digest.update(part.as_bytes());
        }
        let mut digits = [0; HASH_HEX_LEN];
        hex::encode_to_slice(digest.finish(), &mut digits).expect("a byte takes two digits");
        Self { events: self.events + 1, hash: String::from_utf8_lossy(&digits).into() }
    }
}

/// Whether a line ends in a `hash` field, right or wrong.
pub(crate) fn has_hash(line: &str) -> bool {
    split_hash(line).is_some()
}

fn split_hash(line: &str) -> Option<(&str, &str)> {
    let rest = line.strip_suffix(HASH_SUFFIX)?;
    let (fields, hash) = rest.split_at_checked(rest.len().checked_sub(HASH_HEX_LEN)?)?;
    Some((fields.strip_suffix(HASH_PREFIX)?, hash))
}
