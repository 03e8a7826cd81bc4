//! Reads JSON in place, so that a line keeps every byte but those of the strings that change.

use std::fmt::{self, Write};
use std::ops::Range;

use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

/// Names and values in their order, also those that repeat a name.
#[derive(Default)]
pub(super) struct Object<'a>(pub Vec<(&'a RawValue, &'a RawValue)>);

/// Strings to put in the place of parts of a line.
pub(super) struct Edits<'a> {
    line: &'a str,
    edits: Vec<(Range<usize>, String)>,
}

impl<'a> Object<'a> {
    /// Anything but an object has no members.
    pub fn of(value: &'a RawValue) -> Self {
        Deserializer::from_str(value.get()).deserialize_map(Members).unwrap_or_default()
    }

    /// Of several the last counts, as it does for clients.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let member =
            self.0.iter().rfind(|(own, _)| bytes(own).is_some_and(|own| own == name.as_bytes()));
        member.map(|(_, value)| *value)
    }

    pub fn object(&self, name: &str) -> Self {
        self.get(name).map(Self::of).unwrap_or_default()
    }

    /// Empty if it is missing, or no string.
    pub fn text(&self, name: &str) -> String {
        self.get(name).map(text).unwrap_or_default()
    }
}

impl<'a> Edits<'a> {
    pub fn new(line: &'a str) -> Self {
        Self { line, edits: Vec::new() }
    }

    /// `part` was read from the line, and overlaps no other that is replaced.
    pub fn replace(&mut self, part: &RawValue, text: &[u8]) {
        let start = part.get().as_ptr().addr() - self.line.as_ptr().addr();
        self.edits.push((start..start + part.get().len(), quoted(text)));
    }

    /// The new line, if there is one.
    pub fn apply(mut self) -> Option<String> {
        self.edits.sort_unstable_by_key(|(range, _)| range.start);
        let (mut line, mut done) = (String::new(), None);
        for (range, text) in &self.edits {
            line.extend([&self.line[done.replace(range.end).unwrap_or(0)..range.start], text]);
        }
        Some(line + &self.line[done?..])
    }
}

/// A string's content. Half of a surrogate pair, in which a chunk may end, is kept as in WTF-8.
pub(super) fn bytes(value: &RawValue) -> Option<Vec<u8>> {
    let is_string = value.get().starts_with('"');
    is_string.then(|| Deserializer::from_str(value.get()).deserialize_bytes(Content).ok())?
}

pub(super) fn text(value: &RawValue) -> String {
    String::from_utf8_lossy(&bytes(value).unwrap_or_default()).into()
}

/// The reverse of [`bytes`].
pub(super) fn quoted(text: &[u8]) -> String {
    let (mut json, mut at) = (String::from('"'), 0);
    for chunk in text.utf8_chunks() {
        let valid = serde_json::Value::from(chunk.valid()).to_string();
        json += &valid[1..valid.len() - 1];
        at += chunk.valid().len();
        // Other stray bytes are what a pattern has left of a character.
        if let [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, ..] = text[at..] {
            let _ = write!(json, "\\ud{:03x}", u16::from(high & 63) << 6 | u16::from(low & 63));
        }
        at += chunk.invalid().len();
    }
    json + "\""
}

struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Object<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Object<'a>, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
    }
}

struct Content;

impl Visitor<'_> for Content {
    type Value = Vec<u8>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}
