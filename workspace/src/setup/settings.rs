//! Chooses which of the user's settings for an agent go into the private home.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use policy::AppliedPreset;
use policy::presets::setup::{HostSettings, SettingsFile};
use serde_json::Value;

use super::masking::is_plain;
use super::named::{Expected, Source};
use super::shown::Shower;
use crate::agent_settings::{Table, dotted, leaves};
use crate::left_out::{LeftOut, Why};

/// A variable with one of these in its name tells programs of the proxy, the CAs or the directories.
const VARIABLES_OF_SANDBOX: [&str; 8] =
    ["_CA_", "_CAINFO", "_CERT", "_PROXY", "CONFIG_DIR", "GIT_CONFIG", "SSH_AUTH_SOCK", "TMPDIR"];

/// Goes through one of the user's files.
struct Chooser<'a, 'b> {
    shower: &'a mut Shower<'b>,
    rules: &'static SettingsFile,
    file: &'a Path,
    source: Source,
}

/// Returns the values to carry for each of the preset's files, and shows the files that they name.
pub(super) fn choose(shower: &mut Shower<'_>, applied: &AppliedPreset) -> Vec<Table> {
    let files = applied.preset.settings.iter().zip(&applied.host_settings);
    let choose_one = |(rules, host): (&'static SettingsFile, &HostSettings)| {
        let mut earlier = applied.preset.settings.iter();
        let rules = earlier.find(|other| Some(&other.file) == rules.like.as_ref()).unwrap_or(rules);
        let source = Source { may_be_planted: host.may_be_planted, is_essential: true };
        let mut chooser = Chooser { shower, rules, file: &host.path, source };
        host.table.as_ref().map(|table| chooser.choose(table)).unwrap_or_default()
    };
    files.map(choose_one).collect()
}

impl Chooser<'_, '_> {
    fn choose(&mut self, table: &Table) -> Table {
        let (rules, is_nested) = (self.rules, self.shower.spec.policy().nested);
        let (mut chosen, mut told) = (Table::new(), BTreeSet::new());
        for (key, value) in leaves(table) {
            let is_in = |list: &[String]| list.iter().any(|pattern| covers(pattern, &key));
            let is_of_sandbox = rules
                .unless_nested
                .keys()
                .any(|own| covers(own.split('.').next().unwrap_or(own), &key));
            let reason = rules.leave_out.iter().find(|(pattern, _)| covers(pattern, &key));
            let is_named = [&rules.carry, &rules.commands, &rules.paths, &rules.directories]
                .into_iter()
                .any(|list| is_in(list));

            let kept = if is_of_sandbox || is_nested && is_in(&rules.if_nested) {
                is_nested.then(|| value.clone())
            } else if is_in(&rules.ignore)
                || is_in(&rules.if_nested)
                || !self.is_for_this_project(&key, value)
            {
                None
            } else if let Some((name, reason)) = reason {
                self.leave_out_once(&mut told, name, Why::ByPreset(reason))
            } else if rules.variables.as_ref().is_some_and(|table| covers(table, &key)) {
                self.variable(&key, value)
            } else if is_named {
                self.with_named_files(&key, value)
            } else if rules.is_state {
                None
            } else if is_plain(key[0], &table[key[0]]) {
                Some(value.clone())
            } else {
                // A part of a table could be invalid without the rest.
                self.leave_out_once(&mut told, key[0], Why::UnknownSetting)
            };
            chosen.extend(kept.map(|value| (self.key_inside(&key), value)));
        }
        chosen
    }

    fn leave_out_once(
        &mut self,
        told: &mut BTreeSet<String>,
        name: &str,
        why: Why,
    ) -> Option<Value> {
        if told.insert(name.into()) {
            self.shower.left_out.push(LeftOut::setting(name, self.file, why));
        }
        None
    }

