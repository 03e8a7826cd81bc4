//! Reads the named values of a short JSON, form or XML body, and replaces some of them in place.

use std::fmt;
use std::ops::Range;

use percent_encoding::percent_decode_str;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use zeroize::Zeroizing;

use crate::syntax::Syntax;

/// Objects that lie deeper than this in a JSON body are not read.
const MAX_JSON_DEPTH: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Json,
    Form,
    Xml,
}

pub(crate) struct Document<'a> {
    text: &'a str,
    pub format: Format,
    /// In the order of the text, repeats included.
    pub fields: Vec<Field>,
}

pub(crate) struct Field {
    pub name: String,
    /// A text without its escapes. Any other JSON value is as it is written.
    pub value: Zeroizing<String>,
    pub is_text: bool,
    /// Where the value is written, without its quotes.
    pub span: Range<usize>,
    /// Which JSON object has the field. The outermost is 0, as is every field of the other formats.
    pub object: usize,
}

impl<'a> Document<'a> {
    /// The first character decides the format, since servers often send a wrong `Content-Type`.
    pub fn parse(body: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(body).ok()?;
        let content = text.trim_start_matches('\u{feff}').trim_ascii();
        let format = match content.bytes().next()? {
            b'{' => Format::Json,
            b'<' => Format::Xml,
            _ => Format::Form,
        };
        let mut document = Self { text, format, fields: Vec::new() };
        match format {
            Format::Json => document.read_object(content, 0)?,
            Format::Form => document.read_form(content),
            Format::Xml => document.read_elements(content),
        }
        Some(document)
    }

    /// The value of the first field of `object` that has one of these names.
    pub fn get(&self, object: usize, names: &[&str]) -> Option<&str> {
        let is_wanted = |field: &&Field| field.object == object && names.contains(&&*field.name);
        self.fields.iter().find(is_wanted).map(|field| field.value.as_str())
    }

    /// The body, with a new value for each text for which `replace` gives one.
    pub fn rewrite<T: AsRef<str>>(&self, mut replace: impl FnMut(&Field) -> Option<T>) -> Vec<u8> {
        let syntax = match self.format {
            Format::Json => Syntax::Json,
            Format::Form => Syntax::Parameter,
            Format::Xml => Syntax::Xml,
        };
        let (mut body, mut done) = (Vec::with_capacity(2 * self.text.len()), 0);
        for field in self.fields.iter().filter(|field| field.is_text) {
            let Some(value) = replace(field) else { continue };
            body.extend(self.text[done..field.span.start].bytes());
            body.extend(syntax.escape(value.as_ref()).bytes());
            done = field.span.end;
        }
        body.extend(self.text[done..].bytes());
        body
    }

    fn read_object(&mut self, text: &'a str, depth: usize) -> Option<()> {
        let members = serde_json::Deserializer::from_str(text).deserialize_map(Members).ok()?;
        let object = if depth == 0 { 0 } else { self.span_of(text).start };
        for (name, raw) in members {
            let (raw, value) = (raw.get(), serde_json::from_str::<String>(raw.get()).ok());
            let is_text = value.is_some();
            let span = self.span_of(if is_text { &raw[1..raw.len() - 1] } else { raw });
            let value = value.unwrap_or_else(|| raw.into()).into();
            self.fields.push(Field { name, value, is_text, span, object });
            if raw.starts_with('{') && depth < MAX_JSON_DEPTH {
                self.read_object(raw, depth + 1);
            }
        }
        Some(())
    }

    fn read_form(&mut self, text: &'a str) {
        let decode = |text: &str| {
            percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
        };
        for (name, value) in text.split('&').filter_map(|pair| pair.split_once('=')) {
            self.push_text(decode(name), decode(value), value);
        }
    }

    /// Reads each element that has only text in it.
    fn read_elements(&mut self, text: &'a str) {
        let mut tags = text.split('<').peekable();
        while let Some(tag) = tags.next() {
            let Some((name, value)) = tag.split_once('>') else { continue };
            let closing = tags.peek().and_then(|next| next.strip_prefix('/')?.split_once('>'));
            if closing.is_some_and(|(closed, _)| closed == name) {
                let value = value.trim_ascii();
                let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&amp;", "&")];
                let unescape = |text: String, (entity, plain)| text.replace(entity, plain);
                let decoded = entities.into_iter().fold(value.to_owned(), unescape);
                self.push_text(name.into(), decoded, value);
            }
        }
    }

    fn push_text(&mut self, name: String, value: String, written: &str) {
        let span = self.span_of(written);
        self.fields.push(Field { name, value: value.into(), is_text: true, span, object: 0 });
    }

    /// `part` must be a slice of the document's text.
    fn span_of(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }
}

/// Collects a JSON object's members in order. A map would drop those whose name repeats.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
