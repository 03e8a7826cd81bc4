//! Escapes a value for the text that it is swapped into, so that the server reads it as one value.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use zeroize::Zeroizing;

use crate::search::xml_entity;

/// The characters that are percent-encoded in a component of a URL: all but the unreserved ones.
pub(crate) const COMPONENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// A path segment leaves a few more unencoded, so that a token with a colon reaches the server as
/// it would without the sandbox.
const PATH_SEGMENT: &AsciiSet = &COMPONENT.remove(b':').remove(b'@').remove(b'=').remove(b'+');

/// The kind of text that a placeholder is in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    Text,
    Cookie,
    PathSegment,
    /// A query or a form.
    Parameter,
    Json,
    /// A WebSocket message or a GraphQL query: JSON between double quotes, and plain text
    /// elsewhere.
    Message,
    Xml,
}

/// Follows quotes and escapes through a text, to tell how a value must be written at its end.
#[derive(Clone)]
pub(crate) struct SyntaxTracker {
    syntax: Syntax,
    in_quotes: bool,
    escape: OpenEscape,
}

/// Why a value cannot be put where its placeholder is.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum UnsafePosition {
    /// A server would decode the value's first characters as part of the escape. It could then
    /// repeat the rest, which the scrubber would not recognise.
    #[error("it follows an unfinished escape, such as % or \\")]
    AfterOpenEscape,
    #[error("in JSON it must stand inside a string")]
    OutsideJsonString,
    #[error("its value would not stay one cookie")]
    SplitsCookie,
}

/// An escape that has begun and is not complete.
#[derive(Clone, Copy, PartialEq)]
enum OpenEscape {
    None,
    Backslash,
    /// This many hexadecimal digits are still to come.
    Digits(u8),
    Ampersand,
    /// After `&#`.
    Entity,
}

impl Syntax {
    /// The syntaxes in which [`Syntax::escape`] can change a value.
    pub const ESCAPING: [Self; 4] = [Self::PathSegment, Self::Parameter, Self::Json, Self::Xml];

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

    /// Returns `value` as it must be written in this syntax.
    pub fn escape(self, value: &str) -> Zeroizing<String> {
        // With room for the longest result, no reallocation leaves an unwiped copy behind.
        let mut text = Zeroizing::new(String::with_capacity(6 * value.len()));
        match self {
            Self::PathSegment => text.extend(utf8_percent_encode(value, PATH_SEGMENT)),
            Self::Parameter => text.extend(utf8_percent_encode(value, COMPONENT)),
            Self::Json => {
                let quoted = Zeroizing::new(serde_json::Value::from(value).to_string());
                text.push_str(&quoted[1..quoted.len() - 1]);
            }
            Self::Xml => value.chars().for_each(|character| match xml_entity(character) {
                Some(name) => text.push_str(name),
                None => text.push(character),
            }),
            Self::Text | Self::Cookie | Self::Message => text.push_str(value),
        }
        text
    }
}

impl SyntaxTracker {
    pub fn new(syntax: Syntax) -> Self {
        Self { syntax, in_quotes: false, escape: OpenEscape::None }
    }

    /// Moves past `text`.
    ///
    /// Every kind of escape is tracked in every syntax, because the sender picks the `Content-Type`
    /// and a server may ignore it.
    pub fn advance(&mut self, text: &[u8]) {
        for &byte in text {
            self.in_quotes ^= byte == b'"' && self.escape != OpenEscape::Backslash;
            self.escape = match (self.escape, byte) {
                (OpenEscape::Backslash, b'u') => OpenEscape::Digits(4),
                (OpenEscape::Backslash, b'x') | (_, b'%') => OpenEscape::Digits(2),
                (OpenEscape::Backslash, _) => OpenEscape::None,
                (_, b'\\') => OpenEscape::Backslash,
                (_, b'&') => OpenEscape::Ampersand,
                (OpenEscape::Ampersand, b'#') | (OpenEscape::Entity, b'x' | b'X') => {
                    OpenEscape::Entity
                }
                (OpenEscape::Entity, _) if byte.is_ascii_hexdigit() => OpenEscape::Entity,
                (OpenEscape::Digits(left @ 2..), _) if byte.is_ascii_hexdigit() => {
                    OpenEscape::Digits(left - 1)
                }
                _ => OpenEscape::None,
            };
        }
    }

    /// Returns the syntax in which to write a value here. `placeholder` is spelled as the client
    /// sent it: if the client percent-encoded the placeholder, the value is percent-encoded too.
    pub fn syntax_for(&self, placeholder: &[u8]) -> Result<Syntax, UnsafePosition> {
        if !matches!(self.escape, OpenEscape::None | OpenEscape::Ampersand) {
            return Err(UnsafePosition::AfterOpenEscape);
        }
        match self.syntax {
            Syntax::Json if !self.in_quotes => Err(UnsafePosition::OutsideJsonString),
            _ if placeholder.contains(&b'%') => Ok(Syntax::Parameter),
            Syntax::Message if self.in_quotes => Ok(Syntax::Json),
            syntax => Ok(syntax),
        }
    }
}
