//! Carries the user's settings for an agent into the private home, without their credentials.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail};
use common::paths;
use common::text::shown;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, open, openat, openat2, renameat};
use nix::sys::stat::{Mode, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};
use policy::presets::Settings;
use policy::settings::Format;
use policy::{Project, RunSpec};
use secrets::Vault;
use serde_json::{Map, Value};

use crate::view::View;

const MOST_MEGABYTES: u64 = 16;

type Table = Map<String, Value>;

/// Returns warnings. An agent runs without its settings, and no promise rests on them.
pub fn prepare(spec: &RunSpec, view: &View, vault: &Vault) -> Vec<String> {
    let (project, policy) = (spec.project(), spec.policy());
    let mut warnings = Vec::new();
    for applied in &policy.presets {
        for settings in &applied.preset.settings {
            let source = project.state.home.join(&settings.file);
            if !view.is_private(&project.home.real.join(&settings.file)) {
                warnings.push(format!(
                    "{} is granted, so the preset's settings for it do not apply",
                    shown(&source)
                ));
                continue;
            }
            let keys = settings
                .carry
                .iter()
                .chain(settings.unless_nested.keys().filter(|_| policy.nested));
            let mut values = carried(project, view, vault, keys, &source).unwrap_or_else(|error| {
                warnings.push(format!("your settings in {} stay out: {error:#}", shown(&source)));
                Table::new()
            });
            values.extend(settings.set.clone());
            values.extend(settings.unless_nested.clone().into_iter().filter(|_| !policy.nested));
            let credential = applied.credential.as_ref().map(|name| {
                let placeholder =
                    vault.placeholders().find(|(own, _)| *own == name).map_or("", |(_, text)| text);
                (
                    name.as_str(),
                    &placeholder
                        [placeholder.floor_char_boundary(placeholder.len().saturating_sub(20))..],
                )
            });
            if let Err(error) = update(&view.private_home, settings, values, credential) {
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
    keys: impl Iterator<Item = &'a String>,
    source: &Path,
) -> Result<Table> {
    let format = if is_toml(source) { Format::Toml } else { Format::Json };
    let host =
        read_with(&project.resolve(source, &view.writable)?.real, |text| format.parse(text))?;
    let mut values = Table::new();
    for (key, value) in keys.filter_map(|key| Some((key, lookup(&host, key)?))) {
        if let Some(secret) = vault.found_in(value.to_string().as_bytes()) {
            bail!("{key} holds the value of {secret}");
        }
        values.insert(key.clone(), value.clone());
    }
    Ok(values)
}

/// What the agent has saved stays. What the last run has set and this one does not is taken back.
fn update(
    home: &Path,
    settings: &Settings,
    mut values: Table,
    credential: Option<(&str, &str)>,
) -> Result<()> {
    let record = settings.file.with_added_extension("set-by-sandbox");
    let old = read(&home.join(&settings.file), &settings.file)?;
    let last = read(&home.join(&record), &record).unwrap_or_default();
    let mut new = old.clone();
    for (key, _) in last.iter().filter(|(key, value)| lookup(&old, key) == Some(value)) {
        let (table, name) = place(&mut new, key)?;
        table.remove(name);
    }
    for ((key, value), (name, end)) in
        settings.with_key.iter().filter_map(|entry| Some((entry, credential?)))
    {
        values.insert(
            key.clone(),
            value
                .to_string()
                .replace("{credential}", name)
                .replace("\"{end}\"", &Value::from(end).to_string())
                .parse()?,
        );
    }
    for (key, value) in
        values.iter().chain(settings.after_key.iter().filter(|_| credential.is_some()))
    {
        let (table, name) = place(&mut new, key)?;
        table.insert(name.into(), value.clone());
    }
    if new != old {
        let text = match is_toml(&settings.file) {
            true => toml::to_string_pretty(&new)?,
            false => serde_json::to_string_pretty(&new)? + "\n",
        };
        write(home, &settings.file, &text)?;
    }
    if values != last { write(home, &record, &serde_json::to_string(&values)?) } else { Ok(()) }
}

/// A mount leaves an empty file, which would hide the agent's other instructions once the user has
/// removed theirs. An empty directory hides nothing, and another run may have a mount on it.
/// It must run before this run's mounts are made.
pub fn sweep(spec: &RunSpec, view: &View) {
    let (project, policy) = (spec.project(), spec.policy());
    let presets = policy.presets.iter().map(|applied| applied.preset);
    for (preset, name) in presets.flat_map(|own| own.show.iter().map(move |name| (own, name))) {
        let top = preset.directory.join(name.trim_end_matches("/*"));
        let entries = fs::read_dir(view.private_home.join(&top)).into_iter().flatten().flatten();
        for path in entries.map(|entry| top.join(entry.file_name())).chain([top.clone()]) {
            let inside = project.home.real.join(&path);
            let place = view.private_home.join(path);
            if view.is_private(&inside)
                && !view.mounts().any(|(mount, _)| mount.path.starts_with(&inside))
            {
                let _ = remove_if_empty(&place, UnlinkatFlags::NoRemoveDir);
            } else if inside.is_file() {
                // What was a directory is a file now, which cannot be mounted on a directory.
                let _ = remove_if_empty(&place, UnlinkatFlags::RemoveDir);
            }
        }
    }
}

fn remove_if_empty(path: &Path, kind: UnlinkatFlags) -> Option<()> {
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let (parent, name) = (openat2(AT_FDCWD, path.parent()?, how).ok()?, path.file_name()?);
    // The kernel itself refuses to remove a directory that is not empty.
    let may_go = matches!(kind, UnlinkatFlags::RemoveDir)
        || fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW).ok()?.st_size == 0;
    may_go.then(|| unlinkat(&parent, name, kind))?.ok()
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

/// For a file that is written back, and would lose its comments then.
fn read(real: &Path, name: &Path) -> Result<Table> {
    read_with(real, |text| match is_toml(name) {
        true => Format::Toml.parse(text),
        false => serde_json::from_str(text).context("it is not plain JSON"),
    })
}

/// Empty if there is no file. An error quotes none of it, as it may hold a credential.
fn read_with(real: &Path, parse: impl Fn(&str) -> Result<Value>) -> Result<Table> {
    let bytes = match paths::read(real, MOST_MEGABYTES) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Table::new()),
        bytes => bytes?,
    };
    let text = policy::settings::decode(real, &bytes)?;
    match (!text.trim().is_empty()).then(|| parse(text)).transpose()? {
        None | Some(Value::Null) => Ok(Table::new()),
        Some(Value::Object(table)) => Ok(table),
        Some(_) => bail!("it is not a JSON object"),
    }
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
