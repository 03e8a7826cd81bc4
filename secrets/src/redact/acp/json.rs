//! Reads JSON in place, so that a line keeps every byte except those of the strings that are
//! redacted.

use std::fmt::{self, Write};
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde::Deserializer as _;
use serde::de::{MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;

/// An object's names and values in their order, including those that repeat a name.
#[derive(Default)]
pub(super) struct Object<'a>(pub Vec<(&'a RawValue, &'a RawValue)>);

/// The replacements to make in one line.
pub(super) struct Edits<'a> {
    line: &'a str,
    edits: Vec<(Range<usize>, String)>,
}

impl<'a> Object<'a> {
    /// Reads an object. Any other value gives an empty object.
    pub fn of(value: &'a RawValue) -> Self {
        Deserializer::from_str(value.get()).deserialize_map(ObjectVisitor).unwrap_or_default()
    }

    /// Returns a member's value. If the name is repeated, the last one counts, as it does for
    /// clients.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        let member =
            self.0.iter().rfind(|(key, _)| bytes(key).is_some_and(|key| key == name.as_bytes()));
        member.map(|(_, value)| *value)
    }

    pub fn object(&self, name: &str) -> Self {
        self.get(name).map(Self::of).unwrap_or_default()
    }

    /// Returns a member's text, which is empty if the member is missing or is not a string.
    pub fn text(&self, name: &str) -> String {
        self.get(name).map(text).unwrap_or_default()
    }
}

impl<'a> Edits<'a> {
    pub fn new(line: &'a str) -> Self {
        Self { line, edits: Vec::new() }
    }

    /// Replaces `part` with `text` as a JSON string. `part` must be a slice of the line, and must
    /// not overlap another replaced part.
    pub fn replace(&mut self, part: &RawValue, text: &[u8]) {
        let start = part.get().as_ptr().addr() - self.line.as_ptr().addr();
        self.edits.push((start..start + part.get().len(), quoted(text)));
    }

    /// Returns the edited line, or `None` if there are no edits.
    pub fn apply(mut self) -> Option<String> {
        if self.edits.is_empty() {
            return None;
        }
        self.edits.sort_unstable_by_key(|(range, _)| range.start);
        let mut line = String::new();
        let mut copied_to = 0;
        for (range, text) in &self.edits {
            line.extend([&self.line[copied_to..range.start], text]);
            copied_to = range.end;
        }
        Some(line + &self.line[copied_to..])
    }
}

/// Returns a string's content, or `None` for any other value. A chunk may end in half of a
/// surrogate pair, which is kept in its WTF-8 form.
pub(super) fn bytes(value: &RawValue) -> Option<Vec<u8>> {
    let is_string = value.get().starts_with('"');
    is_string.then(|| Deserializer::from_str(value.get()).deserialize_bytes(BytesVisitor).ok())?
}

pub(super) fn text(value: &RawValue) -> String {
    String::from_utf8_lossy(&bytes(value).unwrap_or_default()).into()
}

/// The reverse of [`bytes()`].
pub(super) fn quoted(text: &[u8]) -> String {
    let (mut json, mut at) = (String::from('"'), 0);
    for chunk in text.utf8_chunks() {
        let valid = serde_json::Value::from(chunk.valid()).to_string();
        json += &valid[1..valid.len() - 1];
        at += chunk.valid().len();
        // Write half of a surrogate pair as an escape. Drop any other invalid bytes: they are what
        // is left of a character after a pattern has matched a part of it.
        if let [0xed, high @ 0xa0..=0xbf, low @ 0x80..=0xbf, ..] = text[at..] {
            let _ = write!(json, "\\ud{:03x}", u16::from(high & 63) << 6 | u16::from(low & 63));
        }
        at += chunk.invalid().len();
    }
    json + "\""
}

/// Decodes base64 with or without padding and line breaks, as clients do.
pub(super) fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    let digits = text.iter().copied().filter(|&byte| byte != b'=' && !byte.is_ascii_whitespace());
    BASE64_STANDARD_NO_PAD.decode(digits.collect::<Vec<_>>()).ok()
}

struct ObjectVisitor;

impl<'a> Visitor<'a> for ObjectVisitor {
    type Value = Object<'a>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Object<'a>, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Object)
    }
}

struct BytesVisitor;

impl Visitor<'_> for BytesVisitor {
    type Value = Vec<u8>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
        Ok(bytes.into())
    }
}
