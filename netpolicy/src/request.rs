//! Patterns over HTTP methods and paths.
//!
//! The proxy forwards a path unchanged, and servers disagree on what a path means: whether `%2F`
//! or `\` separates segments, for instance. So a path is read in every way that a server might read
//! it. An allow rule must match all of those readings, and a deny rule needs to match only one.

use std::str::FromStr;

use percent_encoding::percent_decode;

use crate::syntax_error::SyntaxError;

/// The part of an HTTP request that rules look at.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The method, as it was sent.
    pub method: &'a str,
    /// The path as it was sent, without the query.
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
                return Err(SyntaxError::InvalidMethod);
            }
        };
        if !path.starts_with('/') || path.contains(char::is_whitespace) {
            return Err(SyntaxError::InvalidPath);
        }
        if path.contains(['?', '#']) {
            return Err(SyntaxError::QueryInPath);
        }
        if path.split('/').any(|segment| segment.contains("**") && segment != "**") {
            return Err(SyntaxError::MisplacedDoubleStar);
        }
        if is_evasive(path) {
            return Err(SyntaxError::EvasivePath);
        }
        Ok(Self { method, path: path.to_owned() })
    }

    /// True if the request matches however a server reads its path. Allow rules use this test.
    pub fn surely_matches(&self, request: Request<'_>) -> bool {
        self.method.as_ref().is_none_or(|method| method == request.method)
            && request.path.starts_with('/')
            && !is_evasive(request.path)
            && readings(&self.path, request.path)
                .all(|reading| matches(&self.path, request.path, reading))
    }

    /// True if some server could read the request as one that matches. Deny rules use this test.
    pub fn possibly_matches(&self, request: Request<'_>) -> bool {
        let (pattern, path) = (self.path.to_ascii_lowercase(), request.path);
        self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(request.method))
            && (is_evasive(path)
                || readings(&pattern, path).any(|reading| {
                    matches(&pattern, path, reading | FOLD_CASE)
                        || matches(&pattern, path, reading | FOLD_CASE | MERGE_SLASHES)
                }))
    }

    /// True if this pattern matches every request that `other` matches. Only equal paths and `/**`
    /// subtrees are compared, so the answer may be a false no, but never a false yes.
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
            _ => Err(SyntaxError::NotARequestPattern),
        }
    }
}

impl std::fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.method.as_deref().unwrap_or("*"), self.path)
    }
}

/// One server's way to read a path: a set of the flags below.
type Reading = u8;
const DECODE_BEFORE_SPLIT: Reading = 1;
const DECODE_TWICE: Reading = 2;
const BACKSLASH_SPLITS: Reading = 4;
/// Ignores the rest of a segment from a `;` on.
const DROP_PARAMETERS: Reading = 8;
const MERGE_SLASHES: Reading = 16;
const FOLD_CASE: Reading = 32;

/// Every reading that could make a difference to this pattern and path, without `FOLD_CASE`.
fn readings(pattern: &str, path: &str) -> impl Iterator<Item = Reading> + use<> {
    let is_plain = |text: &str| !text.contains(['%', '\\', ';']) && !text.contains("//");
    // The numbers below `FOLD_CASE` are all the combinations of the flags before it.
    0..if is_plain(pattern) && is_plain(path) { 1 } else { FOLD_CASE }
}

/// True if some server could find a `.` or `..` segment or a control byte in the path. The first
/// can climb out of an allowed prefix, and the second can cut the path short.
pub(crate) fn is_evasive(path: &str) -> bool {
    let lax = DECODE_BEFORE_SPLIT | DECODE_TWICE | BACKSLASH_SPLITS | DROP_PARAMETERS;
    segments(path, lax).iter().any(|segment| {
        matches!(segment.trim_ascii(), b"." | b"..") || segment.iter().any(u8::is_ascii_control)
    })
}

/// Splits and decodes a path as a server with this reading would.
fn segments(path: &str, reading: Reading) -> Vec<Vec<u8>> {
    let has = |quirk| reading & quirk != 0;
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
            && glob_matches(glob, segment, |&byte| byte == 0, |a, b| a == b)
    };
    // Each `*` becomes a NUL, which no valid pattern decodes to. So `%2A` stays a literal star.
    let (pattern, path) = (segments(&pattern.replace('*', "\0"), reading), segments(path, reading));
    glob_matches(&pattern, &path, |glob| glob == b"\0\0", segment_matches)
}

/// Matches a sequence in which stars stand for any run of items. Only the last star is ever
/// retried, so a hostile path costs at most its length times the pattern's.
fn glob_matches<T>(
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
            (_, Some((after_star, star_end))) => {
                (at, item) = (after_star, star_end + 1);
                retry = Some((at, item));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(is_star)
}
