//! Where a secret may go. Nothing here holds its value.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;
use netpolicy::{Pattern, RequestPattern, Target};

use crate::Limits;

/// A shorter placeholder could turn up in a request by chance.
const SHORTEST_PLACEHOLDER: usize = 8;

/// The name of an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

#[derive(Clone, Debug)]
pub struct SecretSpec {
    pub name: Name,
    pub hosts: Vec<Pattern>,
    /// Those of its hosts that may get it over plain HTTP.
    pub plaintext: Vec<Pattern>,
    /// `None` approves any request.
    pub requests: Option<Vec<RequestPattern>>,
    /// `None` for the usual ones.
    pub places: Option<Vec<Place>>,
    pub placeholder: Placeholder,
    /// Whether a request to its hosts may carry no other credential.
    pub exclusive: bool,
    /// They count from the start of the run.
    pub limits: Limits,
}

/// What the sandbox gets in the value's place.
#[derive(Clone, Debug)]
pub enum Placeholder {
    /// `sandbox:resolve:env:NAME`
    Named,
    /// Made up to have the value's shape.
    Lookalike,
    Given(String),
}

/// A part of a request in which a placeholder is swapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    AnyHeader,
    Header(HeaderName),
    Path,
    Query,
    Body,
    WebSocket,
    /// The value is never sent. It signs again what its placeholder has signed.
    SigV4,
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it is words in upper case. Otherwise it may be a key that was typed in a name's place.
    pub fn is_conventional(&self) -> bool {
        !self.0.contains(char::is_lowercase) && !self.looks_like_a_key()
    }

    pub fn looks_like_a_key(&self) -> bool {
        self.0
            .split('_')
            .any(|word| word.len() >= 16 && word.contains(|own: char| own.is_ascii_digit()))
    }

    pub fn placeholder(&self) -> String {
        format!("sandbox:resolve:env:{self}")
    }
}

impl SecretSpec {
    /// A secret with no hosts yet, for any request.
    pub fn new(name: Name) -> Self {
        Self {
            name,
            hosts: Vec::new(),
            plaintext: Vec::new(),
            requests: None,
            places: None,
            placeholder: Placeholder::Named,
            exclusive: false,
            limits: Limits::default(),
        }
    }

    pub fn is_for(&self, target: &Target) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(target))
    }

    pub fn places(&self) -> &[Place] {
        self.places.as_deref().unwrap_or(Place::usual(&self.name))
    }

    pub(crate) fn may_stand_in(&self, place: &Place) -> bool {
        place.is_within(self.places())
    }
}

impl Place {
    /// AWS never needs a secret key itself, and S3 would store one that came in a header or a path.
    pub fn usual(name: &Name) -> &'static [Self] {
        static HEAD: [Place; 3] = [Place::AnyHeader, Place::Path, Place::Query];
        static SIGNATURE: [Place; 1] = [Place::SigV4];
        if name.0.ends_with("SECRET_ACCESS_KEY") { &SIGNATURE } else { &HEAD }
    }

    /// A key that may be sent to authenticate may also sign.
    pub fn is_within(&self, places: &[Self]) -> bool {
        places.contains(self)
            || match self {
                Self::Header(_) => places.contains(&Self::AnyHeader),
                Self::SigV4 => Self::Header(http::header::AUTHORIZATION).is_within(places),
                _ => false,
            }
    }
}

impl FromStr for Placeholder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // It takes a value's place in responses of every syntax, and in a .env file.
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:+/=".contains(&byte);
        (text.len() >= SHORTEST_PLACEHOLDER && text.bytes().all(plain))
            .then(|| Self::Given(text.to_owned()))
            .ok_or("a placeholder has 8 or more letters, digits and -_.:+/=, or is true for a made-up one")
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
            ("body", _) => Ok(Self::Body),
            ("websocket", _) => Ok(Self::WebSocket),
            ("sigv4", _) => Ok(Self::SigV4),
            _ => Err("the places are header, header:NAME, path, query, body, websocket and sigv4"),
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
            Self::Body => f.write_str("body"),
            Self::WebSocket => f.write_str("websocket"),
            Self::SigV4 => f.write_str("sigv4"),
        }
    }
}
