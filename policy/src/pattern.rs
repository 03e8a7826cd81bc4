//! Patterns over absolute paths, matched one name at a time.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Component, Path};

use globset::{GlobBuilder, GlobMatcher};

use crate::project::Project;

/// These limits keep an untrusted policy from costing much time or memory. Matching tries every way to
/// share a path among the `**`, and each name with a wildcard compiles to a regular expression.
const MAX_PATTERN_BYTES: usize = 1024;
const MAX_DOUBLE_STARS: usize = 8;
const MAX_BRACES: usize = 32;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

/// A pattern over absolute paths, with one [`Part`] for each name from `/` down.
#[derive(Clone)]
pub struct PathPattern(pub Vec<Part>);

/// What a pattern requires of one name in a path.
#[derive(Clone)]
pub enum Part {
    /// Exactly this name.
    Name(OsString),
    /// A name that matches a glob, such as `*.pem`.
    Glob(GlobMatcher),
    /// `*`: any one name.
    Any,
    /// `**`: any number of directories.
    AnyDepth,
}

/// Why a text is no pattern for `hide` or `unhide`.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PatternError {
    #[error(transparent)]
    Glob(#[from] globset::Error),
    #[error(".. cannot follow a wildcard")]
    ParentOfWildcard,
    #[error("in .gitignore this is a comment; for a name that starts with #, write \\#")]
    Comment,
    #[error("expected a pattern, such as *.pem")]
    Empty,
    #[error(
        "a pattern has at most {MAX_PATTERN_BYTES} bytes, {MAX_DOUBLE_STARS} of ** and {MAX_BRACES} of {{"
    )]
    TooComplex,
}

/// Checks a pattern against the limits, before it is parsed. Returns its cost, which is the number of
/// its names that have a wildcard, and at least 1.
pub(crate) fn cost(text: &str) -> Result<usize, PatternError> {
    if text.len() > MAX_PATTERN_BYTES
        || text.matches("**").count() > MAX_DOUBLE_STARS
        || text.matches('{').count() > MAX_BRACES
    {
        return Err(PatternError::TooComplex);
    }
    Ok(text.split('/').filter(|name| name.contains(WILDCARDS)).count().max(1))
}

impl PathPattern {
    /// Parses a glob as the user wrote it. A relative glob starts at `base`, in which no character
    /// is a wildcard.
    pub fn parse(project: &Project, base: &Path, text: &str) -> Result<Self, PatternError> {
        let (base, rest) = match Path::new(text).strip_prefix("~") {
            Ok(rest) => (project.home.real.as_path(), rest),
            Err(_) => (base, Path::new(text)),
        };
        let mut parts = Self::literal(base).0;
        for component in rest.components() {
            let name = component.as_os_str().to_string_lossy();
            match component {
                Component::RootDir => parts.clear(),
                Component::ParentDir => {
                    let (Some(Part::Name(_)) | None) = parts.pop() else {
                        return Err(PatternError::ParentOfWildcard);
                    };
                }
                Component::Normal(_) if name == "**" => parts.push(Part::AnyDepth),
                Component::Normal(_) if name.contains(WILDCARDS) => {
                    // Within a name, ** is the same as *.
                    let glob = GlobBuilder::new(&name.replace("**", "*")).build()?;
                    parts.push(Part::Glob(glob.compile_matcher()));
                }
                Component::Normal(name) => parts.push(Part::Name(name.into())),
                _ => {}
            }
        }
        // A final ** adds nothing, because a directory is hidden with all that is in it.
        while parts.pop_if(|part| matches!(part, Part::AnyDepth)).is_some() {}
        Ok(Self(parts))
    }

    /// The pattern that matches one absolute path only.
    pub fn literal(path: &Path) -> Self {
        Self(path.iter().skip(1).map(|name| Part::Name(name.into())).collect())
    }

    /// Appends a part.
    pub fn then(mut self, part: Part) -> Self {
        self.0.push(part);
        self
    }

    /// Whether the pattern matches `path` or a directory above it.
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.matches(ancestor))
    }

    /// Whether the pattern matches `path` itself.
    pub fn matches(&self, path: &Path) -> bool {
        matches(&self.0, &path.iter().skip(1).collect::<Vec<_>>())
    }

    /// Restricts the pattern to `top`: the results together cover what this pattern covers at and
    /// under `top`, and nothing else.
    pub(crate) fn restricted_to(&self, top: &Path) -> Vec<Self> {
        let mut tails = unmatched_tails(&self.0, &top.iter().skip(1).collect::<Vec<_>>());
        tails.sort_by_key(|tail| tail.len());
        tails.dedup_by_key(|tail| tail.len());
        tails.into_iter().map(|tail| Self([&Self::literal(top).0, tail].concat())).collect()
    }
}

/// What can be left of `parts` once their start has matched `names`. `**` gives several answers.
fn unmatched_tails<'a>(parts: &'a [Part], names: &[&OsStr]) -> Vec<&'a [Part]> {
    match (parts, names) {
        ([], _) | (_, []) => vec![parts],
        ([Part::AnyDepth, rest @ ..], [_, deeper @ ..]) => {
            [unmatched_tails(rest, names), unmatched_tails(parts, deeper)].concat()
        }
        ([part, rest @ ..], [name, deeper @ ..]) if part.matches(name) => {
            unmatched_tails(rest, deeper)
        }
        _ => Vec::new(),
    }
}

fn matches(parts: &[Part], names: &[&OsStr]) -> bool {
    match (parts, names) {
        ([], _) | (_, []) => parts.is_empty() && names.is_empty(),
        ([Part::AnyDepth, rest @ ..], _) => {
            (0..names.len()).any(|skipped| matches(rest, &names[skipped..]))
        }
        ([part, rest @ ..], [name, deeper @ ..]) => part.matches(name) && matches(rest, deeper),
    }
}

impl Part {
    /// Whether one name of a path fits this part.
    pub fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(expected) => expected == name,
            Self::Glob(glob) => glob.is_match(name),
            Self::Any | Self::AnyDepth => true,
        }
    }
}

impl fmt::Display for PathPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|part| match part {
            Part::Name(name) => write!(f, "/{}", name.display()),
            Part::Glob(glob) => write!(f, "/{}", glob.glob()),
            Part::Any => write!(f, "/*"),
            Part::AnyDepth => write!(f, "/**"),
        })
    }
}
