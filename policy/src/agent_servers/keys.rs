//! Expands the variables in a server's settings, and replaces each key there with a placeholder.

use std::env;
use std::path::{Path, PathBuf};

use common::text::escape;
use secrets::keyfile::{self, Kind};
use secrets::{Database, Name, Provider};
use serde_json::json;

use super::runners;
use super::unusable::Unusable;
use crate::presets::Expansion;
use crate::project::Project;
use crate::settings::read_text;

/// A key of one server's.
pub(crate) struct Key {
    pub name: Name,
    pub value: String,
    /// The variable or the file that the value is from, unless it is in the settings themselves.
    pub source: Option<String>,
    /// The name that the server knows it by, which may say whose key it is.
    pub label: String,
}

/// Goes through the texts of one server.
pub(super) struct Keys<'a> {
    project: &'a Project,
    expansion: Expansion,
    /// The directory of the settings file.
    base: &'a Path,
    /// What the names of its secrets start with.
    prefix: String,
    pub found: Vec<Key>,
    /// Each variable or file that has been expanded, with its value.
    expanded: Vec<(String, String)>,
}

impl<'a> Keys<'a> {
    pub fn new(project: &'a Project, expansion: Expansion, base: &'a Path, server: &str) -> Self {
        let letter = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
        let prefix = format!("MCP_{}_KEY", String::from_iter(server.chars().map(letter)));
        Self { project, expansion, base, prefix, found: Vec::new(), expanded: Vec::new() }
    }

    /// The variables and files that the settings refer to.
    pub fn sources(&self) -> Vec<&str> {
        self.expanded.iter().map(|(source, _)| source.as_str()).collect()
    }

    /// The value of a variable that the settings name.
    pub fn variable(&mut self, name: &str, default: Option<&str>) -> Result<String, Unusable> {
        let value =
            env::var(name).ok().filter(|value| !value.is_empty()).or(default.map(Into::into));
        let value = value.ok_or_else(|| Unusable::VariableUnset(escape(name)))?;
        self.expanded.push((format!("${name}"), value.clone()));
        Ok(value)
    }

    /// Replaces the references in `text` as the agent would.
    pub fn expand(&mut self, mut text: &str) -> Result<String, Unusable> {
        let (mut result, sign) =
            (String::new(), if self.expansion == Expansion::Tags { '{' } else { '$' });
        while let Some((before, rest)) = text.split_once(sign) {
            let name_len =
                rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
            let (inner, after) = rest.split_once('}').unwrap_or_default();
            let (value, after) = match self.expansion {
                Expansion::Braces | Expansion::Dollar
                    if let Some(inner) = inner.strip_prefix('{') =>
                {
                    let (name, default) = inner
                        .split_once(":-")
                        .map_or((inner, None), |(name, default)| (name, Some(default)));
                    (self.variable(name, default)?, after)
                }
                Expansion::Dollar if name_len > 0 => {
                    (self.variable(&rest[..name_len], None)?, &rest[name_len..])
                }
                Expansion::Tags if let Some(name) = inner.strip_prefix("env:") => {
                    (self.variable(name, None)?, after)
                }
                Expansion::Tags if let Some(path) = inner.strip_prefix("file:") => {
                    (self.file(path)?, after)
                }
                _ => (sign.into(), rest),
            };
            result.extend([before, &value]);
            text = after;
        }
        Ok(result + text)
    }

    fn file(&mut self, name: &str) -> Result<String, Unusable> {
        let path = self.project.absolute(name.as_ref(), self.base);
        let real = self
            .project
            .resolve(&path, &[])
            .map_err(|_| Unusable::FileUnreadable(path.clone()))?
            .real;
        let text =
            read_text(&path, &real, 1).map_err(|_| Unusable::FileUnreadable(path.clone()))?;
        self.expanded.push((path.to_string_lossy().into(), text.trim().into()));
        Ok(text.trim().into())
    }

    /// Like [`Keys::take`], for a word of a command line that follows the words `before`.
    pub fn take_argument(&mut self, before: &[String], word: &str) -> Result<String, Unusable> {
        let option = before.last().filter(|last| last.starts_with('-') && !last.contains('='));
        let option = option.map_or("", String::as_str);
        let may_be_package = runners::takes_next(before) && !option.contains("pass");
        let is_name = word.starts_with(['/', '@']) && !word.contains(char::is_whitespace);
        let is_key = match option.strip_prefix("--") {
            Some(name) => {
                is_name
                    && keyfile::is_secret_name(name)
                    && !name.starts_with("no-")
                    && !is_path(word)
                    && !(may_be_package && is_scoped_package(word))
            }
            None => option == "-p" && !may_be_package && is_like_password(word),
        };
        let (label, value) = word.split_once('=').unwrap_or((option, word));
        let is_identifier = is_identifier(label, value)
            && !self.expanded.iter().any(|(source, text)| {
                value.contains(text) && keyfile::is_secret_name(source.trim_start_matches('$'))
            });
        if is_key {
            Ok(self.name_for(option, word)?.placeholder())
        } else if is_name || is_identifier {
            // The name of a program, a package or a project may look random.
            Ok(word.into())
        } else {
            self.take(if option.starts_with("--") { option } else { "" }, word)
        }
    }

