//! `sandbox allow`: adds rules to a policy file, and keeps its comments and its trust.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use netpolicy::{Effect, Rule};
use nix::fcntl::OFlag;
use toml_edit::{Array, DocumentMut, Item, Table};

use super::live;
use crate::cli::{AllowOptions, PolicyFlags};
use crate::message::{say, shown};
use crate::paths;
use crate::policy::{self, Policy, Untrusted, trust};
use crate::project::{POLICY_FILE, Project};

pub fn allow(options: &AllowOptions) -> Result<u8> {
    add(&Project::find()?, options.policy.clone(), &options.rules)?.into_iter().for_each(say);
    Ok(0)
}

/// Adds to the named file, or else to the workspace's. Returns what there is to tell the user.
pub fn add(project: &Project, file: Option<PathBuf>, rules: &[String]) -> Result<Vec<String>> {
    let flags = PolicyFlags { file, ..PolicyFlags::default() };
    let named = flags.file.as_ref().map(|file| project.absolute(file, &project.directory));
    let mut policy = match named.filter(|file| !paths::exists(file)) {
        Some(file) => Policy::unwritten(project.resolve(&file, &[])?.real),
        None => Policy::load(project, &flags, Untrusted::Refuse)?,
    };
    let path = policy
        .file
        .clone()
        .or(project.workspace.as_ref().map(|workspace| workspace.join(POLICY_FILE)));
    let path = path.context(
        "this directory is no workspace: change to a project's, or name a file with --policy",
    )?;

    let (mut new, mut messages) = (Vec::new(), Vec::new());
    for text in rules {
        let rule = Rule::parse(text, Effect::Allow)
            .map_err(|error| anyhow!("{}: {error}", lens::shell_words(&[text])))?;
        if let Some(deny) = policy.network.deny.iter().find(|deny| deny.covers(&rule)) {
            bail!("\"{rule}\" would have no effect, as deny has \"{deny}\": edit {}", shown(&path));
        } else if policy.network.allow.contains(&rule) {
            messages.push(format!("\"{rule}\" is allowed already"));
        } else if !new.contains(&rule.to_string()) {
            new.push(rule.to_string());
        }
    }
    if new.is_empty() {
        return Ok([messages, live::tell(&project.state, &path)?].concat());
    }

    let old = policy.files.remove(&path).unwrap_or_default();
    let edited = edit(&old, policy::decode(&path, &old)?, &new)?;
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
    new.iter().for_each(|rule| {
        crate::trail::note(&project.state, "allow", rule, &format!("in {}", shown(&path)))
    });
    messages.push(format!("allowed {} in {}", new.join(", "), shown(&path)));
    Ok([messages, live::tell(&project.state, &path)?].concat())
}

/// `text` is `bytes` without its byte-order mark.
fn edit(bytes: &[u8], text: &str, rules: &[String]) -> Result<Vec<u8>> {
    let mut document: DocumentMut = text.replace("\r\n", "\n").parse()?;
    let network = document.entry("network").or_insert(Item::Table(Table::new()));
    let allow = network["allow"].or_insert(toml_edit::value(Array::new()));
    let allow = allow.as_array_mut().context("allow must be a list")?;
    for rule in rules {
        append(allow, rule);
    }
    let edited = document.to_string();
    let edited = if text.contains("\r\n") { edited.replace('\n', "\r\n") } else { edited };
    Ok([&bytes[..bytes.len() - text.len()], edited.as_bytes()].concat())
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
