//! Changes a policy file, and keeps its comments and its trust.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use common::text::shown;
use common::{control, paths};
use netpolicy::{Effect, Rule};
use nix::fcntl::OFlag;
use toml_edit::{Array, DocumentMut, Item, Table};

use super::{Policy, trust};
use crate::flags::Flags;
use crate::project::Project;
use crate::settings::decode;
use crate::spec;
use crate::trust::OnUntrusted;

/// Edits the named file, or else the workspace's, and returns its path. `edit` gets the policy as
/// it is, and that path. No run is told.
pub fn change(
    project: &Project,
    file: Option<PathBuf>,
    edit: impl FnOnce(&Policy, &Path, &mut DocumentMut) -> Result<()>,
) -> Result<PathBuf> {
    let flags = Flags::with_file(file);
    let named = flags.file.as_ref().map(|file| project.absolute(file, &project.directory));
    let mut policy = match named.filter(|file| !paths::exists(file)) {
        Some(file) => Policy {
            file: Some(project.resolve(&file, &[])?.real),
            named: true,
            ..Policy::default()
        },
        None => spec::merge(project, &flags, OnUntrusted::Refuse)?,
    };
    let path = spec::policy_path(project, &policy).context(
        "this directory is no workspace: change to a project's, or name a file with --policy",
    )?;

    let old = policy.files.remove(&path).unwrap_or_default();
    let text = decode(&path, &old)?;
    let mut document: DocumentMut = text.replace("\r\n", "\n").parse()?;
    let before = document.to_string();
    edit(&policy, &path, &mut document)?;
    let edited = document.to_string();
    if edited == before {
        return Ok(path);
    }
    let edited = if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited };
    let byte_order_mark = &old[..old.len() - text.len()];
    let edited = [byte_order_mark, edited.as_bytes()].concat();

    // What is trusted is made from the trusted bytes, whatever the disk holds by now.
    policy.files.insert(path.clone(), edited.clone());
    let checked = Policy::from_file(project, &path, policy.files)?;
    checked.validate()?;
    let mode = path.metadata().map_or(0o644, |file| file.permissions().mode());
    // A new file in its place would not be read-only in the sandboxes that are running with it.
    let written = match policy.named && paths::exists(&path) {
        true => paths::open(&path, OFlag::O_WRONLY).and_then(|mut file| {
            file.write_all(&edited).and_then(|()| file.set_len(edited.len() as u64))
        }),
        false => paths::replace(&path, &edited, mode),
    };
    written.with_context(|| format!("cannot write {}", shown(&path)))?;
    if !policy.named {
        trust::remember(&project.state.trust_record(&path), &checked.files)?;
    }
    Ok(path)
}

/// Adds allow rules to the named file, or else to the workspace's, and to the runs that use it. Returns what there is to tell the user.
pub fn add_rules(
    project: &Project,
    file: Option<PathBuf>,
    rules: &[String],
) -> Result<Vec<String>> {
    let (mut new, mut messages) = (Vec::new(), Vec::new());
    let path = change(project, file, |policy, path, document| {
        for text in rules {
            let rule = Rule::parse(text, Effect::Allow)
                .map_err(|error| anyhow!("{}: {error}", common::text::shell_words(&[text])))?;
            if let Some(deny) = policy.network.deny.iter().find(|deny| deny.covers(&rule)) {
                bail!(
                    "\"{rule}\" would have no effect, as deny has \"{deny}\": edit {}",
                    shown(path)
                );
            } else if policy.network.allow.contains(&rule) {
                messages.push(format!("\"{rule}\" is allowed already"));
            } else if !new.contains(&rule.to_string()) {
                new.push(rule.to_string());
            }
        }
        new.iter().try_for_each(|rule| allow(document, rule))
    })?;
    for rule in &new {
        lens::trail::note(&project.state, "allow", rule, &format!("in {}", shown(&path)));
    }
    if !new.is_empty() {
        messages.push(format!("allowed {} in {}", new.join(", "), shown(&path)));
    }
    Ok([messages, control::reload(&project.state, &path)?].concat())
}

/// Adds to `allow` under `[network]`.
pub fn allow(document: &mut DocumentMut, rule: &str) -> Result<()> {
    let network = document.entry("network").or_insert(Item::Table(Table::new()));
    let allow = network["allow"].or_insert(toml_edit::value(Array::new()));
    append(allow.as_array_mut().context("allow must be a list")?, rule);
    Ok(())
}

/// In a list with one rule a line, a comment after the last rule stays with that rule.
fn append(list: &mut Array, rule: &str) {
    let text = |raw: Option<&toml_edit::RawString>| {
        raw.and_then(|raw| raw.as_str()).unwrap_or_default().to_owned()
    };
    let (before, after) = list
        .iter()
        .last()
        .map(|last| (text(last.decor().prefix()), text(last.decor().suffix())))
        .unwrap_or_default();
    let tail = after + &text(Some(list.trailing()));
    let Some((comments, closing)) = tail.rsplit_once('\n') else { return list.push(rule) };
    let indent = before.rsplit_once('\n').map_or("  ", |(_, indent)| indent);
    list.iter_mut().last().into_iter().for_each(|last| last.decor_mut().set_suffix(""));
    list.push_formatted(
        toml_edit::Value::from(rule).decorated(format!("{comments}\n{indent}"), ""),
    );
    list.set_trailing_comma(true);
    list.set_trailing(format!("\n{closing}"));
}
