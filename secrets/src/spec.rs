//! Where a secret may go. Nothing here holds its value.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;
use netpolicy::{Pattern, RequestPattern, Target};

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

#[derive(Clone, Debug)]
pub struct Spec {
    pub name: Name,
    pub hosts: Vec<Pattern>,
    /// Those of its hosts that may get it over plain HTTP.
    pub plaintext: Vec<Pattern>,
    /// `None` approves any request.
    pub requests: Option<Vec<RequestPattern>>,
    pub places: Vec<Place>,
}

/// A part of a request in which a placeholder is swapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    AnyHeader,
    Header(HeaderName),
    Path,
    Query,
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it is in upper case. Otherwise it may be a key that was typed in a name's place.
    pub fn is_conventional(&self) -> bool {
        !self.0.contains(char::is_lowercase)
    }

    pub fn placeholder(&self) -> String {
        format!("sandbox:resolve:env:{self}")
    }
}

impl Spec {
    /// A secret with no hosts yet, swapped in headers, the path and the query of any request.
    pub fn new(name: Name) -> Self {
        let places = vec![Place::AnyHeader, Place::Path, Place::Query];
        Self { name, hosts: Vec::new(), plaintext: Vec::new(), requests: None, places }
    }

    pub fn is_for(&self, target: &Target) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(target))
    }

    pub(crate) fn may_stand_in(&self, place: &Place) -> bool {
        self.places.contains(place)
            || matches!(place, Place::Header(_)) && self.places.contains(&Place::AnyHeader)
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let valid = text.starts_with(|c: char| !c.is_ascii_digit())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        valid
            .then(|| Self(text.to_owned()))
            .ok_or("a variable's name has only letters, digits and _, and starts with no digit")
    }
}

impl FromStr for Place {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("header:")) {
            (_, Some(name)) => name.trim().parse().map(Self::Header).or(Err("not a header's name")),
            ("header", _) => Ok(Self::AnyHeader),
            ("path", _) => Ok(Self::Path),
            ("query", _) => Ok(Self::Query),
            _ => Err(
                "a placeholder is swapped in \"header\", \"header:NAME\", \"path\" or \"query\"",
            ),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AnyHeader => f.write_str("header"),
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Path => f.write_str("path"),
            Self::Query => f.write_str("query"),
        }
    }
}
