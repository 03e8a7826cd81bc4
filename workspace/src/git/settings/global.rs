//! Keeps `~/.gitconfig` in the private home up to date with the user's settings.
//!
//! What a command has set with `git config --global` stays, until the user changes that setting
//! outside. What a command has removed comes back, so that no run loses a filter through an earlier one.

use std::io::{self, ErrorKind};
use std::path::Path;

use common::paths;

use crate::git::merge::{self, Settings};
use crate::view::View;
use crate::warning::Warning;

/// The file's name in the home.
pub const NAME: &str = ".gitconfig";
/// The name of the generated file with the user's settings. git does not read it.
pub const GENERATED_NAME: &str = "gitconfig-global";
/// The user's settings as the last run got them. The difference to [`NAME`] is the command's work.
const BASE_NAME: &str = ".gitconfig.base";
const MAX_FILE_MEGABYTES: u64 = 1;
/// More changes than this are dropped, because applying them takes quadratic time.
const MAX_CHANGES: usize = 1000;

/// Call it after the generated files have been checked for the values of secrets.
pub(crate) fn write_global(view: &View) -> Option<Warning> {
    let text = view.generated_files.get(GENERATED_NAME)?;
    let cause = update(&view.private_home, text.as_bytes()).err()?;
    Some(Warning::GitConfigNotWritten { file: view.private_home.join(NAME), cause })
}

fn update(home: &Path, users: &[u8]) -> io::Result<()> {
    let read = |name| paths::read(&home.join(name), MAX_FILE_MEGABYTES).unwrap_or_default();
    let (base, present) = (read(BASE_NAME), read(NAME));
    if base == users && (present == users || users.is_empty()) {
        return Ok(());
    }
    let parse = |text: &[u8]| merge::settings(text).unwrap_or_default();
    let (old, new) = (parse(&base), parse(users));
    let mut changes = merge::changes(&old, &parse(&present));
    changes.retain(|name, values| !values.is_empty() && old.get(name) == new.get(name));
    if changes.len() > MAX_CHANGES {
        changes = Settings::new();
    }
    let merged = merge::apply(users, &changes).ok_or(ErrorKind::InvalidData)?;
    for (name, before, after) in [(NAME, &present, &merged[..]), (BASE_NAME, &base, users)] {
        if before != after {
            paths::replace(&home.join(name), after, 0o600)?;
        }
    }
    Ok(())
}
