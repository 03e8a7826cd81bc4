//! Changes a policy file, and keeps its comments and its trust.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use common::control::{self, ControlError};
use common::paths;
use common::text::{comma_separated, escape_path, shell_words};
use netpolicy::Effect;
use nix::fcntl::OFlag;
use toml_edit::{Array, DocumentMut, Item, RawString, Table};

use crate::compile::{self, PolicyError};
use crate::flags::Flags;
use crate::model::{Files, Policy};
use crate::parse::{ParseError, parse, parse_rule};
use crate::personal;
use crate::project::{PathError, Project};
use crate::settings::{ReadError, decode};
use crate::spec::{self, SpecError};
use crate::trust::{self, OnUntrusted, Record, TrustError};

/// Why a policy file was not changed, or its runs were not told.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum EditError {
    #[error("this directory is no workspace: change to a project's, or name a file with --policy")]
    NoWorkspace,
    #[error("{}: {cause}", shell_words(&[.text]))]
    InvalidRule { text: String, cause: ParseError },
    #[error("\"{rule}\" would have no effect, as deny has \"{deny}\": edit {place}")]
    RuleDenied { rule: String, deny: String, place: String },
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

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Workspace,
    Named,
    Personal,
}

/// A policy file that is being edited.
struct OpenFile {
    path: PathBuf,
    /// The policy as it is before the edit.
    policy: Policy,
    /// The bytes of the file, and of those that it names.
    files: Files,
    kind: Kind,
    byte_order_mark: Vec<u8>,
    has_crlf: bool,
}

/// Edits the policy file `file`, or else the workspace's, and returns its real path. The file is
/// created if it does not exist. A workspace's file and the personal policy must be trusted, and stay so.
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
    let is_personal = file.as_ref().is_some_and(|file| project.names_personal_policy(file));
    let path = change(project, file, |policy, _, document| {
        // The project's file is for other people too, who lack the user's personal policy.
        let own_rules =
            || policy.allow_rules().filter(|(_, origin)| origin.is_personal() == is_personal);
        for text in rules {
            let rule = parse_rule(text, Effect::Allow)
                .map_err(|cause| EditError::InvalidRule { text: text.clone(), cause })?;
            if let Some(deny) = policy.network.deny.iter().find(|deny| deny.covers(&rule)) {
                let place = comma_separated(policy.origins.of_entry("deny", deny));
                let (rule, deny) = (rule.to_string(), deny.to_string());
                return Err(EditError::RuleDenied { rule, deny, place });
            } else if own_rules().any(|(other, _)| *other == rule) {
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
        let (path, policy, kind) = match file {
            Some(file) if project.names_personal_policy(&file) => {
                let policy = trust::load_personal(project, OnUntrusted::Refuse)?;
                (personal::locate(&project.state).real, policy, Kind::Personal)
            }
            Some(file) if !paths::exists(&project.absolute(&file, &project.directory)) => {
                (project.resolve_argument(&file)?, Policy::empty(), Kind::Named)
            }
            file => {
                let kind = if file.is_some() { Kind::Named } else { Kind::Workspace };
                let policy = spec::merge(project, &Flags::with_file(file), OnUntrusted::Refuse)?;
                (spec::policy_path(project, &policy).ok_or(EditError::NoWorkspace)?, policy, kind)
            }
        };
        let personal = policy.personal.as_ref().filter(|_| kind == Kind::Personal);
        let files = personal.map_or(&policy.files, |personal| &personal.files).clone();
        let bytes = files.get(&path).map(Vec::as_slice).unwrap_or_default();
        let text = decode(&path, bytes)?;
        let byte_order_mark = bytes[..bytes.len() - text.len()].to_vec();
        let has_crlf = text.contains("\r\n");
        let document = parse(&text.replace("\r\n", "\n"))?;
        Ok((Self { path, policy, files, kind, byte_order_mark, has_crlf }, document))
    }

    /// Checks that `text` makes a valid policy, writes it, and trusts it.
    fn save(self, project: &Project, text: String) -> Result<(), EditError> {
        let Self { path, mut files, kind, .. } = self;
        let text = if self.has_crlf { text.replace('\n', "\r\n") } else { text };
        let bytes = [self.byte_order_mark, text.into_bytes()].concat();

        // The new trusted copy is made from the old one and this edit, whatever the disk holds by now.
        files.insert(path.clone(), bytes.clone());
        let load = if kind == Kind::Personal { compile::load_personal } else { compile::load };
        let edited = load(project, &path, files)?;
        compile::validate(&edited)?;

        write(&path, &bytes, kind)
            .map_err(|cause| EditError::Write { path: path.clone(), cause })?;
        let state = &project.state;
        match (kind, edited.personal) {
            (Kind::Named, _) => {}
            (_, Some(personal)) => {
                Record::of(&personal.files).write(state, &state.personal_policy())?
            }
            (_, None) => Record::of(&edited.files).write(state, &path)?,
        }
        Ok(())
    }
}

/// Running sandboxes have a read-only mask on a named or a personal policy. Replacing the file would
/// remove that mask, so it is written in place.
fn write(path: &Path, bytes: &[u8], kind: Kind) -> io::Result<()> {
    if kind != Kind::Workspace && paths::exists(path) {
        return overwrite(path, bytes);
    } else if kind == Kind::Personal {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
    }
    paths::replace(path, bytes, path.metadata().map_or(0o644, |file| file.permissions().mode()))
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
