//! Changes a policy file, and keeps its comments and its trust.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::fcntl::OFlag;
use serde::{Deserialize, Serialize};
use toml_edit::{Array, DocumentMut, Item, Table};

use super::{Policy, Untrusted, decode, trust};
use crate::cli::PolicyFlags;
use crate::message::shown;
use crate::paths;
use crate::project::{POLICY_FILE, Project};

/// Where what a person allows during a run is kept for later runs.
#[derive(Clone, Serialize, Deserialize)]
pub struct PolicyFile {
    #[serde(with = "crate::any_path")]
    pub path: PathBuf,
    is_named: bool,
}

impl PolicyFile {
    /// There is none without a workspace, or if its hash is pinned.
    pub fn of(project: &Project, policy: &Policy, flags: &PolicyFlags) -> Option<Self> {
        let path = path(project, policy).filter(|_| flags.sha256.is_empty())?;
        Some(Self { path, is_named: policy.named })
    }

    /// As [`change`] takes it.
    pub fn named(&self) -> Option<PathBuf> {
        self.is_named.then(|| self.path.clone())
    }
}

/// Edits the named file, or else the workspace's, and returns its path. `edit` gets the policy as
/// it is, and that path. No run is told.
pub fn change(
    project: &Project,
    file: Option<PathBuf>,
    edit: impl FnOnce(&Policy, &Path, &mut DocumentMut) -> Result<()>,
) -> Result<PathBuf> {
    let flags = PolicyFlags { file, ..PolicyFlags::default() };
    let named = flags.file.as_ref().map(|file| project.absolute(file, &project.directory));
    let mut policy = match named.filter(|file| !paths::exists(file)) {
        Some(file) => Policy::unwritten(project.resolve(&file, &[])?.real),
        None => Policy::load(project, &flags, Untrusted::Refuse)?,
    };
    let path = path(project, &policy).context(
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

/// Adds to `allow` under `[network]`.
pub fn allow(document: &mut DocumentMut, rule: &str) -> Result<()> {
    let network = document.entry("network").or_insert(Item::Table(Table::new()));
    let allow = network["allow"].or_insert(toml_edit::value(Array::new()));
    append(allow.as_array_mut().context("allow must be a list")?, rule);
    Ok(())
}

/// The workspace's file may be yet to be made.
fn path(project: &Project, policy: &Policy) -> Option<PathBuf> {
    policy.file.clone().or_else(|| Some(project.workspace.as_ref()?.join(POLICY_FILE)))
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
