//! Decides whether an agent may read a path.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::hidden::HiddenColumns;
use super::limits::Limits;
use super::names::{BadSegment, check_segments, parse_partition};
use super::pattern::{PathPattern, first_match};
use super::root::{CsvHints, Location, Root};
use crate::fault::Fault;

/// The same as S3's limit on a key.
const MAX_PATH_BYTES: usize = 1024;

/// A parsed rules file.
#[derive(Debug, Default)]
pub struct Rules {
    /// All roots by name, including those that are not enabled.
    pub roots: BTreeMap<String, Root>,
    pub deny: Vec<PathPattern>,
    /// The built-in deny patterns that `undeny` has not lifted.
    pub default_deny: Vec<PathPattern>,
    pub hidden_columns: HiddenColumns,
    pub limits: Limits,
    /// Key files, sandbox's state and a run's secrets. These are refused even inside a root.
    pub(super) private_paths: Vec<PathBuf>,
}

/// A path that the rules allow. Only [`Rules::admit`] makes one, and a store reads nothing else, so
/// the compiler sees to it that every read has been checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AllowedPath {
    root: String,
    relative: String,
}

/// Why an agent may not read a path.
#[derive(Debug, thiserror::Error)]
pub enum PathRefusal {
    #[error("a path has at most {MAX_PATH_BYTES} bytes")]
    TooLong,
    #[error("{path} is in no root, as none is open")]
    NoRootEnabled { path: String },
    #[error("{path} is in no root: a path starts with {}", .roots.join(" or "))]
    UnknownRoot { path: String, roots: Vec<String> },
    #[error("{path} has {cause}, which no path may")]
    BadSegment { path: String, cause: BadSegment },
    #[error("{path} matches the deny pattern \"{pattern}\"")]
    Denied { path: String, pattern: String },
    #[error("{path} matches the default deny pattern \"{pattern}\"")]
    DeniedByDefault { path: String, pattern: String },
    #[error("{path} holds a value of one of hide_columns")]
    HiddenPartition { path: String },
    #[error("{path} holds a key, or is part of sandbox's state")]
    Private { path: String },
}

impl Rules {
    /// Decides on `ROOT/PATH`. No store is asked, so a refusal does not reveal what exists.
    pub fn admit(&self, path: &str) -> Result<AllowedPath, PathRefusal> {
        if path.len() > MAX_PATH_BYTES {
            return Err(PathRefusal::TooLong);
        }
        let trimmed = path.strip_suffix('/').unwrap_or(path);
        let (root_name, relative) = trimmed.split_once('/').unwrap_or((trimmed, ""));
        let Some(root) = self.roots.get(root_name).filter(|root| root.enabled) else {
            return Err(self.no_such_root(path.into()));
        };
        if let Err(cause) = check_segments(trimmed) {
            return Err(PathRefusal::BadSegment { path: path.into(), cause });
        }
        if let Some(PathPattern { text, .. }) = first_match(&self.deny, root_name, relative) {
            return Err(PathRefusal::Denied { path: path.into(), pattern: text.clone() });
        }
        if let Some(PathPattern { text, .. }) = first_match(&self.default_deny, root_name, relative)
        {
            return Err(PathRefusal::DeniedByDefault { path: path.into(), pattern: text.clone() });
        }
        // The name of a folder such as `ssn=123` is itself a value of that column.
        let mut partitions = relative.split('/').filter_map(parse_partition);
        if partitions.any(|(column, _)| self.hidden_columns.hides(&[column])) {
            return Err(PathRefusal::HiddenPartition { path: path.into() });
        }
        if let Location::Local(folder) = &root.location {
            let on_disk = folder.join(relative);
            if self.private_paths.iter().any(|private| on_disk.starts_with(private)) {
                return Err(PathRefusal::Private { path: path.into() });
            }
        }
        Ok(AllowedPath { root: root_name.into(), relative: relative.into() })
    }

    pub fn enabled_roots(&self) -> impl Iterator<Item = (&str, &Root)> {
        self.roots.iter().filter(|(_, root)| root.enabled).map(|(name, root)| (&**name, root))
    }

    pub fn root_of(&self, path: &AllowedPath) -> &Root {
        &self.roots[&path.root]
    }

    /// What the rules say about how to read this CSV file.
    pub fn csv_hints(&self, file: &AllowedPath) -> CsvHints {
        let root = self.root_of(file);
        CsvHints {
            delimiter: root.delimiter,
            decimal: root.decimal,
            has_header: first_match(&root.has_header, &file.root, &file.relative).is_some(),
        }
    }

    fn no_such_root(&self, path: String) -> PathRefusal {
        let roots = Vec::from_iter(self.enabled_roots().map(|(name, _)| name.to_owned()));
        if roots.is_empty() {
            PathRefusal::NoRootEnabled { path }
        } else {
            PathRefusal::UnknownRoot { path, roots }
        }
    }
}

impl AllowedPath {
    /// The name of the path's root.
    pub fn root(&self) -> &str {
        &self.root
    }

    /// The path within its root. It is empty for the root itself.
    pub fn relative(&self) -> &str {
        &self.relative
    }

    pub fn is_root(&self) -> bool {
        self.relative.is_empty()
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &str {
        self.relative.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for AllowedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            f.write_str(&self.root)
        } else {
            write!(f, "{}/{}", self.root, self.relative)
        }
    }
}

impl From<PathRefusal> for Fault {
    fn from(refusal: PathRefusal) -> Self {
        Self::blocked(refusal)
    }
}
