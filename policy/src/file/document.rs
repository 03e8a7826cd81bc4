//! Parses one policy file, and words its errors.
//!
//! serde's own messages quote the value that was wrong, and that value may be a pasted secret. So
//! none of them is shown. Only the error's place is used: the key there is looked up in the schema,
//! which says what was expected.

use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::format::{PolicyToml, schema};
use super::value::{At, Map};
use crate::origin::{Located, Origin, SourceFile};
use crate::project::Project;

/// Words that people use for our keys, and the tables that some of our keys belong in.
const MEANINGS: [(&[&str], &str); 15] = [
    (&["mcpservers", "mcp_servers", "servers"], "[mcp.NAME]"),
    (&["log", "logs", "logging", "audit"], "[lens]"),
    (&["nested"], "nested, above the first table"),
    (&["door"], "door, above the first table"),
    (&["capture"], "capture under [network]"),
    (&["refresh", "timeout"], "it beside from, under [secrets.NAME]"),
    (
        &["allow", "allowed", "allowlist", "allowed_hosts", "allowed_domains", "domains"],
        "allow under [network]",
    ),
    (&["deny", "block", "blocked", "denylist"], "deny under [network]"),
    (&["read", "readonly", "read_only"], "read under [filesystem]"),
    (&["write", "writable", "read_write"], "write under [filesystem]"),
    (&["hide", "hidden", "mask"], "hide under [filesystem]"),
    (&["files", "fs"], "[filesystem]"),
    (&["environment", "pass", "set"], "pass or set under [env]"),
    (
        &["value", "env", "file", "command", "source"],
        "from = { env = \"NAME\" } under [secrets.NAME]",
    ),
    (&["extends", "include"], "extends, above the first table"),
];

/// One policy file, for resolving its paths and for pointing errors at its lines.
pub struct Document<'a> {
    project: &'a Project,
    file: Arc<SourceFile>,
    keys: Vec<Key>,
}

/// A key that the file sets, at any depth.
struct Key {
    /// The keys of the tables above it, and then its own name.
    path: Vec<String>,
    span: Range<usize>,
    value_span: Range<usize>,
    holds_table: bool,
}

/// Fails if `text` is not TOML. The line is not quoted, as there is no telling what it holds.
pub fn check_syntax(path: &Path, text: &str) -> Result<()> {
    parse_toml(&Arc::new(SourceFile { path: path.into(), text: text.into() })).map(drop)
}

fn parse_toml(file: &Arc<SourceFile>) -> Result<Spanned<DeTable<'_>>> {
    DeTable::parse(&file.text).map_err(|error| {
        let origin = Origin::File(file.clone(), error.span().unwrap_or_default());
        origin.unquoted_error(format!("not valid TOML: {}", error.message().replace('\n', "; ")))
    })
}

impl<'a> Document<'a> {
    /// Parses the text of the file at `path`.
    pub fn parse(project: &'a Project, path: &Path, text: &str) -> Result<(Self, PolicyToml)> {
        let file = Arc::new(SourceFile { path: path.into(), text: text.into() });
        let table = parse_toml(&file)?;
        let mut document = Self { project, file: file.clone(), keys: Vec::new() };
        list_keys(table.get_ref(), &[], &mut document.keys);
        match PolicyToml::deserialize(Deserializer::from(table)) {
            Ok(contents) => Ok((document, contents)),
            Err(error) => Err(document.explain(error.span().unwrap_or_default())),
        }
    }

    /// The file's directory, which its relative paths start from.
    pub fn directory(&self) -> &Path {
        self.file.path.parent().unwrap_or(Path::new("/"))
    }

    /// Makes a path that is written in this file absolute.
    pub fn path(&self, text: &str) -> Result<PathBuf> {
        ensure!(!text.is_empty() && !text.contains('\0'), "expected a path");
        ensure!(
            !text.starts_with('$'),
            "variables are not expanded in a path: write ~ for your home"
        );
        Ok(self.project.absolute(Path::new(text), self.directory()))
    }

    /// The place of a value. An error there quotes the value.
    pub fn at<T>(&self, value: &At<T>) -> Origin {
        Origin::File(self.file.clone(), value.span())
    }

    /// The place of a value's key. Use it where the value may be a secret: an error there quotes
    /// the line only up to the key.
    pub fn key_of<T>(&self, value: &At<T>) -> Origin {
        let key = self.keys.iter().find(|key| key.value_span == value.span());
        let start = value.span().start;
        Origin::File(self.file.clone(), key.map_or(start..start, |key| key.span.clone()))
    }

