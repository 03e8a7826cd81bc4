//! Applies the settings page's changes to the text of a rules file, and keeps its comments.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml_edit::{Array, DocumentMut, InlineTable, Item, TomlError, Value, value};

use super::file::RulesFile;
use super::hidden::{ColumnNameError, HiddenColumns};
use super::pattern::{PathPattern, PatternError};

/// The state of the page's form.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// Whether each root is enabled, by its name.
    roots: BTreeMap<String, bool>,
    deny: Vec<String>,
    hide_columns: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("{pattern}: {cause}")]
    Pattern { pattern: String, cause: PatternError },
    #[error("{name}: {cause}")]
    ColumnName { name: String, cause: ColumnNameError },
    #[error("the file has no root {0}")]
    UnknownRoot(String),
    #[error(transparent)]
    Syntax(#[from] TomlError),
}

impl Draft {
    /// Returns the edited text, and writes nothing.
    pub fn apply_to(&self, file: &RulesFile) -> Result<RulesFile, EditError> {
        // Parsing the result would find these mistakes too, but would name a line of the file.
        for pattern in &self.deny {
            PathPattern::new(pattern)
                .map_err(|cause| EditError::Pattern { pattern: pattern.clone(), cause })?;
        }
        for name in &self.hide_columns {
            HiddenColumns::default()
                .add(name)
                .map_err(|cause| EditError::ColumnName { name: name.clone(), cause })?;
        }
        let mut document: DocumentMut = file.text.parse()?;
        for (name, &should_be_enabled) in &self.roots {
            let roots = document.get_mut("roots").and_then(Item::as_table_like_mut);
            let root = roots.and_then(|roots| roots.get_mut(name));
            let root = root.ok_or_else(|| EditError::UnknownRoot(name.clone()))?;
            let is_enabled = root.get("enabled").and_then(Item::as_bool).unwrap_or(true);
            if should_be_enabled && !is_enabled {
                enable(root);
            } else if is_enabled && !should_be_enabled {
                disable(root);
            }
        }
        set_list(&mut document, "deny", &self.deny);
        set_list(&mut document, "hide_columns", &self.hide_columns);
        Ok(RulesFile { text: document.to_string(), ..file.clone() })
    }
}

/// Removes `enabled = false`. An inline table that is left with only a `path` becomes a string.
fn enable(root: &mut Item) {
    if let Some(table) = root.as_table_like_mut() {
        table.remove("enabled");
    }
    if let Item::Value(inline) = root
        && let Value::InlineTable(table) = inline
    {
        table.fmt();
        if let (1, Some(path)) = (table.len(), table.get("path").cloned()) {
            replace_keeping_comments(inline, path);
        }
    }
}

/// Adds `enabled = false`. A root that is a string becomes an inline table first.
fn disable(root: &mut Item) {
    if let Item::Value(path @ Value::String(_)) = root {
        let table = InlineTable::from_iter([("path", path.as_str().unwrap_or_default())]);
        replace_keeping_comments(path, table.into());
    }
    if let Some(table) = root.as_table_like_mut() {
        table.insert("enabled", value(false));
    }
    if let Some(table) = root.as_inline_table_mut() {
        table.fmt();
    }
}

fn replace_keeping_comments(old: &mut Value, mut new: Value) {
    *new.decor_mut() = old.decor().clone();
    *old = new;
}

/// Makes a top-level list hold `wanted`. The entries that stay keep their order and their comments.
fn set_list(document: &mut DocumentMut, key: &str, wanted: &[String]) {
    let Some(list) = document.get_mut(key).and_then(Item::as_array_mut) else {
        if !wanted.is_empty() {
            document[key] = value(Array::from_iter(wanted));
        }
        return;
    };
    list.retain(|entry| wanted.iter().any(|text| entry.as_str() == Some(text)));
    for text in wanted {
        if list.iter().all(|entry| entry.as_str() != Some(text)) {
            list.push(text);
        }
    }
}
