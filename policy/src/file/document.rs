//! Parses one policy file, and converts its values so that each error points at its line.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use secrets::Name;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

use super::error::Fault;
use super::format::PolicyToml;
use super::shape::{self, Key};
use super::value::{At, Map};
use crate::model::{NamedPath, Policy};
use crate::origin::{ErrorAt, Located, Origin, SourceFile};
use crate::parse::parse;
use crate::project::Project;

/// The result of applying a part of a policy file.
pub type Result<T, E = ErrorAt<Fault>> = std::result::Result<T, E>;

/// One policy file, for resolving its paths and for pointing errors at its lines.
pub struct Document<'a> {
    project: &'a Project,
    file: Arc<SourceFile>,
    /// The location of each value's key, by the location of the value.
    key_spans: HashMap<Range<usize>, Range<usize>>,
    /// The dotted path and the location of each key at the top or in a table, such as `limits.time`.
    keys: Vec<(String, Range<usize>)>,
    /// Each text that has been read as a path.
    paths: RefCell<Vec<PathBuf>>,
}

/// Fails if `text` is not TOML.
pub fn check_syntax(path: &Path, text: &str) -> Result<()> {
    parse_toml(&SourceFile::new(path, text, false)).map(drop)
}

/// An error quotes no line, because there is no telling what a line that is not TOML holds.
fn parse_toml(file: &Arc<SourceFile>) -> Result<Spanned<DeTable<'_>>> {
    DeTable::parse(&file.text).map_err(|error| {
        let origin = Origin::File(file.clone(), error.span().unwrap_or_default());
        origin.unquoted_error(Fault::NotToml(error.message().replace('\n', "; ")))
    })
}

impl<'a> Document<'a> {
    /// Parses a file.
    pub fn parse(project: &'a Project, file: Arc<SourceFile>) -> Result<(Self, PolicyToml)> {
        let table = parse_toml(&file)?;
        let mut keys = Vec::new();
        shape::list_keys(table.get_ref(), &[], &mut keys);
        // The parts of a dotted key can share a value's location. The first part wins.
        let key_spans =
            keys.iter().rev().map(|key| (key.value_span.clone(), key.span.clone())).collect();
        let mut document = Self {
            project,
            file: file.clone(),
            key_spans,
            keys: Vec::new(),
            paths: RefCell::default(),
        };
        match PolicyToml::deserialize(Deserializer::from(table)) {
            Ok(contents) => {
                let shallow = keys.iter().filter(|key| key.path.len() <= 2);
                document.keys = shallow.map(|key| (key.path.join("."), key.span.clone())).collect();
                Ok((document, contents))
            }
            Err(error) => Err(document.shape_error(&keys, error.span().unwrap_or_default())),
        }
    }

    /// The file's directory, which its relative paths start from.
    pub fn directory(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new("/"))
    }

    /// Makes a path that is written in this file absolute.
    pub fn path(&self, text: &str) -> Result<PathBuf, Fault> {
        if text.is_empty() || text.contains('\0') {
            Err(Fault::NotAPath)
        } else if text.starts_with('$') {
            Err(Fault::VariableInPath)
        } else {
            self.paths.borrow_mut().push(text.into());
            Ok(self.project.absolute(Path::new(text), self.directory()))
        }
    }

    /// Adds the origins of this file's keys to `policy`, and the paths that have been read from it.
    pub fn report_to(&self, policy: &mut Policy) {
        for (key, span) in &self.keys {
            policy.origins.note_key(key.clone(), self.origin(span.clone()));
        }
        let named = |text| NamedPath { base: self.directory().into(), text };
        policy.named_paths.extend(self.paths.take().into_iter().map(named));
    }

    /// A program's name stays as it is, to be looked up on `PATH`. A path is made absolute.
    pub fn program(&self, text: &str) -> Result<PathBuf, Fault> {
        if text.contains('/') { self.path(text) } else { Ok(text.into()) }
    }

    /// The origin of a value. An error there quotes the value.
    pub fn at<T>(&self, value: &At<T>) -> Origin {
        self.origin(value.span())
    }

    /// The origin of a key that the file has, such as `network.publish`.
    pub fn key(&self, dotted: &str) -> Origin {
        let found = self.keys.iter().find(|(key, _)| key == dotted);
        self.origin(found.map(|(_, span)| span.clone()).unwrap_or_default())
    }

    /// The origin of a value's key. Use it where the value may be a secret: an error there quotes
    /// the line only up to the key.
    pub fn key_of<T>(&self, value: &At<T>) -> Origin {
        let start = value.span().start;
        self.origin(self.key_spans.get(&value.span()).cloned().unwrap_or(start..start))
    }

    /// Converts a string. An error points at the string, and quotes it.
    pub fn convert<T, E: Into<Fault>>(
        &self,
        text: &At<String>,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Located<T>> {
        self.at(text).holding(text.get()).try_map(|text| convert(text).map_err(Into::into))
    }

    /// Converts a value that may be a pasted secret. An error points at the key, and does not quote
    /// the value.
    pub fn convert_sensitive<V, T, E: Into<Fault>>(
        &self,
        value: &At<V>,
        convert: impl FnOnce(&V) -> Result<T, E>,
    ) -> Result<Located<T>> {
        self.key_of(value).holding(value.get()).try_map(|value| convert(value).map_err(Into::into))
    }

    /// [`Document::convert`] for each string of a list.
    pub fn convert_all<T, E: Into<Fault>>(
        &self,
        texts: &[At<String>],
        mut convert: impl FnMut(&str) -> Result<T, E>,
    ) -> Result<Vec<Located<T>>> {
        texts.iter().map(|text| self.convert(text, &mut convert)).collect()
    }

    /// As [`Document::convert_all`], without the origins.
    pub fn values<T, E: Into<Fault>>(
        &self,
        texts: &[At<String>],
        convert: impl FnMut(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        Ok(self.convert_all(texts, convert)?.into_iter().map(|located| located.value).collect())
    }

    /// Converts the string of an optional key.
    pub fn optional<T, E: Into<Fault>>(
        &self,
        text: &Option<At<String>>,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        text.as_ref().map(|text| Ok(self.convert(text, convert)?.value)).transpose()
    }

    /// Reads a table of variables. Each value gets the origin of its name, so no error quotes it.
    pub fn variables(&self, table: &Map<String>) -> Result<Vec<(Name, Located<String>)>> {
        let mut variables = Vec::new();
        for (name, value) in table {
            let Located { value: name, origin } = self.convert(name, parse)?;
            if value.contains('\0') {
                return Err(origin.error(Fault::NulInVariable));
            }
            variables.push((name, origin.holding(value.clone())));
        }
        Ok(variables)
    }

    fn origin(&self, span: Range<usize>) -> Origin {
        Origin::File(self.file.clone(), span)
    }

    /// Words the error that serde has found at `span`.
    fn shape_error(&self, keys: &[Key], span: Range<usize>) -> ErrorAt<Fault> {
        match shape::diagnose(keys, &span) {
            None => self.origin(span).unquoted_error(Fault::Misplaced),
            // A pattern for redaction may be a secret itself, and stand before the key on its line.
            Some((key, fault)) if &*key.path[0] == "redact" => {
                self.origin(key.span.clone()).unquoted_error(fault)
            }
            Some((key, fault)) => self.origin(key.span.clone()).error(fault),
        }
    }
}