    /// Returns `text` with placeholders. `label` is the variable, the header or the option whose value it is.
    pub fn take(&mut self, label: &str, text: &str) -> Result<String, Unusable> {
        let setting = match label.starts_with('-') || label.is_empty() {
            true => json!({ "args": [label, text] }),
            false => json!({ label: text }),
        };
        // In a whole command line, only the keys themselves are replaced.
        let is_line = label.is_empty() && text.contains(' ');
        let in_line =
            is_line.then(|| keyfile::keys_in(Kind::AGENT_TEXT, text.as_bytes())).flatten();
        let by_looks = in_line
            .or_else(|| keyfile::keys_in(Kind::SERVER_SETTINGS, setting.to_string().as_bytes()))
            .unwrap_or_default();
        let mut values = Vec::from_iter(by_looks.into_iter().map(|(_, value)| value));
        // What comes from a file, or from a variable with such a name, is a key whatever it looks like.
        let is_key = |(source, value): &&(String, String)| {
            source.strip_prefix('$').is_none_or(keyfile::is_secret_name)
                && !keyfile::is_boolean_or_small_number(value)
                && text.contains(value)
                && !values.iter().any(|found| found.contains(value))
        };
        values.extend(Vec::from_iter(
            self.expanded.iter().filter(is_key).map(|(_, value)| value.clone()),
        ));
        if !values.is_empty() && Database::is_url(text) {
            values = vec![text.into()];
        }

        let mut masked = text.to_owned();
        for value in values {
            // A key that is part of a URL's path has been taken for the whole URL.
            let parts = match value.starts_with("http") && value.contains("://") {
                true => value
                    .split(['/', '?', '&', '='])
                    .skip(3)
                    .filter(|part| keyfile::has_token(part))
                    .collect(),
                false if text.contains(&value) => vec![value.as_str()],
                // It is encoded, as in `Basic BASE64`.
                false => Vec::from_iter(text.split_once(' ').map(|(_, credential)| credential)),
            };
            if parts.is_empty() {
                return Err(Unusable::KeyCannotBeSwapped);
            }
            for part in parts {
                masked = masked.replace(part, &self.name_for(label, part)?.placeholder());
            }
        }
        Ok(masked)
    }

    fn name_for(&mut self, label: &str, value: &str) -> Result<Name, Unusable> {
        if let Some(known) = self.found.iter().find(|key| key.value == value) {
            return Ok(known.name.clone());
        }
        secrets::Value::new(value.as_bytes()).or(Err(Unusable::KeyCannotBeSwapped))?;
        let suffix = if self.found.is_empty() {
            String::new()
        } else {
            format!("_{}", self.found.len() + 1)
        };
        let name: Name = format!("{}{suffix}", self.prefix).parse().or(Err(Unusable::Malformed))?;
        let source =
            self.expanded.iter().find(|(_, text)| text.contains(value) || value.contains(text));
        let source = source.map(|(source, _)| source.clone());
        self.found.push(Key {
            name: name.clone(),
            value: value.into(),
            source,
            label: label.into(),
        });
        Ok(name)
    }
}

/// Whether a word reads like `@scope/name`.
fn is_scoped_package(word: &str) -> bool {
    word.starts_with('@') && word.contains('/') && !word.contains(char::is_uppercase)
}

/// Whether a word starts as a relative path does, or with a top directory that exists.
fn is_path(word: &str) -> bool {
    ["./", "../", "~/"].iter().any(|start| word.starts_with(start))
        || word.starts_with('/') && PathBuf::from_iter(Path::new(word).iter().take(2)).exists()
}

/// `-p` is as often a port, a profile, a path or a proxy.
fn is_like_password(word: &str) -> bool {
    word.len() >= 6
        && [char::is_lowercase, char::is_uppercase, char::is_numeric]
            .iter()
            .all(|kind| word.contains(kind))
        && !is_path(word)
        && !word.contains("://")
}

/// Whether an option such as `--project-ref` has a value that only names something.
fn is_identifier(option: &str, value: &str) -> bool {
    let subject = option.strip_suffix("-id").or(option.strip_suffix("-ref"));
    let subject = subject.and_then(|subject| subject.strip_prefix("--"));
    subject.is_some_and(|subject| !keyfile::is_secret_name(subject) && !subject.contains("session"))
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && Provider::of_value(value).is_none()
}
