//! Explains why a file does not have the shape of a policy: an unknown key, or a wrong type.
//!
//! serde's own messages quote the value that was wrong, and that value may be a pasted secret. So
//! none of them is shown. Only the error's location is used: the key there is looked up in the
//! schema, which says what was expected.

use std::ops::Range;
use std::rc::Rc;

use serde_json::Value;
use toml::de::{DeTable, DeValue};

use super::error::Fault;
use super::format::schema;

/// Words that people write for our keys, or our own keys in the wrong table, with what they meant.
const SYNONYMS: [(&[&str], &str); 15] = [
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

/// No policy has keys this deep, so a file that has them is wrong at a key above them.
const MAX_DEPTH: usize = 8;
const MAX_SHOWN_KEY_LEN: usize = 100;

/// A key that the file sets.
pub struct Key {
    /// The keys of the tables above it, and then its own name. The names are shared, since an
    /// untrusted file may have very long ones.
    pub path: Vec<Rc<str>>,
    pub span: Range<usize>,
    pub value_span: Range<usize>,
    holds_table: bool,
}

/// Appends every key of `table` to `keys`. `above` is the table's own path.
pub fn list_keys(table: &DeTable<'_>, above: &[Rc<str>], keys: &mut Vec<Key>) {
    for (name, value) in table {
        let path = [above, &[Rc::from(&**name.get_ref())]].concat();
        keys.push(Key {
            path: path.clone(),
            span: name.span(),
            value_span: value.span(),
            holds_table: value.get_ref().is_table(),
        });
        if let DeValue::Table(inner) = value.get_ref()
            && path.len() < MAX_DEPTH
        {
            list_keys(inner, &path, keys);
        }
    }
}

/// Finds the key that an error of serde's at `span` is about, and what is wrong with that key.
pub fn diagnose<'a>(keys: &'a [Key], span: &Range<usize>) -> Option<(&'a Key, Fault)> {
    let holds_error = |key: &&Key| {
        key.span == *span || key.value_span.start <= span.start && span.end <= key.value_span.end
    };
    let innermost = keys.iter().filter(holds_error).max_by_key(|key| key.path.len())?;

    // The parts of a dotted key can share a span. So walk down the schema along the key's path: the
    // first part that does not fit is the fault.
    let schema = schema();
    let mut expected = &schema;
    for (depth, name) in innermost.path.iter().enumerate() {
        let key = keys.iter().find(|key| key.path == innermost.path[..=depth])?;
        // A table whose keys the user chooses has one schema for all of them.
        let of_any_key = expected.get("additionalProperties").filter(|schema| schema.is_object());
        let Some(of_key) = expected["properties"].get(&**name).or(of_any_key) else {
            return Some((key, unknown_key(name, expected)));
        };
        if key.holds_table && of_key["type"] != "object" {
            let is_dotted = of_any_key.is_some();
            return Some((
                key,
                if is_dotted { Fault::DottedName } else { wrong_type(name, of_key) },
            ));
        }
        expected = of_key;
    }
    Some((innermost, wrong_type(innermost.path.last()?, expected)))
}

/// The fault for a key that `table` does not have. It suggests the nearest key that it does have.
fn unknown_key(name: &str, table: &Value) -> Fault {
    let known = table["properties"].as_object().into_iter().flat_map(|keys| keys.keys());
    let known = Vec::from_iter(known.cloned());
    let name = shortened(name);
    let word = name.to_lowercase().replace('-', "_");
    let nearest = known.iter().map(|key| (strsim::damerau_levenshtein(key, &word), key)).min();
    let typo_of = nearest.filter(|(distance, key)| *distance <= key.len().div_ceil(4));
    let synonym_of = SYNONYMS.iter().find(|(words, _)| words.contains(&word.as_str()));
    match (typo_of, synonym_of) {
        (Some((_, key)), _) => Fault::MisspeltKey { name, meant: key.clone() },
        (None, Some((_, meant))) => Fault::MisspeltKey { name, meant: (*meant).into() },
        (None, None) => Fault::UnknownKey { name, known },
    }
}

fn wrong_type(name: &str, expected: &Value) -> Fault {
    let name = shortened(name);
    if let Some(hint) = expected["errorMessage"].as_str() {
        Fault::WrongTypeWithHint { hint: hint.into() }
    } else if let Some(choices) = expected["enum"].as_array() {
        Fault::NotAChoice { name, choices: alternatives(choices.iter().map(Value::to_string)) }
    } else {
        Fault::WrongType { name, expected: describe_type(expected) }
    }
}

fn shortened(name: &str) -> String {
    common::text::truncate_chars(name.into(), MAX_SHOWN_KEY_LEN)
}

fn describe_type(schema: &Value) -> String {
    if let Some(options) = schema["anyOf"].as_array() {
        return alternatives(options.iter().map(describe_type));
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

/// Joins the items as in `a, b or c`.
fn alternatives(items: impl Iterator<Item = String>) -> String {
    let mut items = Vec::from_iter(items);
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} or {last}", items.join(", ")) }
}
