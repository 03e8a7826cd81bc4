//! Readies the private home for a run: it gets the user's settings for an agent, without their
//! credentials, and loses what earlier runs' mounts have left behind.

use std::path::Path;

use common::paths;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::fstatat;
use nix::unistd::{UnlinkatFlags, unlinkat};
use policy::RunSpec;
use policy::presets::SettingsFile;
use secrets::{Name, Vault};
use serde_json::Value;

use crate::agent_settings::{self, SettingsError, Table};
use crate::git;
use crate::view::View;
use crate::warning::Warning;

/// Claude Code remembers a key that the user has approved by this many of its last characters.
const PLACEHOLDER_END_LEN: usize = 20;

/// Writes git's and the presets' settings files into the private home. A failure is only a warning: an
/// agent runs without its settings, and no protection depends on them. `logged_in` names the presets
/// whose agent has been given a login.
pub fn write_settings(
    spec: &RunSpec,
    view: &View,
    vault: &Vault,
    logged_in: &[&str],
) -> Vec<Warning> {
    let (project, policy) = (spec.project(), spec.policy());
    let mut warnings = Vec::from_iter(git::settings::write_global(view));
    for applied in &policy.presets {
        for settings in &applied.preset.settings {
            let on_host = project.state.home.join(&settings.file);
            if !view.is_private(&project.home.real.join(&settings.file)) {
                warnings.push(Warning::SettingsGranted(on_host));
                continue;
            }
            let mut for_run =
                carried(spec, view, vault, settings, &on_host).unwrap_or_else(|cause| {
                    warnings.push(Warning::SettingsNotCarried { file: on_host.clone(), cause });
                    Table::new()
                });
            for_run.extend(settings.set.clone());
            if !policy.nested {
                for_run.extend(settings.unless_nested.clone());
            }
            let mut for_good = Table::new();
            if let Some(credential) = &applied.credential {
                for_run.extend(values_with_key(settings, credential, vault));
                for_good.extend(settings.kept_after_key.clone());
            }
            if logged_in.contains(&applied.preset.name) {
                for_run.extend(settings.with_login.clone());
                for_good.extend(settings.kept_after_login.clone());
            }
            if let Err(cause) =
                agent_settings::update(&view.private_home, &settings.file, for_run, for_good)
            {
                let file = view.private_home.join(&settings.file);
                warnings.push(Warning::SettingsNotUpdated { file, cause });
            }
        }
    }
    warnings
}

/// The values that are copied from the user's own file. If one holds a secret, none is.
fn carried(
    spec: &RunSpec,
    view: &View,
    vault: &Vault,
    settings: &SettingsFile,
    on_host: &Path,
) -> Result<Table, SettingsError> {
    let real = spec.project().resolve(on_host, &view.writable)?.real;
    let users = agent_settings::read_host_file(on_host, &real)?;
    let if_nested = settings.unless_nested.keys().filter(|_| spec.policy().nested);
    let mut values = Table::new();
    for key in settings.carry.iter().chain(if_nested) {
        let Some(value) = agent_settings::lookup(&users, key) else { continue };
        if let Some(secret) = vault.found_in(value.to_string().as_bytes()) {
            return Err(SettingsError::HoldsSecret { key: key.clone(), secret: secret.clone() });
        }
        values.insert(key.clone(), value.clone());
    }
    Ok(values)
}

/// The preset's `with_key`, filled in for the run's key.
fn values_with_key(settings: &SettingsFile, credential: &Name, vault: &Vault) -> Table {
    let placeholder = vault.placeholders().find(|(name, _)| *name == credential);
    let placeholder = placeholder.map_or("", |(_, text)| text);
    let start = placeholder.len().saturating_sub(PLACEHOLDER_END_LEN);
    let end = &placeholder[placeholder.floor_char_boundary(start)..];
    let mut values = Table::from_iter(settings.with_key.clone());
    for value in values.values_mut() {
        fill_in(value, credential.as_str(), end);
    }
    values
}

fn fill_in(value: &mut Value, credential: &str, end: &str) {
    match value {
        Value::String(text) if text == "{end}" => *text = end.into(),
        Value::String(text) => *text = text.replace("{credential}", credential),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(item, credential, end)),
        Value::Object(table) => table.values_mut().for_each(|item| fill_in(item, credential, end)),
        _ => {}
    }
}

/// Removes the mount points that earlier runs have left for the user's instructions. Call it before
/// this run's mounts are made.
///
/// Mounting a file leaves an empty file behind. Once the user has removed their own file, the empty
/// one would make the agent ignore its other instructions. An empty directory does no such harm, and
/// another run may have a mount on it, so it stays unless a file must be mounted there now.
pub fn remove_stale_mount_points(spec: &RunSpec, view: &View) {
    let presets = spec.policy().presets.iter().map(|applied| applied.preset);
    for (preset, name) in
        presets.flat_map(|preset| preset.show.iter().map(move |name| (preset, name)))
    {
        let top = view.private_home.join(&preset.directory).join(name.trim_end_matches("/*"));
        for on_host in paths::entries(&top).chain([top.clone()]) {
            let Ok(from_home) = on_host.strip_prefix(&view.private_home) else { continue };
            let inside = spec.project().home.real.join(from_home);
            if view.is_private(&inside) && view.mounts_under(&inside).next().is_none() {
                remove_if_empty(&on_host, UnlinkatFlags::NoRemoveDir);
            } else if inside.is_file() {
                remove_if_empty(&on_host, UnlinkatFlags::RemoveDir);
            }
        }
    }
}

/// Follows no symbolic link, because a sandbox can write the private home.
fn remove_if_empty(path: &Path, kind: UnlinkatFlags) {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return };
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let Ok(parent) = openat2(AT_FDCWD, parent, how) else { return };
    // The kernel itself refuses to remove a directory that is not empty.
    if matches!(kind, UnlinkatFlags::RemoveDir)
        || fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(|file| file.st_size == 0)
    {
        let _ = unlinkat(&parent, name, kind);
    }
}
