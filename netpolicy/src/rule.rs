//! One entry of an `allow` or `deny` list.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::address;
use crate::pattern::{Effect, Pattern, split_scheme};
use crate::request::RequestPattern;
use crate::syntax_error::SyntaxError;

/// A pattern of hosts, narrowed to some requests if it starts with a method.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    text: String,
    pattern: Pattern,
    request: Option<RequestPattern>,
}

impl Rule {
    /// Parses `HOSTS` or `METHOD HOSTS/PATH`, where `HOSTS` is as in [`Pattern::parse`].
    pub fn parse(text: &str, effect: Effect) -> Result<Self, SyntaxError> {
        let text = text.trim();
        if text.contains(char::is_control) {
            return Err(SyntaxError::ControlCharacter);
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
                return Err(SyntaxError::PathWithoutMethod {
                    hosts: hosts.into(),
                    path: path.into(),
                });
            }
            (Some(method), "") => Some(RequestPattern::new(method, "/**")?),
            (Some(method), path) => Some(RequestPattern::new(method, path)?),
        };
        Ok(Self { text: text.to_owned(), pattern, request })
    }

    /// The same rule, displayed as `text`.
    pub(crate) fn renamed(self, text: &str) -> Self {
        Self { text: text.into(), ..self }
    }

    /// The hosts and ports that the rule is for.
    pub fn pattern(&self) -> &Pattern {
        &self.pattern
    }

    /// The requests that the rule is limited to. `None` if it is for the whole host.
    pub fn request(&self) -> Option<&RequestPattern> {
        self.request.as_ref()
    }

    /// True if the rule is not limited to some requests.
    pub(crate) fn is_for_whole_host(&self) -> bool {
        self.request.is_none()
    }

    /// False for a range of addresses that reaches beyond the `sensitive` range. A broad rule such
    /// as `0.0.0.0/0` includes sensitive addresses, but was not written for them.
    pub(crate) fn stays_within(&self, sensitive: IpNet) -> bool {
        self.pattern.range().is_none_or(|range| sensitive.contains(&range))
    }

    /// True if this rule reaches addresses that `other` does not, even where `other` covers it.
    ///
    /// This happens in two cases. An exact name may resolve to a private address, and a wildcard
    /// may not. And a sensitive address is opened only by a rule within its range.
    pub fn opens_more_than(&self, other: &Self) -> bool {
        let sensitive = self.pattern.range().and_then(|range| address::sensitive(range.addr()));
        let opens_alone = |(range, _)| self.stays_within(range) && !other.stays_within(range);
        self.request.is_none() && other.pattern.is_wildcard() && !self.pattern.is_wildcard()
            || sensitive.is_some_and(opens_alone)
    }

    /// True if this rule matches every call that `other` matches. As with
    /// [`RequestPattern::covers`], the answer may be a false no.
    pub fn covers(&self, other: &Self) -> bool {
        self.pattern.covers(&other.pattern)
            && match (&self.request, &other.request) {
                (None, _) => true,
                (Some(request), Some(other)) => request.covers(other),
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

/// Splits a rule at the slash that starts its path. The slash in `10.0.0.0/8` starts a CIDR prefix
/// instead, unless a scheme or a port comes before it.
fn split_path(text: &str) -> Result<(&str, &str), SyntaxError> {
    let (scheme, rest) = split_scheme(text)?;
    let slash_from = |start: usize| text[start..].find('/').map_or(text.len(), |at| start + at);
    let slash = slash_from(text.len() - rest.len());
    let is_prefix = scheme.is_none()
        && text[..slash].trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        && text.as_bytes().get(slash + 1).is_some_and(u8::is_ascii_digit);
    Ok(text.split_at(if is_prefix { slash_from(slash + 1) } else { slash }))
}
