//! Reads and parses the rules file. An unknown key is an error, so no rule is silently ignored.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml_edit::{Document, Item};

use super::access::Rules;
use super::hidden::ColumnNameError;
use super::limits::{LimitError, Limits};
use super::pattern::{DEFAULT_DENY, PathPattern, PatternError};
use super::root::{Root, RootError};
use crate::environment::{self, DirectoryError};

const MAX_FILE_BYTES: u64 = 1 << 20;
const TOP_LEVEL_KEYS: [&str; 5] = ["roots", "deny", "undeny", "hide_columns", "limits"];
/// Stands for the known keys of a table whose keys are names that the user chooses.
const ANY_KEYS: &[&str] = &[];
const EXAMPLE: &str = "[roots]\nreference = \"s3://acme-data/reference\"\nscratch = \"data\"";

/// The text of a rules file. It is read only once, so the door and its workers have the same rules.
#[derive(Clone, Serialize, Deserialize)]
pub struct RulesFile {
    /// An absolute path without symbolic links.
    pub path: PathBuf,
    pub text: String,
    /// The paths that the door's run keeps secret. They are refused like the door's own key files.
    pub private_paths: Vec<PathBuf>,
}

/// Why a rules file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum RulesError {
    #[error("there is no {}, and so no door; a first one:\n\n{EXAMPLE}", .0.display())]
    Missing(PathBuf),
    #[error("{} is no regular file", .0.display())]
    NotAFile(PathBuf),
    #[error("cannot read {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is larger than 1 MB", .0.display())]
    TooLarge(PathBuf),
    #[error("{} is not UTF-8 text: save it as UTF-8", .0.display())]
    NotUtf8(PathBuf),
    #[error("{} names no root; add some, as in:\n\n{EXAMPLE}", .0.display())]
    NoRoots(PathBuf),
    /// The line is given by its number and is not quoted, as someone may have pasted a key there.
    #[error("{}{}: {cause}", .path.display(), line_suffix(*.line))]
    Mistake { path: PathBuf, line: Option<usize>, cause: Mistake },
    #[error(transparent)]
    Directory(#[from] DirectoryError),
}

