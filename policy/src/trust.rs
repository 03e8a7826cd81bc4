//! Trust records. A workspace's policy counts only as the user last saw it, because a sandbox or a
//! `git pull` can change the file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use common::control::{self, ControlError};
use common::state::{self, State, StateError};
use common::text::escape_path;
use common::{POLICY_FILE, any_path, paths};
use lens::trail;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::compile::{self, PolicyError};
use crate::model::{Files, Policy};
use crate::project::{PathError, Project, ProjectError};

const RECORD_VERSION: u32 = 1;

/// `trust/KEY.json`: the text of a policy and of each file that it names.
#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(rename = "v")]
    version: u32,
    /// By path, as [`any_path`] writes it.
    files: BTreeMap<String, String>,
}

/// A workspace's policy as it is now, beside the trusted copy.
pub struct Review {
    /// Empty if there is no file.
    policy: Policy,
    path: PathBuf,
    trusted: Files,
}

/// What [`Review::accept_and_reload`] has done.
pub struct Accepted {
    /// How the trust record has changed.
    pub change: TrustChange,
    /// The answer of each live run that uses the policy. An error does not undo the change.
    pub runs: Result<Vec<String>, ControlError>,
}

/// How a trust record has changed.
#[derive(Clone, Copy)]
pub enum TrustChange {
    /// The policy was trusted already.
    Unchanged,
    /// The policy is now trusted as it stands.
    Trusted,
    /// The policy is gone, so its record was removed.
    Forgotten,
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

/// Why a policy is not trusted, or cannot be.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum TrustError {
    #[error("{} {problem}\n{}", escape_path(.path), .problem.remedy())]
    Untrusted { path: PathBuf, problem: Problem },
    #[error("there is no {} to trust", escape_path(.0))]
    NothingToTrust(PathBuf),
    #[error("not trusted, so nothing was run")]
    Declined,
    #[error("{cause}")]
    CannotAsk { cause: io::Error },
    #[error("cannot read {}; remove it, and trust the policy again: {cause}", escape_path(.record))]
    UnreadableRecord { record: PathBuf, cause: io::Error },
    #[error(
        "cannot read {}; remove it, and trust the policy again: a newer version of sandbox wrote it",
        escape_path(.0)
    )]
    NewerRecord(PathBuf),
    #[error("cannot write {}: {cause}", escape_path(.record))]
    UnwritableRecord { record: PathBuf, cause: io::Error },
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    State(#[from] StateError),
}

impl Problem {
    fn remedy(self) -> &'static str {
        match self {
            Self::Missing => "restore it, or go on without it after: sandbox policy trust",
            _ => "read it, then accept it with: sandbox policy trust",
        }
    }
}

/// Loads the workspace's policy at `path`, if it is trusted or `on_untrusted` lets it pass.
pub(crate) fn load(
    project: &Project,
    path: &Path,
    on_untrusted: OnUntrusted<'_>,
) -> Result<Policy, TrustError> {
    let review = Review::new(project, path)?;
    let Some(problem) = review.problem() else { return Ok(review.policy) };
    match on_untrusted {
        OnUntrusted::Refuse => return Err(TrustError::Untrusted { path: path.into(), problem }),
        OnUntrusted::Warn(warn) => warn(&review),
        OnUntrusted::Ask(confirm) => {
            if !confirm(&review).map_err(|cause| TrustError::CannotAsk { cause })? {
                return Err(TrustError::Declined);
            }
            review.accept(&project.state)?;
        }
    }
    Ok(review.policy)
}

impl Review {
    /// Each file is read once, so the bytes that are compared are the bytes that are used.
    fn new(project: &Project, path: &Path) -> Result<Self, TrustError> {
        let policy = match paths::exists(path) {
            true => compile::load(project, path, Files::new())?,
            false => Policy::empty(),
        };
        let trusted = read_record(&project.state.trust_record(path))?;
        Ok(Self { policy, path: path.to_owned(), trusted })
    }

