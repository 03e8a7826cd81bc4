//! One entry of an `allow` or `deny` list.

use std::fmt;
use std::net::IpAddr;

use crate::pattern::split_scheme;
use crate::policy::stays_within;
use crate::{Effect, Pattern, RequestPattern, SyntaxError, address, invalid};

/// A pattern of hosts, narrowed to some requests if it starts with a method.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    text: String,
    pattern: Pattern,
    request: Option<RequestPattern>,
}

impl Rule {
    pub fn parse(text: &str, effect: Effect) -> Result<Self, SyntaxError> {
        let text = text.trim();
        if text.contains(char::is_control) {
            return invalid("a rule holds no control characters");
        }
        let (method, rest) = match text.split_once(' ') {
            Some((method, rest)) => (Some(method), rest.trim_start()),
            None => (None, text),
        };
        let (hosts, path) = split_path(rest)?;
        let pattern = Pattern::parse(hosts, effect)?;
        let request = match (method, path) {
            (None, "" | "/") => None,
            (None, _) => {
                let path = path.split(['?', '#']).next().unwrap_or_default();
                let path = path.trim_end_matches("/**").trim_end_matches('/');
                return invalid(format!(
                    "a path needs a method: write \"{hosts}\" for the whole host, \
                     or \"GET {hosts}{path}/**\" for only such requests (* for any method)"
                ));
            }
            (Some(method), "") => Some(RequestPattern::new(method, "/**")?),
            (Some(method), path) => Some(RequestPattern::new(method, path)?),
        };
        Ok(Self { text: text.to_owned(), pattern, request })
    }

    pub(crate) fn renamed(self, text: &str) -> Self {
        Self { text: text.into(), ..self }
    }

    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    pub fn request(&self) -> Option<&RequestPattern> {
        self.request.as_ref()
    }

    /// Whether this rule reaches addresses that `other` does not, though `other` covers it: an
    /// exact name may resolve to a private one, and a sensitive one needs a rule within its range.
    pub fn opens_more_than(&self, other: &Self) -> bool {
        let sensitive = self.pattern.range().and_then(|range| address::sensitive(range.addr()));
        let wider = |(range, _)| !stays_within(other, range) && stays_within(self, range);
        self.request.is_none() && other.pattern.is_wildcard() && !self.pattern.is_wildcard()
            || sensitive.is_some_and(wider)
    }

    /// Whether every call that `other` matches, this plainly matches too.
    pub fn covers(&self, other: &Self) -> bool {
        self.pattern.covers(&other.pattern)
            && match (&self.request, &other.request) {
                (None, _) => true,
                (Some(own), Some(other)) => own.covers(other),
                (Some(_), None) => false,
            }
    }
}

impl AsRef<Pattern> for Rule {
    fn as_ref(&self) -> &Pattern {
        &self.pattern
    }
}

/// The rule as it was written.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

/// Splits at the slash that starts the path. A slash between an address and digits starts a CIDR
/// prefix instead; a scheme or a port in front of it settles that it is a path.
fn split_path(text: &str) -> Result<(&str, &str), SyntaxError> {
    let (scheme, rest) = split_scheme(text)?;
    let slash_from = |start: usize| text[start..].find('/').map_or(text.len(), |at| start + at);
    let slash = slash_from(text.len() - rest.len());
    let is_prefix = scheme.is_none()
        && text[..slash].trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        && text.as_bytes().get(slash + 1).is_some_and(u8::is_ascii_digit);
    Ok(text.split_at(if is_prefix { slash_from(slash + 1) } else { slash }))
}
