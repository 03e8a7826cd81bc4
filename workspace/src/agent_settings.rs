//! Updates an agent's JSON or TOML settings in the private home.
//!
//! A *dotted key* names a value in nested tables. A `\` in it escapes a dot or a `\` that is part of a name.

use std::io::{self, ErrorKind};
use std::path::Path;

use common::paths;
use policy::PathError;
use policy::presets::setup::SettingsFile;
use policy::settings::{Format, ReadError, SyntaxError, decode};
use serde_json::{Map, Value};

use crate::private_home;

const MAX_FILE_MEGABYTES: u64 = 16;

/// A settings file, or a list of values by dotted key.
pub type Table = Map<String, Value>;

/// Why an agent's settings cannot be read or written. No message quotes the file, because it may
/// hold a credential.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SettingsError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    NotText(#[from] ReadError),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("it is not plain JSON: {cause}")]
    NotPlainJson { cause: serde_json::Error },
    #[error("it is not a JSON object")]
    NotAnObject,
    #[error("it is a symbolic link to another kind of file")]
    LinkToOtherKind,
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error(transparent)]
    WriteToml(#[from] toml::ser::Error),
}

type Result<T> = std::result::Result<T, SettingsError>;

/// Updates `file` in the private home, and keeps what the agent has saved there.
///
/// `for_run` are taken back by the first later run that does not set them, unless the agent has
/// changed them since. They are recorded in a file beside `file` for that. `for_good` stay.
pub fn update(
    private_home: &Path,
    rules: &SettingsFile,
    for_run: Table,
    for_good: Table,
) -> Result<()> {
    let file = &rules.file;
    let record = file.with_added_extension("set-by-sandbox");
    let old = read_for_update(&private_home.join(file))?;
    let of_last_run = read_for_update(&private_home.join(&record))
        .or_else(|_| private_home::set_aside(private_home, &record).map(|()| Table::new()))?;

    let mut new = old.clone();
    for (key, _) in of_last_run.iter().filter(|(key, value)| lookup(&old, key) == Some(value)) {
        remove(&mut new, &names(key));
    }
    for key in rules.reset.iter().filter(|key| lookup(&old, key).is_some()) {
        remove(&mut new, &names(key));
    }
    for (key, value) in for_run.iter().chain(&for_good) {
        insert(&mut new, &names(key), value.clone());
    }

    if new != old {
        let text = match is_toml(file) {
            true => toml::to_string_pretty(&new)?,
            false => format!("{:#}\n", Value::Object(new)),
        };
        private_home::write(private_home, file, &text, None)?;
    }
    if for_run != of_last_run {
        private_home::write(private_home, &record, &Value::Object(for_run).to_string(), None)?;
    }
    Ok(())
}

/// Sets dotted keys in a JSON `file` of the private home, after taking out the `removed` keys. A file with
/// no key left is deleted.
pub fn edit(private_home: &Path, file: &Path, removed: &[&str], values: Table) -> Result<()> {
    let old = read_for_update(&private_home.join(file))?;
    let mut new = old.clone();
    new.retain(|key, _| !removed.contains(&key.as_str()));
    for (key, value) in values {
        insert(&mut new, &names(&key), value);
    }
    Ok(match (new == old, new.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => private_home::remove(private_home, file),
        (false, false) => {
            private_home::write(private_home, file, &format!("{:#}\n", Value::Object(new)), None)
        }
    }?)
}

/// The value of a dotted key.
pub fn lookup<'a>(table: &'a Table, key: &str) -> Option<&'a Value> {
    let mut names = names(key).into_iter();
    let first = table.get(&names.next()?)?;
    names.try_fold(first, |table, name| table.get(name))
}

/// Each value that is no table, with the names that lead to it.
pub fn leaves(table: &Table) -> Vec<(Vec<&str>, &Value)> {
    let mut found = Vec::new();
    for (name, value) in table {
        let inner = value.as_object().map_or_else(|| vec![(Vec::new(), value)], leaves);
        found.extend(
            inner.into_iter().map(|(rest, leaf)| ([vec![name.as_str()], rest].concat(), leaf)),
        );
    }
    found
}

/// Joins names into a dotted key.
pub fn dotted(names: impl IntoIterator<Item = String>) -> String {
    Vec::from_iter(names.into_iter().map(|name| name.replace('\\', r"\\").replace('.', r"\.")))
        .join(".")
}

/// Splits a dotted key.
pub fn names(key: &str) -> Vec<String> {
    let (mut names, mut name, mut characters) = (Vec::new(), String::new(), key.chars());
    while let Some(character) = characters.next() {
        match character {
            '.' => names.push(std::mem::take(&mut name)),
            '\\' => name.extend(characters.next()),
            _ => name.push(character),
        }
    }
    names.push(name);
    names
}

/// A value that stands where a table is needed is replaced, so that an agent cannot keep a hook out.
fn insert(table: &mut Table, names: &[String], value: Value) {
    let Some((name, rest)) = names.split_first() else { return };
    let entry = table.entry(name).or_insert(Value::Null);
    if rest.is_empty() {
        *entry = value;
    } else if let Value::Object(inner) = entry {
        insert(inner, rest, value);
    } else {
        let mut inner = Table::new();
        insert(&mut inner, rest, value);
        *entry = inner.into();
    }
}

/// A table that becomes empty goes too, because an agent may refuse a file with half a setting.
fn remove(table: &mut Table, names: &[String]) {
    let Some((name, rest)) = names.split_first() else { return };
    if let Some(Value::Object(inner)) = table.get_mut(name).filter(|_| !rest.is_empty()) {
        remove(inner, rest);
        if !inner.is_empty() {
            return;
        }
    }
    table.remove(name);
}

/// A missing or empty file gives an empty table. JSON with comments is refused, because writing it back
/// would lose them.
pub fn read_for_update(real: &Path) -> Result<Table> {
    let bytes = match paths::read(real, MAX_FILE_MEGABYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Table::new()),
        bytes => bytes?,
    };
    let value = match decode(real, &bytes)? {
        text if text.trim().is_empty() => Value::Null,
        text if is_toml(real) => Format::Toml.parse(text)?,
        text => {
            serde_json::from_str(text).map_err(|cause| SettingsError::NotPlainJson { cause })?
        }
    };
    match value {
        Value::Null => Ok(Table::new()),
        Value::Object(table) => Ok(table),
        _ => Err(SettingsError::NotAnObject),
    }
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "toml")
}