    /// Reads a policy for `sandbox policy trust`, and fails if it is not valid. `file` is that
    /// command's `--policy`.
    pub fn for_trusting(project: &Project, file: Option<&Path>) -> Result<Self, TrustError> {
        let path = match file {
            Some(file) => project.resolve_argument(file)?,
            None => project.require_workspace()?.join(POLICY_FILE),
        };
        let review = Self::new(project, &path)?;
        compile::validate(&review.policy)?;
        Ok(review)
    }

    /// How the policy differs from its trusted copy. `None` if it is trusted as it stands.
    pub fn problem(&self) -> Option<Problem> {
        let (trusted, current) = (&self.trusted, &self.policy.files);
        if trusted == current {
            None
        } else if trusted.is_empty() {
            Some(Problem::New)
        } else if current.is_empty() {
            Some(Problem::Missing)
        } else if trusted.get(&self.path) == current.get(&self.path) {
            Some(Problem::NamedFileChanged)
        } else {
            Some(Problem::Changed)
        }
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

    /// Trusts the files as they were read for this review. A missing policy is forgotten.
    pub fn accept(&self, state: &State) -> Result<(), TrustError> {
        accept(state, &self.path, &self.policy.files)
    }

    /// Trusts the files, and has the live runs that use this policy read it again. The runs reload
    /// even if the policy was trusted already, because they may have started with an older copy.
    pub fn accept_and_reload(&self, state: &State) -> Result<Accepted, TrustError> {
        let exists = !self.current().is_empty();
        let change = match self.problem() {
            None if exists => TrustChange::Unchanged,
            None => return Err(TrustError::NothingToTrust(self.path.clone())),
            Some(_) => {
                self.accept(state)?;
                if exists { TrustChange::Trusted } else { TrustChange::Forgotten }
            }
        };
        Ok(Accepted { change, runs: control::reload(state, &self.path) })
    }
}

/// Makes `files` the trusted copy of the policy at `path`, and records that in the trail.
pub(crate) fn accept(state: &State, path: &Path, files: &Files) -> Result<(), TrustError> {
    write_record(state, path, files)?;
    let detail = match files.get(path) {
        Some(bytes) => format!("sha256 {}", hex::encode(digest(&SHA256, bytes))),
        None => "forgotten, as it is gone".into(),
    };
    trail::note(state, "trust", &path.to_string_lossy(), &detail);
    Ok(())
}

/// Makes `files` the trusted copy of the policy at `path`. With no files, the record is removed.
pub(crate) fn write_record(state: &State, path: &Path, files: &Files) -> Result<(), TrustError> {
    let record = state.trust_record(path);
    let written = if files.is_empty() {
        fs::remove_file(&record)
    } else {
        state::create_private(record.parent().unwrap_or(&record))?;
        encode(files).and_then(|json| paths::replace(&record, &json, 0o600))
    };
    written.map_err(|cause| TrustError::UnwritableRecord { record, cause })
}

fn encode(files: &Files) -> io::Result<Vec<u8>> {
    let mut record = Record { version: RECORD_VERSION, files: BTreeMap::new() };
    for (path, bytes) in files {
        let text = str::from_utf8(bytes).map_err(io::Error::other)?;
        record.files.insert(any_path::encode(path), text.into());
    }
    Ok(serde_json::to_vec(&record)?)
}

/// Returns no files if there is no record.
fn read_record(path: &Path) -> Result<Files, TrustError> {
    let read = || -> io::Result<Record> { Ok(serde_json::from_slice(&fs::read(path)?)?) };
    let record = match read() {
        Ok(record) => record,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Files::new()),
        Err(cause) => return Err(TrustError::UnreadableRecord { record: path.into(), cause }),
    };
    if record.version > RECORD_VERSION {
        return Err(TrustError::NewerRecord(path.into()));
    }
    let files = record.files.into_iter();
    Ok(files.map(|(path, text)| (any_path::decode(&path), text.into_bytes())).collect())
}
