//! Patterns over HTTP methods and paths.
//!
//! A path is forwarded as it came, and servers disagree on what it means. So a path is read in
//! every way that a server might: an allow rule must match all readings, a deny rule any.

use std::str::FromStr;

use percent_encoding::percent_decode;

use crate::{SyntaxError, invalid};

/// The part of an HTTP request that rules look at.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub method: &'a str,
    /// As sent, without the query.
    pub path: &'a str,
}

/// `METHOD /path`, where `*` stays within one segment and `**` spans any number.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestPattern {
    /// `None` for `*`.
    method: Option<String>,
    path: String,
}

impl RequestPattern {
    pub(crate) fn new(method: &str, path: &str) -> Result<Self, SyntaxError> {
        let method = match method {
            "*" => None,
            _ if method.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-') => {
                Some(method.to_ascii_uppercase())
            }
            _ => {
                return invalid("a request rule starts with one method, such as GET, or * for any");
            }
        };
        if !path.starts_with('/') || path.contains(char::is_whitespace) {
            return invalid("expected a method and a path with no spaces, as in GET /v1/items/*");
        }
        if path.contains(['?', '#']) {
            return invalid("a rule matches the path only: remove the part from ? or #");
        }
        if path.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return invalid("** stands alone between slashes, as in /repos/acme/**");
        }
        if is_evasive(path) {
            return invalid("a rule's path has no . or .. segment and no control character");
        }
        Ok(Self { method, path: path.to_owned() })
    }

    /// Whether the request is within the pattern however a server reads it.
    pub fn surely_matches(&self, request: Request<'_>) -> bool {
        self.method.as_ref().is_none_or(|method| method == request.method)
            && request.path.starts_with('/')
            && !is_evasive(request.path)
            && readings(&self.path, request.path)
                .all(|reading| matches(&self.path, request.path, reading))
    }

    /// Whether some server could take the request to be within the pattern.
    pub fn possibly_matches(&self, request: Request<'_>) -> bool {
        let (pattern, path) = (self.path.to_ascii_lowercase(), request.path);
        self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(request.method))
            && (is_evasive(path)
                || readings(&pattern, path).any(|reading| {
                    matches(&pattern, path, reading | FOLD_CASE)
                        || matches(&pattern, path, reading | FOLD_CASE | MERGE_SLASHES)
                }))
    }

    /// Whether every request that `other` matches, this plainly matches too.
    pub fn covers(&self, other: &Self) -> bool {
        let subtree = self.path.strip_suffix("**").filter(|front| !front.contains('*'));
        (self.method.is_none() || self.method == other.method)
            && (self.path == other.path
                || subtree.is_some_and(|front| format!("{}/", other.path).starts_with(front)))
    }
}

impl FromStr for RequestPattern {
    type Err = SyntaxError;

    fn from_str(text: &str) -> Result<Self, SyntaxError> {
        match text.trim().split_once(' ') {
            Some((method, path)) if path.trim_start().starts_with('/') => {
                Self::new(method, path.trim_start())
            }
            _ => invalid("expected a method and a path with no host, as in POST /v1/orders"),
        }
    }
}

impl std::fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.method.as_deref().unwrap_or("*"), self.path)
    }
}

/// One server's way with a path: a set of the habits below.
type Reading = u8;
const DECODE_BEFORE_SPLIT: Reading = 1;
const DECODE_TWICE: Reading = 2;
const BACKSLASH_SPLITS: Reading = 4;
const DROP_PARAMETERS: Reading = 8;
const MERGE_SLASHES: Reading = 16;
const FOLD_CASE: Reading = 32;

/// Every combination of the habits that could make a difference to this pattern and path.
fn readings(pattern: &str, path: &str) -> impl Iterator<Item = Reading> + use<> {
    let plain = |text: &str| !text.contains(['%', '\\', ';']) && !text.contains("//");
    0..if plain(pattern) && plain(path) { 1 } else { FOLD_CASE }
}

/// Whether a server could climb out of the path's front, or cut it short.
pub(crate) fn is_evasive(path: &str) -> bool {
    let lax = DECODE_BEFORE_SPLIT | DECODE_TWICE | BACKSLASH_SPLITS | DROP_PARAMETERS;
    segments(path, lax).iter().any(|segment| {
        matches!(segment.trim_ascii(), b"." | b"..") || segment.iter().any(u8::is_ascii_control)
    })
}

fn segments(path: &str, reading: Reading) -> Vec<Vec<u8>> {
    let has = |habit| reading & habit != 0;
    let decode = |bytes: &[u8]| -> Vec<u8> { percent_decode(bytes).collect() };
    let mut text = path.as_bytes().to_vec();
    if has(DECODE_TWICE) {
        text = decode(&text);
    }
    if has(DECODE_BEFORE_SPLIT) {
        text = decode(&text);
    }
    text.split(|&byte| byte == b'/' || (byte == b'\\' && has(BACKSLASH_SPLITS)))
        .map(|segment| {
            let end = segment.iter().position(|&byte| byte == b';' && has(DROP_PARAMETERS));
            let segment = &segment[..end.unwrap_or(segment.len())];
            let segment = if has(DECODE_BEFORE_SPLIT) { segment.to_vec() } else { decode(segment) };
            if has(FOLD_CASE) { segment.to_ascii_lowercase() } else { segment }
        })
        .filter(|segment| !(segment.is_empty() && has(MERGE_SLASHES)))
        .collect()
}

fn matches(pattern: &str, path: &str, reading: Reading) -> bool {
    let segment_matches = |glob: &Vec<u8>, segment: &Vec<u8>| {
        segment.is_empty() == glob.is_empty()
            && wildcard(glob, segment, |&byte| byte == 0, |a, b| a == b)
    };
    // A wildcard becomes a byte that no pattern decodes to, so that %2A is only a star.
    let (pattern, path) = (segments(&pattern.replace('*', "\0"), reading), segments(path, reading));
    wildcard(&pattern, &path, |glob| glob == b"\0\0", segment_matches)
}

/// Matches a sequence in which stars stand for any run of items. Only the last star is ever
/// retried, so a hostile path costs at most its length times the pattern's.
fn wildcard<T>(
    pattern: &[T],
    items: &[T],
    is_star: impl Fn(&T) -> bool,
    fits: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut at, mut item) = (0, 0);
    let mut retry = None;
    while item < items.len() {
        match (pattern.get(at), retry) {
            (Some(part), _) if is_star(part) => {
                at += 1;
                retry = Some((at, item));
            }
            (Some(part), _) if fits(part, &items[item]) => (at, item) = (at + 1, item + 1),
            (_, Some((after_star, swallowed))) => {
                (at, item) = (after_star, swallowed + 1);
                retry = Some((at, item));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(is_star)
}
