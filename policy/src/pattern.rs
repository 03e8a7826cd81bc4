//! Patterns over absolute paths, matched one name at a time.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Component, Path};

use anyhow::{Result, ensure};
use globset::{GlobBuilder, GlobMatcher};

use crate::project::Project;

#[derive(Clone)]
pub struct PathPattern(pub Vec<Part>);

#[derive(Clone)]
pub enum Part {
    Name(OsString),
    Glob(GlobMatcher),
    /// `*`
    Any,
    /// `**`
    AnyDepth,
    /// `.env`, `.env.local` and `.env.*.local`. Compiling that glob would slow down every start.
    EnvFile,
}

impl PathPattern {
    /// A glob as the user wrote it. `base` is taken as it is, whatever characters it has.
    pub fn parse(project: &Project, base: &Path, text: &str) -> Result<Self> {
        let (base, rest) = Path::new(text)
            .strip_prefix("~")
            .map_or((base, Path::new(text)), |rest| (&project.home.real, rest));
        let mut parts = Self::literal(base).0;
        for component in rest.components() {
            let name = component.as_os_str().to_string_lossy();
            match component {
                Component::RootDir => parts.clear(),
                Component::ParentDir => {
                    ensure!(
                        matches!(parts.pop(), Some(Part::Name(_)) | None),
                        ".. cannot follow a wildcard"
                    );
                }
                Component::Normal(_) if name == "**" => parts.push(Part::AnyDepth),
                Component::Normal(_) if name.contains(['*', '?', '[', '{', '\\']) => {
                    // Within a name, ** is the same as *.
                    let glob = GlobBuilder::new(&name.replace("**", "*")).build()?;
                    parts.push(Part::Glob(glob.compile_matcher()));
                }
                Component::Normal(name) => parts.push(Part::Name(name.into())),
                _ => {}
            }
        }
        // A directory is hidden with all that is in it.
        while parts.pop_if(|part| matches!(part, Part::AnyDepth)).is_some() {}
        Ok(Self(parts))
    }

    pub fn literal(path: &Path) -> Self {
        Self(path.iter().skip(1).map(|name| Part::Name(name.into())).collect())
    }

    pub fn then(mut self, part: Part) -> Self {
        self.0.push(part);
        self
    }

    /// Whether it matches `path` or a directory above it.
    pub fn takes_in(&self, path: &Path) -> bool {
        path.ancestors().any(|place| self.matches(place))
    }

    pub fn matches(&self, path: &Path) -> bool {
        matches(&self.0, &path.iter().skip(1).collect::<Vec<_>>())
    }

    /// Patterns that together take in what this one does at and under `top`.
    pub fn under(&self, top: &Path) -> Vec<Self> {
        let mut rests = rests(&self.0, &top.iter().skip(1).collect::<Vec<_>>());
        rests.sort_by_key(|rest| rest.len());
        rests.dedup_by_key(|rest| rest.len());
        rests.into_iter().map(|rest| Self([&Self::literal(top).0, rest].concat())).collect()
    }
}

/// What can be left of `parts` once they have matched `names`.
fn rests<'a>(parts: &'a [Part], names: &[&OsStr]) -> Vec<&'a [Part]> {
    match (parts, names) {
        ([], _) | (_, []) => vec![parts],
        ([Part::AnyDepth, rest @ ..], [_, deeper @ ..]) => {
            [rests(rest, names), rests(parts, deeper)].concat()
        }
        ([part, rest @ ..], [name, deeper @ ..]) if part.matches(name) => rests(rest, deeper),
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
    pub fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::Glob(glob) => glob.is_match(name),
            Self::Any | Self::AnyDepth => true,
            Self::EnvFile => name.as_encoded_bytes().strip_prefix(b".env").is_some_and(|rest| {
                rest.is_empty() || rest.starts_with(b".") && rest.ends_with(b".local")
            }),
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
            Part::EnvFile => write!(f, "/{{.env,.env.local,.env.*.local}}"),
        })
    }
}