    /// Other projects' paths are not the agent's business. And what the user has not agreed to outside
    /// must not take back what they have agreed to inside.
    fn is_for_this_project(&self, key: &[&str], value: &Value) -> bool {
        let path = match (self.rules.by_project.as_deref(), key) {
            (Some(""), [path, ..]) => Path::new(path),
            (Some(table), [first, path, ..]) if table == *first => Path::new(path),
            _ => return true,
        };
        let path = if value == "TRUST_PARENT" { path.parent().unwrap_or(path) } else { path };
        let project = self.shower.project;
        let main_checkout = self.shower.view.repository.as_deref().and_then(Path::parent);
        let is_near = project.directory.starts_with(path)
            || project.workspace.as_ref().is_some_and(|top| path.starts_with(top))
            || main_checkout == Some(path);
        is_near && *value != false && value.as_array().is_none_or(|items| !items.is_empty())
    }

    fn variable(&mut self, key: &[&str], value: &Value) -> Option<Value> {
        let (name, policy) = (*key.last()?, self.shower.spec.policy());
        let why = if self.shower.preset.decides_on_key(name) {
            Why::VariableOfKey
        } else if VARIABLES_OF_SANDBOX.iter().any(|part| name.to_uppercase().contains(part))
            || name == "HOME"
        {
            Why::VariableOfSandbox
        } else {
            // The policy has the last word, and the user need not be told of their own choice.
            return name.parse().map_or(true, |name| !policy.defines(&name)).then(|| value.clone());
        };
        self.shower.left_out.push(LeftOut::setting(&key.join("."), self.file, why));
        None
    }

    /// Shows the files that a value names. Returns the value, without what the agent would fail on.
    fn with_named_files(&mut self, key: &[&str], value: &Value) -> Option<Value> {
        let rules = self.rules;
        let is_in = |list: &[String]| list.iter().any(|pattern| covers(pattern, key));
        if is_in(&rules.directories) {
            let items = value.as_array()?.iter().filter(|item| self.is_granted(item));
            return Some(items.cloned().collect());
        }
        let mut is_complete = true;
        for text in texts_in(value) {
            if is_in(&rules.commands) {
                self.shower.show_scripts(text, self.source);
            }
            // OpenCode puts a file's content in the place of `{file:PATH}`.
            for name in
                text.split("{file:").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0))
            {
                is_complete &= self.show_path(name);
            }
            if is_in(&rules.paths) {
                is_complete &= self.show_path(text) || key.len() > 1 || !value.is_string();
            }
        }
        is_complete.then(|| value.clone())
    }

    /// Returns false if the host has the path, and the sandbox does not.
    fn show_path(&mut self, name: &str) -> bool {
        let base = self.file.parent().unwrap_or(self.file);
        let path = self.shower.project.absolute(name.trim_start_matches("file://").as_ref(), base);
        // Of a pattern such as `~/rules/*.md`, the directory is shown.
        let path = PathBuf::from_iter(
            path.iter().take_while(|name| !name.as_encoded_bytes().contains(&b'*')),
        );
        let is_project_pattern = path == base;
        is_project_pattern
            || !path.exists()
            || self.shower.show_named(&path, Expected::AnyPart, self.source)
    }

    fn is_granted(&mut self, item: &Value) -> bool {
        let project = self.shower.project;
        let path = project.absolute(item.as_str().unwrap_or_default().as_ref(), &project.directory);
        let Ok(real) = path.canonicalize() else { return false };
        let is_granted = self.shower.is_visible(&real)
            || policy::system::SCRATCH.iter().any(|own| real == Path::new(own));
        if !is_granted {
            self.shower.left_out.push(LeftOut::file(path, Why::NotGranted(real)));
        }
        is_granted
    }

    /// Codex remembers its trust in a hook under the path of the hook's file, which is in the usual
    /// directory inside.
    fn key_inside(&self, key: &[&str]) -> String {
        let Shower { directory, preset, view, .. } = &*self.shower;
        let moved = |name: &&str| match Path::new(name).strip_prefix(directory) {
            Ok(rest) if key[0] == "hooks" => {
                view.home.join(&preset.directory).join(rest).to_string_lossy().into()
            }
            _ => (*name).to_owned(),
        };
        dotted(key.iter().map(moved))
    }
}

/// Whether `key` is at or under a dotted key of a preset's.
fn covers(pattern: &str, key: &[&str]) -> bool {
    let mut names = key.iter();
    pattern
        .split('.')
        .all(|wanted| names.next().is_some_and(|name| wanted == "*" || wanted == *name))
}

fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(texts_in).collect(),
        Value::Object(table) => table.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}
