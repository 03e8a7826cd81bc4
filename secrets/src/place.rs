//! The parts of a request in which a placeholder may be swapped: the items of a secret's `in` list.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

use crate::Name;

/// A part of a request in which a placeholder is swapped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Every header, including the inside of Basic credentials.
    AnyHeader,
    /// Only the header with this name.
    Header(HeaderName),
    /// The URL's path.
    Path,
    /// The URL's query.
    Query,
    /// A JSON, form, XML or text body.
    Body,
    /// The client's WebSocket text messages.
    WebSocket,
    /// An AWS signature. The value is never sent: a request that was signed with the placeholder is
    /// signed again with the value.
    SigV4,
}

/// Why a text is not a [`Place`].
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PlaceError {
    #[error("not a header's name")]
    BadHeaderName,
    #[error("the places are header, header:NAME, path, query, body, websocket and sigv4")]
    Unknown,
}

impl Place {
    /// The places of a secret that has no `in` list: the headers, the path and the query.
    ///
    /// An AWS secret key may only sign. AWS never needs the key itself, and S3 would store a key
    /// that came in a header or a path.
    pub fn defaults_for(name: &Name) -> &'static [Self] {
        static HEAD: [Place; 3] = [Place::AnyHeader, Place::Path, Place::Query];
        static SIGNATURE: [Place; 1] = [Place::SigV4];
        if name.as_str().ends_with("SECRET_ACCESS_KEY") { &SIGNATURE } else { &HEAD }
    }

    /// True if `places` allows this place. `header` allows every named header, and a key that may
    /// be sent in `Authorization` may also sign.
    pub fn is_within(&self, places: &[Self]) -> bool {
        places.contains(self)
            || match self {
                Self::Header(_) => places.contains(&Self::AnyHeader),
                Self::SigV4 => Self::Header(http::header::AUTHORIZATION).is_within(places),
                _ => false,
            }
    }
}

impl FromStr for Place {
    type Err = PlaceError;

    fn from_str(text: &str) -> Result<Self, PlaceError> {
        if let Some(name) = text.strip_prefix("header:") {
            return name.trim().parse().map(Self::Header).or(Err(PlaceError::BadHeaderName));
        }
        match text {
            "header" => Ok(Self::AnyHeader),
            "path" => Ok(Self::Path),
            "query" => Ok(Self::Query),
            "body" => Ok(Self::Body),
            "websocket" => Ok(Self::WebSocket),
            "sigv4" => Ok(Self::SigV4),
            _ => Err(PlaceError::Unknown),
        }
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
