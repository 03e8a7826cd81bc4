//! The hash that ends each line, and ties it to all the lines before.

use ring::digest::{Context, SHA256};

const OPENING: &str = ",\"hash\":\"";
const CLOSING: &str = "\"}";
const DIGITS: usize = 64;

/// Where a chain has got to. The default is its start.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChainHead {
    pub events: u64,
    pub hash: String,
}

impl ChainHead {
    /// Adds the hash to an event's JSON, and returns the chain with that line.
    pub(crate) fn sign(&self, json: &mut String) -> Self {
        json.pop();
        let next = self.after(json);
        json.extend([OPENING, &next.hash, CLOSING]);
        next
    }

    /// The chain with one more line, if that ends in the right hash.
    pub fn follow(&self, line: &str) -> Option<Self> {
        let (fields, hash) = split(line)?;
        Some(self.after(fields)).filter(|next| next.hash == hash)
    }

    /// `fields` is a JSON object without its last brace.
    fn after(&self, fields: &str) -> Self {
        let mut digest = Context::new(&SHA256);
        [&self.hash, fields, "}"].iter().for_each(|part| digest.update(part.as_bytes()));
        let mut digits = [0; DIGITS];
        hex::encode_to_slice(digest.finish(), &mut digits).expect("a byte takes two digits");
        Self { events: self.events + 1, hash: String::from_utf8_lossy(&digits).into() }
    }
}

pub fn has_hash(line: &str) -> bool {
    split(line).is_some()
}

fn split(line: &str) -> Option<(&str, &str)> {
    let rest = line.strip_suffix(CLOSING)?;
    let (fields, hash) = rest.split_at_checked(rest.len().checked_sub(DIGITS)?)?;
    Some((fields.strip_suffix(OPENING)?, hash))
}
