//! The glob patterns of `deny` and `has_header`.

use glob::{MatchOptions, Pattern};

use super::names::fold_case;

/// Files and folders that usually hold keys. They are denied in every root, unless `undeny` lifts
/// one.
pub const DEFAULT_DENY: [&str; 29] = [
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

/// A pattern for paths within a root. It ignores case, and matches all that lies below a matching
/// folder. Without a slash, it matches at any depth.
#[derive(Debug)]
pub struct PathPattern {
    /// The pattern as the user has written it.
    pub text: String,
    glob: Pattern,
}

/// Why a pattern is refused. Most of these would be valid globs that silently match nothing.
#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("a pattern is a path within a root, as in \"**/private*\"")]
    NotWithinRoot,
    #[error("a pattern has no braces: write one pattern for each")]
    Braces,
    #[error("a pattern has no backslash: write / between folders")]
    Backslash,
    #[error("this could match nothing: a part of it is empty, . or ..")]
    BadSegment,
    #[error("this is no pattern: {}", .cause.msg)]
    InvalidGlob { cause: glob::PatternError },
}

impl PathPattern {
    pub fn new(text: &str) -> Result<Self, PatternError> {
        if text.contains("://") || text.starts_with(['~', '!']) {
            return Err(PatternError::NotWithinRoot);
        }
        if text.contains(['{', '}']) {
            return Err(PatternError::Braces);
        }
        if text.contains('\\') {
            return Err(PatternError::Backslash);
        }
        let folded = fold_case(text.trim().trim_end_matches('/'));
        let anchored = match folded.strip_prefix("./").or(folded.strip_prefix('/')) {
            Some(from_root) => from_root.into(),
            None if folded.contains('/') => folded,
            None => format!("**/{folded}"),
        };
        if anchored.split('/').any(|segment| ["", ".", ".."].contains(&segment)) {
            return Err(PatternError::BadSegment);
        }
        // `hr/**` matches the folder `hr` too, so that a listing does not show it.
        let glob = Pattern::new(anchored.strip_suffix("/**").unwrap_or(&anchored));
        let glob = glob.map_err(|cause| PatternError::InvalidGlob { cause })?;
        Ok(Self { text: text.into(), glob })
    }

    /// Takes a root's name and a path within that root, both case-folded.
    fn matches(&self, root: &str, path: &str) -> bool {
        if !path.is_empty() && matches_path_or_parent(&self.glob, path) {
            return true;
        }
        // A user may write `data/hr/*` for the folder `hr` of the root `data`.
        let starts_with_root = self.glob.as_str().split('/').next() == Some(root);
        starts_with_root && matches_path_or_parent(&self.glob, &format!("{root}/{path}"))
    }
}

/// The first of `patterns` that matches `path`, which is relative to the root named `root`.
pub fn first_match<'a>(
    patterns: &'a [PathPattern],
    root: &str,
    path: &str,
) -> Option<&'a PathPattern> {
    let (root, path) = (fold_case(root), fold_case(path));
    patterns.iter().find(|pattern| pattern.matches(&root, &path))
}

/// Whether a glob matches `path` or any folder above it. A `*` does not match a slash.
pub fn matches_path_or_parent(glob: &Pattern, path: &str) -> bool {
    let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
    let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
    ends.any(|end| glob.matches_with(&path[..end], options))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn denies(pattern: &str, path: &str) -> bool {
        first_match(&[PathPattern::new(pattern).unwrap()], "data", path).is_some()
    }

    #[test]
    fn a_pattern_matches_what_lies_below_it_in_any_spelling() {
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
    fn every_default_is_a_valid_pattern() {
        for text in DEFAULT_DENY {
            assert!(PathPattern::new(text).is_ok(), "{text}");
        }
    }

    #[test]
    fn a_pattern_matches_nothing_else() {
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
            assert!(PathPattern::new(text).is_err(), "{text}");
        }
    }
}
