//! Writes a value into the text around it, so that it stays one value there.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

use crate::find::entity;

pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A token with a colon must reach a path as it would without the sandbox.
const SEGMENT: &AsciiSet = &COMPONENT.remove(b':').remove(b'@').remove(b'=').remove(b'+');

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Text,
    Cookie,
    Segment,
    /// A query or a form.
    Parameter,
    Json,
    /// A WebSocket message has no type. Between double quotes it is taken for JSON.
    Message,
    Xml,
}

/// What the text so far means for a value that comes next.
#[derive(Clone)]
pub(crate) struct Context {
    syntax: Syntax,
    quoted: bool,
    escape: Escape,
}

/// An escape that has begun.
#[derive(Clone, Copy, PartialEq)]
enum Escape {
    None,
    Backslash,
    /// This many hexadecimal digits are still to come.
    Digits(u8),
    Ampersand,
    Entity,
}

impl Syntax {
    /// Those in which a value is not written as it is.
    pub const ESCAPING: [Self; 4] = [Self::Segment, Self::Parameter, Self::Json, Self::Xml];

    /// The syntax of a body of this `Content-Type`, if it is text.
    pub fn of_body(content_type: &str) -> Option<Self> {
        let kind = content_type.split(';').next()?.trim().to_ascii_lowercase();
        match kind.split_once('/') {
            _ if kind.is_empty() => Some(Self::Text),
            Some(("application", "x-www-form-urlencoded")) => Some(Self::Parameter),
            Some((_, subtype)) if subtype.contains("json") => Some(Self::Json),
            Some((_, subtype)) if subtype == "xml" || subtype.ends_with("+xml") => Some(Self::Xml),
            Some(("application", "graphql")) => Some(Self::Message),
            Some(("text", _)) => Some(Self::Text),
            _ => None,
        }
    }

    pub fn escape(self, value: &str) -> Zeroizing<String> {
        let mut text = Zeroizing::new(String::with_capacity(6 * value.len()));
        match self {
            Self::Segment => text.extend(utf8_percent_encode(value, SEGMENT)),
            Self::Parameter => text.extend(utf8_percent_encode(value, COMPONENT)),
            Self::Json => {
                let quoted = Zeroizing::new(serde_json::Value::from(value).to_string());
                text.push_str(&quoted[1..quoted.len() - 1]);
            }
            Self::Xml => value.chars().for_each(|character| match entity(character) {
                Some(name) => text.push_str(name),
                None => text.push(character),
            }),
            Self::Text | Self::Cookie | Self::Message => text.push_str(value),
        }
        text
    }
}

impl Context {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, quoted: false, escape: Escape::None }
    }

    /// Every kind of escape is followed in every syntax: the sender picks the `Content-Type`, and
    /// a server may pay no heed to it.
    pub fn read(&mut self, text: &[u8]) {
        for &byte in text {
            self.quoted ^= byte == b'"' && self.escape != Escape::Backslash;
            self.escape = match (self.escape, byte) {
                (Escape::Backslash, b'u') => Escape::Digits(4),
                (Escape::Backslash, b'x') | (_, b'%') => Escape::Digits(2),
                (Escape::Backslash, _) => Escape::None,
                (_, b'\\') => Escape::Backslash,
                (_, b'&') => Escape::Ampersand,
                (Escape::Ampersand, b'#') | (Escape::Entity, b'x' | b'X') => Escape::Entity,
                (Escape::Entity, _) if byte.is_ascii_hexdigit() => Escape::Entity,
                (Escape::Digits(left @ 2..), _) if byte.is_ascii_hexdigit() => {
                    Escape::Digits(left - 1)
                }
                _ => Escape::None,
            };
        }
    }

    /// The syntax for a value in the place of `placeholder`, or why none may stand there.
    pub fn syntax_for(&self, placeholder: &[u8]) -> Result<Syntax, &'static str> {
        match self.syntax {
            // A server would decode the value's first characters, and could repeat the rest.
            _ if !matches!(self.escape, Escape::None | Escape::Ampersand) => {
                Err("it follows an unfinished escape, such as % or \\")
            }
            Syntax::Json if !self.quoted => Err("in JSON it must stand inside a string"),
            _ if placeholder.contains(&b'%') => Ok(Syntax::Parameter),
            Syntax::Message if self.quoted => Ok(Syntax::Json),
            syntax => Ok(syntax),
        }
    }
}
