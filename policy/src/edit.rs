//! Changes a policy file, and keeps its comments and its trust.

use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use common::control::{self, ControlError};
use common::paths;
use common::text::{escape_path, shell_words};
use netpolicy::Effect;
use nix::fcntl::OFlag;
use toml_edit::{Array, DocumentMut, Item, RawString, Table};

use crate::compile::{self, PolicyError};
use crate::flags::Flags;
use crate::model::Policy;
use crate::parse::{ParseError, parse, parse_rule};
use crate::project::{PathError, Project};
use crate::settings::{ReadError, decode};
use crate::spec::{self, SpecError};
use crate::trust::{self, OnUntrusted, TrustError};

/// Why a policy file was not changed, or its runs were not told.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum EditError {
    #[error("this directory is no workspace: change to a project's, or name a file with --policy")]
    NoWorkspace,
    #[error("{}: {cause}", shell_words(&[.text]))]
    InvalidRule { text: String, cause: ParseError },
    #[error("\"{rule}\" would have no effect, as deny has \"{deny}\": edit {}", escape_path(.file))]
    RuleDenied { rule: String, deny: String, file: PathBuf },
    #[error("allow must be a list")]
    AllowIsNoList,
    #[error("cannot write {}: {cause}", escape_path(.path))]
    Write { path: PathBuf, cause: io::Error },
    /// The policy cannot be used as it is.
    #[error(transparent)]
    Before(#[from] SpecError),
    /// The policy would not be valid after the edit.
    #[error(transparent)]
    After(#[from] PolicyError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Toml(#[from] ParseError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Control(#[from] ControlError),
}

/// A policy file that is being edited.
struct OpenFile {
    path: PathBuf,
    /// The policy as it is before the edit.
    policy: Policy,
    byte_order_mark: Vec<u8>,
    has_crlf: bool,
}

/// Edits the policy file `file`, or else the workspace's, and returns its real path. The file is
/// created if it does not exist. A workspace's file must be trusted, and stays trusted.
///
/// `edit` gets the policy as it is, the file's path, and the document to change. Running sandboxes
/// are not told of the change.
pub fn change<E: From<EditError>>(
    project: &Project,
    file: Option<PathBuf>,
    edit: impl FnOnce(&Policy, &Path, &mut DocumentMut) -> Result<(), E>,
) -> Result<PathBuf, E> {
    let _users_files = launcher::UsersFiles::enter();
    let (file, mut document) = OpenFile::open(project, file)?;
    let before = document.to_string();
    edit(&file.policy, &file.path, &mut document)?;
    let (path, after) = (file.path.clone(), document.to_string());
    if after != before {
        file.save(project, after)?;
    }
    Ok(path)
}

/// Adds allow rules to the policy file `file`, or else to the workspace's, and has the runs that
/// use the file read it again. Returns the lines to show to the user.
pub fn add_rules(
    project: &Project,
    file: Option<PathBuf>,
    rules: &[String],
) -> Result<Vec<String>, EditError> {
    let (mut added, mut messages) = (Vec::new(), Vec::new());
    let path = change(project, file, |policy, path, document| {
        for text in rules {
            let rule = parse_rule(text, Effect::Allow)
                .map_err(|cause| EditError::InvalidRule { text: text.clone(), cause })?;
            if let Some(deny) = policy.network.deny.iter().find(|deny| deny.covers(&rule)) {
                let (rule, deny) = (rule.to_string(), deny.to_string());
                return Err(EditError::RuleDenied { rule, deny, file: path.into() });
            } else if policy.network.allow.contains(&rule) {
                messages.push(format!("\"{rule}\" is allowed already"));
            } else if !added.contains(&rule.to_string()) {
                added.push(rule.to_string());
            }
        }
        added.iter().try_for_each(|rule| allow(document, rule))
    })?;
    for rule in &added {
        lens::trail::note(&project.state, "allow", rule, &format!("in {}", escape_path(&path)));
    }
    if !added.is_empty() {
        messages.push(format!("allowed {} in {}", added.join(", "), escape_path(&path)));
    }
    messages.extend(control::reload(&project.state, &path)?.iter().map(ToString::to_string));
    Ok(messages)
}

/// Appends a rule to `allow` under `[network]`.
pub fn allow(document: &mut DocumentMut, rule: &str) -> Result<(), EditError> {
    let network = document.entry("network").or_insert(Item::Table(Table::new()));
    let allow = network["allow"].or_insert(toml_edit::value(Array::new()));
    append(allow.as_array_mut().ok_or(EditError::AllowIsNoList)?, rule);
    Ok(())
}

impl OpenFile {
    fn open(project: &Project, file: Option<PathBuf>) -> Result<(Self, DocumentMut), EditError> {
        let policy = match &file {
            Some(file) if !paths::exists(&project.absolute(file, &project.directory)) => {
                let file = Some(project.resolve_argument(file)?);
                Policy { file, is_named: true, ..Policy::empty() }
            }
            _ => spec::merge(project, &Flags::with_file(file), OnUntrusted::Refuse)?,
        };
        let path = spec::policy_path(project, &policy).ok_or(EditError::NoWorkspace)?;
        let bytes = policy.files.get(&path).map(Vec::as_slice).unwrap_or_default();
        let text = decode(&path, bytes)?;
        let byte_order_mark = bytes[..bytes.len() - text.len()].to_vec();
        let has_crlf = text.contains("\r\n");
        let document = parse(&text.replace("\r\n", "\n"))?;
        Ok((Self { path, policy, byte_order_mark, has_crlf }, document))
    }

    /// Checks that `text` makes a valid policy, writes it, and trusts it.
    fn save(self, project: &Project, text: String) -> Result<(), EditError> {
        let Self { path, policy: Policy { mut files, is_named, .. }, .. } = self;
        let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text };
        let bytes = [self.byte_order_mark, text.into_bytes()].concat();

        // The new trusted copy is made from the old one and this edit, whatever the disk holds by now.
        files.insert(path.clone(), bytes.clone());
        let edited = compile::load(project, &path, files)?;
        compile::validate(&edited)?;

        // Running sandboxes have a read-only mask on a named file. Replacing the file would remove
        // that mask, so a named file is written in place.
        let written = if is_named && paths::exists(&path) {
            overwrite(&path, &bytes)
        } else {
            let mode = path.metadata().map_or(0o644, |file| file.permissions().mode());
            paths::replace(&path, &bytes, mode)
        };
        written.map_err(|cause| EditError::Write { path: path.clone(), cause })?;
        if !is_named {
            trust::write_record(&project.state, &path, &edited.files)?;
        }
        Ok(())
    }
}

fn overwrite(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = paths::open(path, OFlag::O_WRONLY)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)
}

/// Appends a rule in the list's own layout. In a list with one rule on each line, a comment after
/// the last rule stays with that rule.
fn append(list: &mut Array, rule: &str) {
    let text = |raw: Option<&RawString>| raw.and_then(RawString::as_str).unwrap_or("").to_owned();
    let (before_last, after_last) = match list.iter().last() {
        Some(last) => (text(last.decor().prefix()), text(last.decor().suffix())),
        None => Default::default(),
    };
    let tail = after_last + &text(Some(list.trailing()));
    let Some((comments, closing)) = tail.rsplit_once('\n') else { return list.push(rule) };
    let indent = before_last.rsplit_once('\n').map_or("  ", |(_, indent)| indent);
    if let Some(last) = list.iter_mut().last() {
        last.decor_mut().set_suffix("");
    }
    let value = toml_edit::Value::from(rule).decorated(format!("{comments}\n{indent}"), "");
    list.push_formatted(value);
    list.set_trailing_comma(true);
    list.set_trailing(format!("\n{closing}"));
}
