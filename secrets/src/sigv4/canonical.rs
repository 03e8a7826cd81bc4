//! Spells a request in the canonical form that is signed, and has the hash functions for signing
//! it.

use http::request::Parts;
use percent_encoding::{percent_decode_str, percent_encode};
use ring::digest::{SHA256, digest};
use ring::hmac::{self, Key};

use crate::syntax::COMPONENT;

pub(super) const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// One way to spell a path and a query for signing. Services and their clients differ in this.
#[derive(Clone, Copy)]
pub(super) struct Style {
    pub path: PathStyle,
    /// If true, each name and value is decoded and encoded again. If false, it stays as it was
    /// sent.
    pub recodes_query: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PathStyle {
    AsSent,
    /// Each segment is decoded and encoded again.
    Recoded,
    /// Each segment is encoded a second time, so `%20` becomes `%2520`.
    EncodedTwice,
    /// Like `EncodedTwice`, after empty, `.` and `..` segments are resolved.
    NormalisedAndEncodedTwice,
}

impl Style {
    pub fn canonical_path(self, path: &str) -> String {
        let segments = match self.path {
            PathStyle::NormalisedAndEncodedTwice => normalised_segments(path),
            _ => path.split('/').collect(),
        };
        let spell = |segment: &str| match self.path {
            PathStyle::AsSent => segment.to_owned(),
            PathStyle::Recoded => recode(segment),
            PathStyle::EncodedTwice | PathStyle::NormalisedAndEncodedTwice => {
                percent_encode(segment.as_bytes(), COMPONENT).to_string()
            }
        };
        segments.into_iter().map(spell).collect::<Vec<_>>().join("/")
    }

    pub fn canonical_query(self, head: &Parts) -> String {
        let spell = |text: &str| {
            if self.recodes_query { recode(&text.replace('+', " ")) } else { text.into() }
        };
        let signed = parameters(head).filter(|(name, _)| *name != "X-Amz-Signature");
        let mut pairs: Vec<_> = signed.map(|(name, value)| [spell(name), spell(value)]).collect();
        pairs.sort();
        pairs.iter().map(|pair| pair.join("=")).collect::<Vec<_>>().join("&")
    }
}

/// Returns the line `name:value`, with repeated headers joined and white space collapsed.
pub(super) fn canonical_header(head: &Parts, authority: &str, name: &str) -> String {
    if name == "host" {
        return format!("host:{authority}\n");
    }
    let values = head.headers.get_all(name).iter().map(|value| {
        String::from_utf8_lossy(value.as_bytes()).split_whitespace().collect::<Vec<_>>().join(" ")
    });
    format!("{name}:{}\n", values.collect::<Vec<_>>().join(","))
}

pub(super) fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

pub(super) fn hmac_hex(key: &Key, text: &str) -> String {
    hex::encode(hmac::sign(key, text.as_bytes()))
}

/// The query's names and values, still percent-encoded.
pub(super) fn parameters(head: &Parts) -> impl Iterator<Item = (&str, &str)> {
    let pairs = head.uri.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

/// The first segment is empty, for the leading slash. So is the last, if the path ends in a slash.
fn normalised_segments(path: &str) -> Vec<&str> {
    let mut segments = vec![""];
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => segments.truncate((segments.len() - 1).max(1)),
            _ => segments.push(segment),
        }
    }
    if segments.len() == 1 || path.ends_with('/') {
        segments.push("");
    }
    segments
}

fn recode(text: &str) -> String {
    percent_encode(&percent_decode_str(text).collect::<Vec<_>>(), COMPONENT).to_string()
}
