//! Deny patterns.

use std::fmt;

use glob::{MatchOptions, Pattern};
use unicode_normalization::UnicodeNormalization;

pub const DEFAULTS: [&str; 29] = [
    ".env",
    ".env.*",
    "*.env",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "*.jks",
    "*.kdbx",
    "*.tfstate*",
    "id_rsa*",
    "id_dsa*",
    "id_ecdsa*",
    "id_ed25519*",
    ".aws",
    ".azure",
    ".docker",
    ".git",
    ".gnupg",
    ".kube",
    ".ssh",
    ".netrc",
    ".npmrc",
    ".pgpass",
    "*credentials*",
    "*accesskeys*.csv",
    "rootkey*.csv",
    "*service*account*.json",
    "client_secret*.json",
];

#[derive(Debug)]
pub struct Deny {
    pub text: String,
    pub is_default: bool,
    pattern: Pattern,
}

impl Deny {
    pub fn new(text: &str, is_default: bool) -> Result<Self, String> {
        if text.contains("://") || text.starts_with(['~', '!']) {
            return Err("a pattern is a path within a root, as in \"**/private*\"".into());
        } else if text.contains(['{', '}']) {
            return Err("a pattern has no braces: write one pattern for each".into());
        } else if text.contains('\\') {
            return Err("a pattern has no backslash: write / between folders".into());
        }
        let folded = fold(text.trim().trim_end_matches('/'));
        let from_top = folded.strip_prefix("./").or(folded.strip_prefix('/'));
        let whole = match from_top {
            None if !folded.contains('/') => format!("**/{folded}"),
            _ => from_top.unwrap_or(&folded).into(),
        };
        if whole.split('/').any(|part| ["", ".", ".."].contains(&part)) {
            return Err("this could match nothing: a part of it is empty, . or ..".into());
        }
        // A folder whose every file is denied is not listed either.
        let pattern = Pattern::new(whole.strip_suffix("/**").unwrap_or(&whole));
        let pattern = pattern.map_err(|error| format!("this is no pattern: {}", error.msg))?;
        Ok(Self { text: text.into(), is_default, pattern })
    }

    fn matches(&self, path: &str) -> bool {
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        !path.is_empty() && { ends }.any(|end| self.pattern.matches_with(&path[..end], options))
    }
}

/// The first that matches a path or a folder above it. One that starts with a root's name is read
/// both ways.
pub(super) fn first<'a>(all: &'a [Deny], root: &str, path: &str) -> Option<&'a Deny> {
    let (root, path) = (fold(root), fold(path));
    all.iter().find(|rule| {
        rule.matches(&path)
            || rule.pattern.as_str().split('/').next() == Some(&root)
                && rule.matches(&format!("{root}/{path}"))
    })
}

/// The same for all spellings that a file system may take for one name.
pub(super) fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let lower = text.nfkc().flat_map(char::to_lowercase);
    lower.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
}

impl fmt::Display for Deny {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_default { "default deny" } else { "deny" };
        write!(out, "the {kind} pattern \"{}\"", self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denies(pattern: &str, path: &str) -> bool {
        first(&[Deny::new(pattern, false).unwrap()], "data", path).is_some()
    }

    #[test]
    fn a_pattern_takes_in_what_lies_below_it_in_any_spelling() {
        for (pattern, path) in [
            ("**/private*", "PRIVATE.csv"),
            ("**/private*", "a/b/Private-2/c.csv"),
            ("*.pem", "a/.b.PEM"),
            ("hr/", "a/hr/b.csv"),
            ("/hr", "hr/b.csv"),
            ("hr/**", "hr"),
            ("data/hr/*", "hr/b.csv"),
            ("gehälter*", "GEHA\u{308}LTER.csv"),
            ("geh?lter*", "gehälter.csv"),
            ("straße", "STRASSE/a.csv"),
            ("secret*", "\u{17f}ecret.csv"),
            ("**", "a"),
        ] {
            assert!(denies(pattern, path), "{pattern} {path}");
        }
    }

    #[test]
    fn a_pattern_takes_in_no_more() {
        for (pattern, path) in [
            ("**/private*", "not-private.csv"),
            ("/hr", "a/hr/b.csv"),
            ("other/hr/*", "hr/b.csv"),
            ("a/*.csv", "a/b/c.csv"),
            ("data*", "a.csv"),
        ] {
            assert!(!denies(pattern, path), "{pattern} {path}");
        }
    }

    #[test]
    fn a_pattern_that_would_silently_match_nothing_is_refused() {
        for text in ["", "/", "*.{a,b}", "a\\b", "s3://a/b", "!a", "~/a", "a//b", "../a", "a**"] {
            assert!(Deny::new(text, false).is_err(), "{text}");
        }
    }
}
