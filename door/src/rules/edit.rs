//! Changes a rules file as the settings page asks, and keeps its comments.

use std::collections::BTreeMap;

use anyhow::{anyhow, Context, Result};
use serde::Deserialize;
use toml_edit::{value, Array, DocumentMut, InlineTable, Item, Value};

use super::{Deny, Hidden, Source};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Draft {
    /// Whether each is open.
    roots: BTreeMap<String, bool>,
    deny: Vec<String>,
    hide_columns: Vec<String>,
}

impl Draft {
    pub fn applied_to(&self, source: &Source) -> Result<Source> {
        for text in &self.deny {
            Deny::new(text, false).map_err(|why| anyhow!("{text}: {why}"))?;
        }
        for name in &self.hide_columns {
            Hidden::default().add(name).map_err(|why| anyhow!("{name}: {why}"))?;
        }
        let mut document: DocumentMut = source.text.parse()?;
        for (name, is_open) in &self.roots {
            let roots = document.get_mut("roots").and_then(Item::as_table_like_mut);
            let root = roots.and_then(|roots| roots.get_mut(name));
            tick(root.with_context(|| format!("the file has no root {name}"))?, *is_open);
        }
        set_list(&mut document, "deny", &self.deny);
        set_list(&mut document, "hide_columns", &self.hide_columns);
        Ok(Source { text: document.to_string(), ..source.clone() })
    }
}

fn tick(root: &mut Item, is_open: bool) {
    if root.get("enabled").and_then(Item::as_bool).unwrap_or(true) == is_open {
        return;
    }
    let replace = |old: &mut Value, mut new: Value| {
        *new.decor_mut() = old.decor().clone();
        *old = new;
    };
    if let Item::Value(path @ Value::String(_)) = root {
        let text = path.as_str().unwrap_or_default();
        replace(path, InlineTable::from_iter([("path", text)]).into());
    }
    if let Some(table) = root.as_table_like_mut() {
        _ = if is_open { table.remove("enabled") } else { table.insert("enabled", value(false)) };
    }
    root.as_inline_table_mut().into_iter().for_each(InlineTable::fmt);
    let alone = root.as_inline_table().filter(|table| table.len() == 1);
    if let Some(path) = alone.and_then(|table| table.get("path")).cloned()
        && let Item::Value(table) = root
    {
        replace(table, path);
    }
}

fn set_list(document: &mut DocumentMut, key: &str, texts: &[String]) {
    let Some(list) = document.get_mut(key).and_then(Item::as_array_mut) else {
        if !texts.is_empty() {
            document[key] = value(Array::from_iter(texts));
        }
        return;
    };
    list.retain(|own| texts.iter().any(|text| own.as_str() == Some(text)));
    for text in texts {
        if list.iter().all(|own| own.as_str() != Some(text)) {
            list.push(text);
        }
    }
}
