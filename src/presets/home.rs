//! Carries the user's settings for an agent into the private home, without their credentials.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::{Mode, mkdirat};
use secrets::Vault;
use serde_json::{Map, Value};

use super::Settings;
use crate::files::View;
use crate::message::shown;
use crate::paths;
use crate::policy::{self, Policy};
use crate::project::Project;

const MOST_MEGABYTES: u64 = 16;

type Table = Map<String, Value>;

/// Returns warnings. An agent runs without its settings, and no promise rests on them.
pub fn prepare_home(project: &Project, policy: &Policy, view: &View, vault: &Vault) -> Vec<String> {
    let mut warnings = Vec::new();
    // With the host's own home granted, the agent has the files themselves.
    if view.access(&project.home.real).is_some() {
        return warnings;
    }
    for applied in &policy.presets {
        for settings in &applied.preset.settings {
            let source = project.state.home.join(&settings.file);
            let carried =
                carried(project, view, vault, settings, &source).unwrap_or_else(|error| {
                    warnings
                        .push(format!("your settings in {} stay out: {error:#}", shown(&source)));
                    Vec::new()
                });
            let credential = applied.credential.as_ref().map(|name| name.as_str());
            if let Err(error) = update(&view.private_home, settings, carried, credential) {
                let file = shown(&view.private_home.join(&settings.file));
                warnings.push(format!("cannot update {file}: {error:#}\nmend it or remove it"));
            }
        }
    }
    warnings
}

fn carried<'a>(
    project: &Project,
    view: &View,
    vault: &Vault,
    settings: &'a Settings,
    source: &Path,
) -> Result<Vec<(&'a str, Value)>> {
    let host = read(&project.resolve(source, &view.writable)?.real, source)?;
    let mut values = Vec::new();
    for key in &settings.carry {
        let Some(value) = lookup(&host, key) else {
            continue;
        };
        if let Some(secret) = vault.found_in(value.to_string().as_bytes()) {
            bail!("{key} holds the value of {secret}");
        }
        values.push((key.as_str(), value.clone()));
    }
    Ok(values)
}

/// What the agent has saved under other keys stays.
fn update(
    home: &Path,
    settings: &Settings,
    carried: Vec<(&str, Value)>,
    credential: Option<&str>,
) -> Result<()> {
    let old = read(&home.join(&settings.file), &settings.file)?;
    let mut new = old.clone();
    let first = settings.after_key.iter().filter(|_| credential.is_some());
    let fixed = settings.set.iter().chain(first).map(|(key, value)| (key.as_str(), value.clone()));
    for (key, value) in carried.into_iter().chain(fixed) {
        let (table, name) = place(&mut new, key)?;
        table.insert(name.into(), value);
    }
    for (key, value) in &settings.with_key {
        if let Some(credential) = credential {
            let value = value.to_string().replace("{credential}", credential).parse()?;
            let (table, name) = place(&mut new, key)?;
            table.insert(name.into(), value);
        } else if let Some(own) = lookup(&old, key)
            && (own == value || own.is_object())
        {
            let (table, name) = place(&mut new, key)?;
            table.remove(name);
        }
    }
    if new == old {
        return Ok(());
    }
    let text = match is_toml(&settings.file) {
        true => toml_edit::ser::to_string_pretty(&new)?,
        false => serde_json::to_string_pretty(&new)? + "\n",
    };
    write(home, &settings.file, &text)
}

fn lookup<'a>(table: &'a Table, key: &str) -> Option<&'a Value> {
    let mut names = key.split('.');
    let first = table.get(names.next()?)?;
    names.try_fold(first, |table, name| table.get(name))
}

/// The table that holds a dotted key, made if need be, and the key's last part.
fn place<'a, 'k>(table: &'a mut Table, key: &'k str) -> Result<(&'a mut Table, &'k str)> {
    let Some((first, rest)) = key.split_once('.') else { return Ok((table, key)) };
    let inner = table.entry(first).or_insert(Table::new().into()).as_object_mut();
    place(inner.with_context(|| format!("{first} is not a table"))?, rest)
}

/// Empty if there is no file. An error quotes none of it, as it may hold a credential.
fn read(real: &Path, name: &Path) -> Result<Table> {
    let bytes = match paths::read(real, MOST_MEGABYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Table::new()),
        bytes => bytes?,
    };
    let text = policy::decode(real, &bytes)?;
    if is_toml(name) || text.trim().is_empty() {
        return toml_edit::de::from_str(text).ok().context("it is not valid TOML");
    }
    let value = serde_json::from_str(text).context("it is not plain JSON")?;
    let Value::Object(table) = value else { bail!("it is not a JSON object") };
    Ok(table)
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|kind| kind == "toml")
}

/// Walks by descriptor and follows no link, as a sandbox may be changing the home meanwhile.
fn write(home: &Path, file: &Path, text: &str) -> Result<()> {
    let flags = OFlag::O_CLOEXEC | OFlag::O_NOFOLLOW;
    let enter = |parent: OwnedFd, name| match mkdirat(&parent, name, Mode::S_IRWXU) {
        Ok(()) | Err(Errno::EEXIST) => {
            openat(&parent, name, flags | OFlag::O_DIRECTORY, Mode::empty())
        }
        Err(errno) => Err(errno),
    };
    let mut names = file.iter();
    let name = names.next_back().context("it has no name")?;
    let directory = names.try_fold(open(home, flags, Mode::empty())?, enter)?;
    let draft = format!(".sandbox-{}", jiff::Timestamp::now().as_nanosecond());
    let new = flags | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
    File::from(openat(&directory, draft.as_str(), new, Mode::S_IRUSR | Mode::S_IWUSR)?)
        .write_all(text.as_bytes())?;
    Ok(renameat(&directory, draft.as_str(), &directory, name)?)
}