/// What is wrong at one place in the rules file.
#[derive(Debug, thiserror::Error)]
pub enum Mistake {
    #[error("not valid TOML: {message}")]
    Syntax { message: String },
    #[error("expected a table")]
    NotATable,
    #[error("{key} is a list, as in [\"a\", \"b\"]")]
    NotAList { key: String },
    #[error("{key} belongs above the first table")]
    TopLevelKeyInTable { key: String },
    #[error("unknown key {key:?}: the keys here are {}", .known.join(", "))]
    UnknownKey { key: String, known: &'static [&'static str] },
    #[error("undeny takes default patterns: {}", DEFAULT_DENY.join(" "))]
    NotADefaultPattern,
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error(transparent)]
    ColumnName(#[from] ColumnNameError),
    #[error(transparent)]
    Limit(#[from] LimitError),
    #[error(transparent)]
    Root(#[from] RootError),
}

type Result<T, E = RulesError> = std::result::Result<T, E>;

impl RulesFile {
    pub fn read(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Err(RulesError::Missing(path.into()));
        }
        if !path.is_file() {
            return Err(RulesError::NotAFile(path.into()));
        }
        let unreadable = |cause| RulesError::Unreadable { path: path.into(), cause };
        let mut bytes = Vec::new();
        let file = File::open(path).map_err(unreadable)?;
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(RulesError::TooLarge(path.into()));
        }
        // UTF-16 can pass for UTF-8, but has NUL bytes.
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.ok_or_else(|| RulesError::NotUtf8(path.into()))?;
        Ok(Self {
            path: path.canonicalize().map_err(unreadable)?,
            text: text.trim_start_matches('\u{feff}').into(),
            private_paths: Vec::new(),
        })
    }

    pub fn parse(&self) -> Result<Rules> {
        let document = Document::parse(&self.text).map_err(|error| {
            self.error_at(error.span(), Mistake::Syntax { message: error.message().into() })
        })?;
        let private_paths = [environment::private_paths()?, self.private_paths.clone()].concat();
        let mut rules = Rules { private_paths, ..Rules::default() };
        let mut lifted_defaults = Vec::new();
        for (key, item) in self.entries(document.as_item(), &TOP_LEVEL_KEYS)? {
            match key {
                "deny" => rules.deny = self.parse_list(key, item, PathPattern::new)?,
                "undeny" => lifted_defaults = self.parse_list(key, item, default_pattern)?,
                "hide_columns" => {
                    self.parse_list(key, item, |name| rules.hidden_columns.add(name))?;
                }
                "limits" => rules.limits = self.parse_limits(item)?,
                _roots => {
                    for (name, item) in self.entries(item, ANY_KEYS)? {
                        rules.roots.insert(name.into(), self.parse_root(name, item)?);
                    }
                }
            }
        }
        if rules.roots.is_empty() {
            return Err(RulesError::NoRoots(self.path.clone()));
        }
        let defaults = DEFAULT_DENY.into_iter().filter(|text| !lifted_defaults.contains(text));
        rules.default_deny = defaults.flat_map(PathPattern::new).collect();
        Ok(rules)
    }

    fn parse_limits(&self, table: &Item) -> Result<Limits> {
        let mut limits = Limits::default();
        for (key, item) in self.entries(table, &Limits::KEYS)? {
            limits.set(key, item).map_err(|error| self.error_at(item.span(), error))?;
        }
        Ok(limits)
    }

    /// A root is a table, or a string that stands for a table with only a `path`.
    fn parse_root(&self, name: &str, item: &Item) -> Result<Root> {
        let error_at_root = |error: RootError| self.error_at(item.span(), error);
        Root::check_name(name).map_err(error_at_root)?;
        let entries = if item.is_table_like() {
            self.entries(item, &Root::KEYS)?
        } else {
            vec![("path", item)]
        };
        let path = entries.iter().find(|(key, _)| *key == "path");
        let (_, path) = path.ok_or_else(|| error_at_root(RootError::NoPath))?;
        let location = path.as_str().ok_or_else(|| error_at_root(RootError::PathNotAString))?;
        let root = Root::new(location, &self.path);
        let mut root = root.map_err(|error| self.error_at(path.span(), error))?;
        for (key, item) in entries {
            match key {
                "path" => {}
                "has_header" => root.has_header = self.parse_list(key, item, PathPattern::new)?,
                _ => root.set(key, item).map_err(|error| self.error_at(item.span(), error))?,
            }
        }
        Ok(root)
    }

    /// The entries of a table, whose keys must be among `known` unless that is [`ANY_KEYS`].
    fn entries<'a>(
        &self,
        item: &'a Item,
        known: &'static [&'static str],
    ) -> Result<Vec<(&'a str, &'a Item)>> {
        let Some(table) = item.as_table_like() else {
            return Err(self.error_at(item.span(), Mistake::NotATable));
        };
        for (key, _) in table.iter().filter(|(key, _)| !known.contains(key)) {
            let span = table.key(key).and_then(|key| key.span());
            // In TOML, a `deny` that is written below `[roots]` is a key of that table.
            if TOP_LEVEL_KEYS.contains(&key) {
                return Err(self.error_at(span, Mistake::TopLevelKeyInTable { key: key.into() }));
            }
            if known != ANY_KEYS {
                return Err(self.error_at(span, Mistake::UnknownKey { key: key.into(), known }));
            }
        }
        Ok(table.iter().collect())
    }

    /// Parses each string of the list that is the value of `key`.
    fn parse_list<T, E: Into<Mistake>>(
        &self,
        key: &str,
        item: &Item,
        mut parse: impl FnMut(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        let not_a_list = || self.error_at(item.span(), Mistake::NotAList { key: key.into() });
        let mut parsed = Vec::new();
        for entry in item.as_array().ok_or_else(not_a_list)? {
            let text = entry.as_str().ok_or_else(not_a_list)?;
            parsed.push(parse(text).map_err(|error| self.error_at(entry.span(), error))?);
        }
        Ok(parsed)
    }

    fn error_at(&self, span: Option<Range<usize>>, mistake: impl Into<Mistake>) -> RulesError {
        let text_before = span.and_then(|span| self.text.get(..span.start));
        let line = text_before.map(|text| text.matches('\n').count() + 1);
        RulesError::Mistake { path: self.path.clone(), line, cause: mistake.into() }
    }
}

fn default_pattern(text: &str) -> Result<&'static str, Mistake> {
    DEFAULT_DENY.into_iter().find(|default| *default == text).ok_or(Mistake::NotADefaultPattern)
}

fn line_suffix(line: Option<usize>) -> String {
    line.map(|line| format!(":{line}")).unwrap_or_default()
}
