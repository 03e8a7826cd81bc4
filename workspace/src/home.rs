//! Readies the private home for a run: it gets the user's settings for an agent, without their
//! credentials, and loses what earlier runs' mounts have left behind.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::paths;
use policy::presets::setup::SettingsFile;
use policy::{AppliedPreset, RunSpec, mcp_offer};
use secrets::{Name, Vault};
use serde_json::Value;

use crate::agent_settings::{self, Table, dotted, names};
use crate::git;
use crate::left_out::{LeftOut, Why};
use crate::private::write_record;
use crate::private_home;
use crate::programs::clear_mount_points;
use crate::setup::{self, Masking};
use crate::view::{Setup, View};
use crate::warning::Warning;

/// Claude Code remembers a key that the user has approved by this many of its last characters.
const PLACEHOLDER_END_LEN: usize = 20;

/// What a run brings to its private home.
pub struct Inputs<'a> {
    /// The run's secrets.
    pub vault: &'a Vault,
    /// The secrets of its MCP servers.
    pub withheld: &'a Vault,
    /// The presets whose agent has been given a login.
    pub logged_in: &'a [&'a str],
    /// Whether the user sees the warnings. What they have been told is left out is not listed again.
    pub has_audience: bool,
}

/// The result of [`fill`].
pub struct Filled {
    /// What the user should know.
    pub warnings: Vec<Warning>,
    /// What must run inside before the agent starts.
    pub prelude: Option<Prelude>,
}

/// A preset's script that makes its agent take note of copied conversations.
pub struct Prelude {
    /// The text for `sh`. It calls the agent as `agent`.
    pub script: &'static str,
    /// The script's arguments.
    pub files: Vec<PathBuf>,
}

/// Removes the mount points that earlier runs have left for the user's set-up and tools. Call it before
/// this run's mounts are made.
pub fn remove_stale_mount_points(spec: &RunSpec, view: &View) {
    setup::remove_stale_mount_points(spec, view);
    clear_mount_points(view);
}

/// Writes git's settings and the agents' set-up into the private home. A failure is only a warning: an
/// agent runs without its settings, and no protection depends on them.
pub fn fill(spec: &RunSpec, view: &Arc<View>, inputs: &Inputs<'_>) -> Filled {
    let mut prelude = None;
    let mut warnings = Vec::from_iter(git::settings::write_global(view));
    let masking = Masking::new(inputs.vault, inputs.withheld);
    for (applied, setup) in setups(spec, view) {
        let preset = applied.preset;
        let record = spec
            .project()
            .state
            .setup_records(&view.private_home)
            .join(format!("{}.json", preset.name));
        let (carried, mut left_out) = masked_settings(applied, setup, &masking);
        warnings.extend(unreadable_settings(applied));
        for (index, values) in carried.into_iter().enumerate() {
            warnings.extend(write_settings(spec, view, inputs, applied, index, values).err());
        }
        left_out.extend(setup::carry_copies(spec, view, preset, &masking));
        let conversations =
            setup::carry_conversations(spec, view, applied, &masking, !paths::exists(&record));
        left_out.extend(conversations.left_out);
        let script =
            preset.conversations.as_ref().and_then(|conversations| conversations.import.as_deref());
        if let Some(script) = script.filter(|_| !conversations.copied.is_empty()) {
            prelude = Some(Prelude { script, files: conversations.copied });
        }
        if inputs.has_audience && is_news(&record, &left_out) {
            warnings.push(Warning::SetupLeftOut {
                preset: preset.name,
                about: &preset.about,
                items: left_out,
            });
        }
    }
    Filled { warnings, prelude }
}

/// What an agent gets of the user's set-up, for `sandbox setup`.
pub struct Overview {
    /// The real paths of the files and directories that are shown.
    pub shown: Vec<PathBuf>,
    /// Each settings file, with the names of the settings that are carried from it.
    pub settings: Vec<(PathBuf, Vec<String>)>,
    /// What stays out.
    pub left_out: Vec<LeftOut>,
    /// The files that cannot be read.
    pub warnings: Vec<Warning>,
}

/// Describes the set-up of the agent with the preset `name`. It changes no file.
pub fn overview(spec: &RunSpec, view: &Arc<View>, name: &str) -> Option<Overview> {
    let (applied, setup) = setups(spec, view).find(|(_, setup)| setup.preset == name)?;
    let vault = Vault::empty();
    let masking = Masking::new(&vault, &vault);
    let (carried, mut left_out) = masked_settings(applied, setup, &masking);
    left_out.extend(setup::carry_conversations(spec, view, applied, &masking, true).left_out);
    // Of a table by project, the user wants to know what is in this project's entry.
    let top_names = |(values, rules): (Table, &SettingsFile)| {
        let top = |mut names: Vec<String>| {
            let is_by_project = names.len() > 2 && rules.by_project.as_ref() == names.first();
            names.swap_remove(if is_by_project { 2 } else { 0 })
        };
        let mut found = Vec::from_iter(values.keys().map(|key| top(names(key))));
        found.dedup();
        found
    };
    let settings = applied
        .host_settings
        .iter()
        .map(|host| host.path.clone())
        .zip(carried.into_iter().zip(&applied.preset.settings).map(top_names));
    Some(Overview {
        shown: setup.shown.clone(),
        settings: settings.filter(|(_, names)| !names.is_empty()).collect(),
        left_out,
        warnings: unreadable_settings(applied).collect(),
    })
}

