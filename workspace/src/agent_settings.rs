//! Reads an agent's JSON or TOML settings, and updates their copy in the private home.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use common::paths;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use policy::PathError;
use policy::settings::{Format, ReadError, SyntaxError, decode};
use secrets::Name;
use serde_json::{Map, Value};

const MAX_FILE_MEGABYTES: u64 = 16;
const NO_FOLLOW: OFlag = OFlag::O_CLOEXEC.union(OFlag::O_NOFOLLOW);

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
    Errno(#[from] Errno),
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
    #[error("{key} is not a table")]
    NotATable { key: String },
    #[error("{key} holds the value of {secret}")]
    HoldsSecret { key: String, secret: Name },
    #[error(transparent)]
    WriteToml(#[from] toml::ser::Error),
}

type Result<T> = std::result::Result<T, SettingsError>;

/// Reads the user's settings `file` at its `real` path. JSON may have comments.
pub fn read_host_file(file: &Path, real: &Path) -> Result<Table> {
    let format = if is_toml(file) { Format::Toml } else { Format::Json };
    read_with(real, |text| Ok(format.parse(text)?))
}

/// Updates `file` in the private home, and keeps what the agent has saved there.
///
/// `for_run` are taken back by the first later run that does not set them, unless the agent has
/// changed them since. They are recorded in a file beside `file` for that. `for_good` stay.
pub fn update(private_home: &Path, file: &Path, for_run: Table, for_good: Table) -> Result<()> {
    let record = file.with_added_extension("set-by-sandbox");
    let old = read_for_update(&private_home.join(file))?;
    let of_last_run = read_for_update(&private_home.join(&record)).unwrap_or_default();

    let mut new = old.clone();
    for (key, _) in of_last_run.iter().filter(|(key, value)| lookup(&old, key) == Some(value)) {
        let (table, name) = parent_table(&mut new, key)?;
        table.remove(name);
    }
    for (key, value) in for_run.iter().chain(&for_good) {
        let (table, name) = parent_table(&mut new, key)?;
        table.insert(name.into(), value.clone());
    }

    if new != old {
        let text = match is_toml(file) {
            true => toml::to_string_pretty(&new)?,
            false => format!("{:#}\n", Value::Object(new)),
        };
        write(private_home, file, &text)?;
    }
    if for_run != of_last_run {
        write(private_home, &record, &Value::Object(for_run).to_string())?;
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
        let (table, name) = parent_table(&mut new, &key)?;
        table.insert(name.into(), value);
    }
    match (new == old, new.is_empty()) {
        (true, _) => Ok(()),
        (false, true) => {
            let (directory, name) = enter_parent(private_home, file)?;
            Ok(unlinkat(&directory, name, UnlinkatFlags::NoRemoveDir)?)
        }
        (false, false) => write(private_home, file, &format!("{:#}\n", Value::Object(new))),
    }
}

/// The value of a dotted key.
pub fn lookup<'a>(table: &'a Table, key: &str) -> Option<&'a Value> {
    let mut names = key.split('.');
    let first = table.get(names.next()?)?;
    names.try_fold(first, |table, name| table.get(name))
}

/// The table that holds a dotted key, made if need be, and the key's last part.
fn parent_table<'a, 'k>(table: &'a mut Table, key: &'k str) -> Result<(&'a mut Table, &'k str)> {
    let Some((first, rest)) = key.split_once('.') else { return Ok((table, key)) };
    let inner = table.entry(first).or_insert(Table::new().into()).as_object_mut();
    parent_table(inner.ok_or_else(|| SettingsError::NotATable { key: first.into() })?, rest)
}

/// JSON with comments is refused here, because writing it back would lose them.
pub fn read_for_update(real: &Path) -> Result<Table> {
    read_with(real, |text| match is_toml(real) {
        true => Ok(Format::Toml.parse(text)?),
        false => serde_json::from_str(text).map_err(|cause| SettingsError::NotPlainJson { cause }),
    })
}

/// A missing or empty file gives an empty table.
fn read_with(real: &Path, parse: impl Fn(&str) -> Result<Value>) -> Result<Table> {
    let bytes = match paths::read(real, MAX_FILE_MEGABYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Table::new()),
        bytes => bytes?,
    };
    let text = decode(real, &bytes)?;
    match if text.trim().is_empty() { Value::Null } else { parse(text)? } {
        Value::Null => Ok(Table::new()),
        Value::Object(table) => Ok(table),
        _ => Err(SettingsError::NotAnObject),
    }
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "toml")
}

/// Replaces `file` in one step.
fn write(private_home: &Path, file: &Path, text: &str) -> Result<()> {
    let (directory, name) = enter_parent(private_home, file)?;
    let draft = format!(".sandbox-{}", jiff::Timestamp::now().as_nanosecond());
    let flags = NO_FOLLOW | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    File::from(openat(&directory, draft.as_str(), flags, Mode::S_IRUSR | Mode::S_IWUSR)?)
        .write_all(text.as_bytes())?;
    Ok(renameat(&directory, draft.as_str(), &directory, name)?)
}

/// The directory of `file`, and the file's name. This walks by descriptor and follows no symbolic link,
/// because another run of the project may be changing the private home meanwhile.
fn enter_parent<'a>(private_home: &Path, file: &'a Path) -> nix::Result<(OwnedFd, &'a OsStr)> {
    let mut names = file.iter();
    let name = names.next_back().unwrap_or_default();
    Ok((names.try_fold(open(private_home, NO_FOLLOW, Mode::empty())?, make_and_enter)?, name))
}

fn make_and_enter(parent: OwnedFd, name: &OsStr) -> nix::Result<OwnedFd> {
    match mkdirat(&parent, name, Mode::S_IRWXU) {
        Ok(()) | Err(Errno::EEXIST) => {
            openat(&parent, name, NO_FOLLOW | OFlag::O_DIRECTORY, Mode::empty())
        }
        Err(errno) => Err(errno),
    }
}