    /// A string with its place.
    pub fn located<'t>(&self, text: &'t At<String>) -> Located<&'t str> {
        self.at(text).holding(text.get())
    }

    /// Converts a string, and blames a failure on its place.
    pub fn convert<T, E: Display>(
        &self,
        text: &At<String>,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Located<T>> {
        self.located(text).try_map(|text| convert(text))
    }

    /// [`Document::convert`] for each string of a list.
    pub fn convert_all<T, E: Display>(
        &self,
        texts: &[At<String>],
        mut convert: impl FnMut(&str) -> Result<T, E>,
    ) -> Result<Vec<Located<T>>> {
        texts.iter().map(|text| self.convert(text, &mut convert)).collect()
    }

    /// As [`Document::convert_all`], without the places.
    pub fn values<T, E: Display>(
        &self,
        texts: &[At<String>],
        convert: impl FnMut(&str) -> Result<T, E>,
    ) -> Result<Vec<T>> {
        Ok(self.convert_all(texts, convert)?.into_iter().map(|located| located.value).collect())
    }

    /// Converts the string of an optional key.
    pub fn optional<T, E: Display>(
        &self,
        text: &Option<At<String>>,
        convert: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        text.as_ref().map(|text| Ok(self.convert(text, convert)?.value)).transpose()
    }

    /// Reads a table of variables.
    pub fn variables<N: FromStr<Err: Display>>(
        &self,
        table: &Map<String>,
    ) -> Result<Vec<(N, Located<String>)>> {
        let variable = |(name, value): (&At<String>, &String)| {
            let name = self.convert(name, str::parse)?;
            ensure!(!value.contains('\0'), name.origin.error("a variable cannot hold a NUL"));
            Ok((name.value, name.origin.holding(value.clone())))
        };
        table.iter().map(variable).collect()
    }

    /// Words the error that serde has found at `span`.
    fn explain(&self, span: Range<usize>) -> anyhow::Error {
        let holds_error = |key: &&Key| {
            key.span == span || key.value_span.start <= span.start && span.end <= key.value_span.end
        };
        let schema = schema();
        // The parts of a dotted key can share a place, and the first that does not fit is the fault.
        let innermost = self.keys.iter().filter(holds_error).max_by_key(|key| key.path.len());
        let Some(innermost) = innermost else {
            return Origin::File(self.file.clone(), span)
                .unquoted_error("this does not belong in a policy");
        };
        let (mut key, mut expected, mut message) = (innermost, &schema, None);
        for (depth, name) in innermost.path.iter().enumerate() {
            let path = &innermost.path[..=depth];
            key = self.keys.iter().find(|key| key.path == path).unwrap_or(innermost);
            let of_any_key =
                expected.get("additionalProperties").filter(|schema| schema.is_object());
            let Some(schema) = expected["properties"].get(name).or(of_any_key) else {
                message = Some(unknown_key(name, expected));
                break;
            };
            expected = schema;
            if key.holds_table && expected["type"] != "object" {
                message =
                    of_any_key.map(|_| "a name with dots needs quotes, as in \"a.b\" = ...".into());
                break;
            }
        }
        let name = key.path.last().map_or("", String::as_str);
        let message = message.unwrap_or_else(|| wrong_type(name, expected));
        let origin = Origin::File(self.file.clone(), key.span.clone());
        // A pattern for redaction may be a secret itself, and stand before the key on its line.
        if key.path[0] == "redact" { origin.unquoted_error(message) } else { origin.error(message) }
    }
}

fn list_keys(table: &DeTable<'_>, above: &[String], keys: &mut Vec<Key>) {
    for (name, value) in table {
        let path = [above, &[name.get_ref().to_string()]].concat();
        let holds_table = value.get_ref().is_table();
        keys.push(Key {
            path: path.clone(),
            span: name.span(),
            value_span: value.span(),
            holds_table,
        });
        if let DeValue::Table(inner) = value.get_ref() {
            list_keys(inner, &path, keys);
        }
    }
}

/// The message for a key that `table` does not have, with the nearest one that it does.
fn unknown_key(name: &str, table: &Value) -> String {
    let known = Vec::from_iter(
        table["properties"]
            .as_object()
            .into_iter()
            .flat_map(|keys| keys.keys())
            .map(String::as_str),
    );
    let word = name.to_lowercase().replace('-', "_");
    let nearest = known.iter().map(|key| (strsim::damerau_levenshtein(key, &word), *key)).min();
    let typo_of =
        nearest.filter(|(distance, key)| *distance <= key.len().div_ceil(4)).map(|(_, key)| key);
    let synonym_of =
        || MEANINGS.iter().find(|(words, _)| words.contains(&&*word)).map(|(_, key)| *key);
    match typo_of.or_else(synonym_of) {
        Some(meant) => format!("unknown key {name:?}: did you mean {meant}?"),
        None => format!("unknown key {name:?}: the keys here are {}", known.join(", ")),
    }
}

fn wrong_type(name: &str, expected: &Value) -> String {
    match (expected["errorMessage"].as_str(), expected["enum"].as_array()) {
        (Some(message), _) => message.into(),
        (_, Some(words)) => {
            format!("{name} is {}", alternatives(words.iter().map(Value::to_string)))
        }
        _ => format!("{name} must be {}", describe(expected)),
    }
}

fn describe(schema: &Value) -> String {
    if let Some(options) = schema["anyOf"].as_array() {
        return alternatives(options.iter().map(describe));
    }
    match schema["type"].as_str() {
        Some("array") => "a list of strings, such as [\"a\", \"b\"]",
        Some("boolean") => "true or false",
        Some("integer") => "a whole number of 1 or more",
        Some("object") => "a table",
        _ => "a string in quotes",
    }
    .into()
}

/// As in `a, b or c`.
fn alternatives(items: impl Iterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} or {last}", items.join(", ")) }
}