fn setups<'a>(
    spec: &'a RunSpec,
    view: &'a View,
) -> impl Iterator<Item = (&'a AppliedPreset, &'a Setup)> {
    spec.policy().presets.iter().filter_map(|applied| {
        Some((applied, view.setups.iter().find(|setup| setup.preset == applied.preset.name)?))
    })
}

fn unreadable_settings(applied: &AppliedPreset) -> impl Iterator<Item = Warning> {
    applied.host_settings.iter().filter_map(|host| {
        Some(Warning::SettingsNotCarried {
            file: host.path.clone(),
            cause: host.table.as_ref().err()?.clone(),
        })
    })
}

/// The values for each of the preset's files, and all that stays out so far.
fn masked_settings(
    applied: &AppliedPreset,
    setup: &Setup,
    masking: &Masking<'_>,
) -> (Vec<Table>, Vec<LeftOut>) {
    let (mut tables, mut left_out) = (Vec::new(), setup.left_out.clone());
    for ((rules, host), chosen) in
        applied.preset.settings.iter().zip(&applied.host_settings).zip(&setup.settings)
    {
        let mut table = Table::new();
        for (key, value) in chosen {
            let (key, value, has_changed) =
                mask_setting(masking, rules, &host.path, key, value.clone());
            left_out.extend(
                has_changed.then(|| {
                    LeftOut::setting(&names(&key).join("."), &host.path, Why::TokenMasked)
                }),
            );
            table.insert(key, value);
        }
        tables.push(table);
    }
    (tables, left_out)
}

/// A name can hold a token too, as in a permission for a whole command line.
fn mask_setting(
    masking: &Masking<'_>,
    rules: &SettingsFile,
    file: &Path,
    key: &str,
    mut value: Value,
) -> (String, Value, bool) {
    let masked_names = Vec::from_iter(
        names(key).into_iter().map(|name| masking.text(file, "", &name).unwrap_or(name)),
    );
    let last = masked_names.last().cloned().unwrap_or_default();
    let is_variable =
        rules.variables.as_ref().is_some_and(|table| key.starts_with(&format!("{table}.")));
    let has_changed = match is_variable {
        true => masking.variable(file, &last, &mut value),
        false => masking.value(file, &last, &mut value),
    };
    let masked_key = dotted(masked_names);
    let has_changed = has_changed || masked_key != key;
    (masked_key, value, has_changed)
}

/// Writes the preset's settings file `index`, with the user's values `for_run` and the preset's own.
fn write_settings(
    spec: &RunSpec,
    view: &View,
    inputs: &Inputs<'_>,
    applied: &AppliedPreset,
    index: usize,
    mut for_run: Table,
) -> Result<(), Warning> {
    let (settings, host) = (&applied.preset.settings[index], &applied.host_settings[index]);
    if !view.is_private(&spec.project().home.real.join(&settings.file)) {
        return if host.path.exists() {
            Err(Warning::SettingsGranted(host.path.clone()))
        } else {
            Ok(())
        };
    }
    for_run.extend(settings.set.clone());
    if settings.lists_servers {
        let servers = mcp_offer::own_servers(spec.policy(), applied);
        for_run.extend(servers.into_iter().map(|(names, entry)| (dotted(names), entry)));
    }
    for (key, values) in &settings.set_without {
        if !host.table.as_ref().is_ok_and(|table| table.contains_key(key)) {
            for_run.extend(values.clone());
        }
    }
    if !spec.policy().nested {
        for_run.extend(settings.unless_nested.clone());
    }
    let mut for_good = Table::new();
    if let Some(credential) = &applied.credential {
        for_run.extend(values_with_key(settings, credential, inputs.vault));
        for_good.extend(settings.kept_after_key.clone());
    }
    if inputs.logged_in.contains(&applied.preset.name) {
        for_run.extend(settings.with_login.clone());
        for_good.extend(settings.kept_after_login.clone());
    }
    let (home, file) = (&view.private_home, view.private_home.join(&settings.file));
    let update = || agent_settings::update(home, settings, for_run.clone(), for_good.clone());
    let Err(cause) = update() else { return Ok(()) };
    // By breaking its copy, a command could keep the user's hooks and rules out of all later runs.
    let is_replaced = !settings.is_state
        && host.table.as_ref().is_ok_and(|table| !table.is_empty())
        && private_home::set_aside(home, &settings.file).is_ok()
        && update().is_ok();
    Err(match is_replaced {
        true => Warning::SettingsReplaced { file, cause },
        false => Warning::SettingsNotUpdated { file, cause },
    })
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

/// Whether the list has an item that is not in `record` yet. It is there afterwards.
fn is_news(record: &Path, items: &[LeftOut]) -> bool {
    let bytes = fs::read(record).ok();
    let mut told: BTreeSet<String> =
        serde_json::from_slice(bytes.as_deref().unwrap_or_default()).unwrap_or_default();
    let count = told.len();
    told.extend(items.iter().map(ToString::to_string));
    if told.len() > count || bytes.is_none() {
        // If this fails, the user is only told again.
        let _ = write_record(record, &serde_json::to_vec(&told).unwrap_or_default());
    }
    told.len() > count
}
