//! A workspace's policy counts only as the user last saw it.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use common::state::{self, State};
use common::text::shown;
use common::{any_path, paths};
use lens::trail;
use serde::{Deserialize, Serialize};

use super::{Files, Policy};
use crate::project::Project;

const VERSION: u32 = 1;

/// `trust/KEY.json`: the text of a policy and of each file that it names.
#[derive(Serialize, Deserialize)]
struct Record {
    v: u32,
    /// By path, as [`any_path`] writes it.
    files: BTreeMap<String, String>,
}

/// A workspace's policy as it is now, beside the trusted copy.
pub struct Review {
    /// Empty if there is no file.
    policy: Policy,
    path: PathBuf,
    record: PathBuf,
    trusted: Files,
}

/// What to do when the workspace's policy is not trusted as it stands.
#[derive(Clone, Copy)]
pub enum OnUntrusted<'a> {
    /// Fail, and say how to trust it.
    Refuse,
    /// Show the review to the user. If the function returns true, the policy becomes trusted.
    Ask(&'a dyn Fn(&Review) -> io::Result<bool>),
    /// Tell the function, and use the policy anyway. Only for commands that grant nothing.
    Warn(&'a dyn Fn(&Review)),
}

/// How a workspace's policy differs from its trusted copy.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Problem {
    #[error("is not trusted yet")]
    New,
    #[error("was trusted, and has gone missing")]
    Missing,
    #[error("names a file that has changed since you trusted it")]
    NamedFileChanged,
    #[error("has changed since you trusted it")]
    Changed,
}

pub(crate) fn load(
    project: &Project,
    path: &Path,
    on_untrusted: OnUntrusted<'_>,
) -> Result<Policy> {
    let review = Review::new(project, path)?;
    match (review.problem(), on_untrusted) {
        (None, _) => {}
        (Some(_), OnUntrusted::Warn(warn)) => warn(&review),
        (Some(_), OnUntrusted::Ask(confirm)) => {
            ensure!(confirm(&review)?, "not trusted, so nothing was run");
            review.accept(&project.state)?;
        }
        (Some(problem @ Problem::Missing), OnUntrusted::Refuse) => {
            bail!(
                "{} {problem}\nrestore it, or go on without it after: sandbox policy trust",
                shown(path)
            )
        }
        (Some(problem), OnUntrusted::Refuse) => {
            bail!("{} {problem}\nread it, then accept it with: sandbox policy trust", shown(path))
        }
    }
    Ok(review.policy)
}

impl Review {
    /// Each file is read once, so the bytes that are compared are the bytes that are used.
    pub fn new(project: &Project, path: &Path) -> Result<Self> {
        let policy = match paths::exists(path) {
            true => Policy::from_file(project, path, Files::new())?,
            false => Policy::default(),
        };
        let record = project.state.trust_record(path);
        let trusted = read_record(&record).with_context(|| {
            format!("cannot read {}; remove it, and trust the policy again", shown(&record))
        })?;
        Ok(Self { policy, path: path.to_owned(), record, trusted })
    }

    /// As [`Review::new`], for `sandbox policy trust`: `file` is its `--policy`, and the policy must
    /// be valid.
    pub fn for_trusting(project: &Project, file: Option<&Path>) -> Result<Self> {
        let path = match file {
            Some(file) => project.resolve(&project.absolute(file, &project.directory), &[])?.real,
            None => project.needed_workspace()?.join(common::POLICY_FILE),
        };
        let review = Self::new(project, &path)?;
        review.policy.validate().map(|()| review)
    }

    /// `None` if the policy is trusted as it stands.
    pub fn problem(&self) -> Option<Problem> {
        let (trusted, current) = (&self.trusted, &self.policy.files);
        (trusted != current).then(|| match (trusted.is_empty(), current.is_empty()) {
            (true, _) => Problem::New,
            (_, true) => Problem::Missing,
            _ if trusted.get(&self.path) == current.get(&self.path) => Problem::NamedFileChanged,
            _ => Problem::Changed,
        })
    }

    /// The path of the main policy file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The policy's files as they are now. It is empty if there is no policy file.
    pub fn current(&self) -> &Files {
        &self.policy.files
    }

    /// The policy's files as the user last trusted them.
    pub fn trusted(&self) -> &Files {
        &self.trusted
    }

    pub fn accept(&self, state: &State) -> Result<()> {
        remember(&self.record, &self.policy.files)?;
        note(state, &self.path, &self.policy.files);
        Ok(())
    }
}

/// Puts in the trail that a policy is trusted as `files` have it.
pub(crate) fn note(state: &State, policy: &Path, files: &Files) {
    let digest = files.get(policy).map(|bytes| ring::digest::digest(&ring::digest::SHA256, bytes));
    let detail = digest
        .map_or("forgotten, as it is gone".into(), |own| format!("sha256 {}", hex::encode(own)));
    trail::note(state, "trust", &policy.to_string_lossy(), &detail);
}

/// Makes `files` the trusted copy in the record at `place`.
pub(crate) fn remember(place: &Path, files: &Files) -> Result<()> {
    let context = || format!("cannot write {}", shown(place));
    if files.is_empty() {
        return std::fs::remove_file(place).with_context(context);
    }
    let text = |(path, bytes): (&PathBuf, &Vec<u8>)| {
        Ok((any_path::encode(path), String::from_utf8(bytes.clone())?))
    };
    let record = Record { v: VERSION, files: files.iter().map(text).collect::<Result<_>>()? };
    state::create_private(place.parent().unwrap_or(place))?;
    paths::replace(place, &serde_json::to_vec(&record).with_context(context)?, 0o600)
        .with_context(context)
}

fn read_record(path: &Path) -> Result<Files> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Files::new()),
        bytes => bytes?,
    };
    let record: Record = serde_json::from_slice(&bytes)?;
    ensure!(record.v <= VERSION, "a newer version of sandbox wrote it");
    Ok(record
        .files
        .into_iter()
        .map(|(path, text)| (any_path::decode(&path), text.into_bytes()))
        .collect())
}
