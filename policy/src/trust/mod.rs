//! Trust. A workspace's policy counts only as the user last saw it, because a sandbox or a `git pull`
//! can change the file. So does the personal policy, once a sandbox could have written it.

mod carry;
mod error;
mod record;
mod restore;

use std::io;
use std::path::{Path, PathBuf};

use common::control::{self, ControlError};
use common::state::State;
use common::text::escape_path;
use common::{POLICY_FILE, paths};
use lens::trail;
use ring::digest::{SHA256, digest};

pub use error::{Problem, TrustError};
pub(crate) use record::Record;
pub use restore::restore;

use crate::compile;
use crate::model::{Files, Policy};
use crate::personal;
use crate::project::Project;

/// A policy as it is now, beside the trusted copy.
pub struct Review {
    /// Empty if there is no file.
    policy: Policy,
    path: PathBuf,
    is_personal: bool,
    trusted: Record,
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

/// What to do when a policy is not trusted as it stands.
#[derive(Clone, Copy)]
pub enum OnUntrusted<'a> {
    /// Fail, and say how to trust it.
    Refuse,
    /// Show the review to the user. If the function returns true, the policy becomes trusted.
    Ask(&'a dyn Fn(&Review) -> io::Result<bool>),
    /// Tell the function, and use the policy anyway. Only for commands that grant nothing.
    Warn(&'a dyn Fn(&Review)),
}

/// Loads the workspace's policy at `path`, if it is trusted or `on_untrusted` lets it pass.
pub(crate) fn load(
    project: &Project,
    path: &Path,
    on_untrusted: OnUntrusted<'_>,
) -> Result<Policy, TrustError> {
    let review = Review::new(project, path)?;
    if review.problem().is_some()
        && let Some(worktree) = carry::source(project, &review.policy, &review.trusted)
    {
        return review.pass(&project.state, Some(worktree), on_untrusted);
    }
    review.settle(&project.state, on_untrusted)
}

/// Loads the personal policy alone. Where only the user can have written it, it is trusted as it is.
pub(crate) fn load_personal(
    project: &Project,
    on_untrusted: OnUntrusted<'_>,
) -> Result<Policy, TrustError> {
    let (state, location) = (&project.state, personal::locate(&project.state));
    let review = Review::of_personal(project, &location.real)?;
    let files = Vec::from_iter(review.current().keys());
    if review.problem().is_some()
        && !personal::was_exposed(state, project.workspace.as_deref(), &location, &files)
    {
        return review.pass(state, None, on_untrusted);
    }
    review.settle(state, on_untrusted)
}

/// The real paths of the files that the personal policy was made of when a run last used it.
pub(crate) fn personal_files(state: &State) -> Vec<PathBuf> {
    let record = Record::read(state, &state.personal_policy()).unwrap_or_default();
    record.files.into_keys().collect()
}

impl Review {
    /// Each file is read once, so the bytes that are compared are the bytes that are used.
    fn new(project: &Project, path: &Path) -> Result<Self, TrustError> {
        let policy = match paths::exists(path) {
            true => compile::load(project, path, Files::new())?,
            false => Policy::empty(),
        };
        let trusted = Record::read(&project.state, path)?;
        Ok(Self { policy, path: path.to_owned(), is_personal: false, trusted })
    }

    /// `real` is where the personal policy's path leads. Its record is kept under the path as it is
    /// written, so that a redirected link counts as a change.
    fn of_personal(project: &Project, real: &Path) -> Result<Self, TrustError> {
        let state = &project.state;
        let policy = match personal::may_exist(state) {
            true => compile::load_personal(project, real, Files::new())?,
            false => Policy::empty(),
        };
        let trusted = Record::read(state, &state.personal_policy())?;
        Ok(Self { policy, path: real.to_owned(), is_personal: true, trusted })
    }

    /// Reads a policy for `sandbox policy trust`, and fails if it is not valid. `file` is that
    /// command's `--policy`.
    pub fn for_trusting(project: &Project, file: Option<&Path>) -> Result<Self, TrustError> {
        let review = match file {
            Some(file) if project.names_personal_policy(file) => {
                Self::of_personal(project, &personal::locate(&project.state).real)?
            }
            Some(file) => Self::new(project, &project.resolve_argument(file)?)?,
            None => Self::new(project, &project.require_workspace()?.join(POLICY_FILE))?,
        };
        compile::validate(&review.policy)?;
        Ok(review)
    }

    /// Returns the policy if it is trusted, or if `on_untrusted` lets it pass.
    fn settle(self, state: &State, on_untrusted: OnUntrusted<'_>) -> Result<Policy, TrustError> {
        let Some(problem) = self.problem() else { return Ok(self.policy) };
        match on_untrusted {
            OnUntrusted::Refuse if self.is_personal => {
                return Err(TrustError::PersonalUntrusted { path: self.path, problem });
            }
            OnUntrusted::Refuse => return Err(TrustError::Untrusted { path: self.path, problem }),
            OnUntrusted::Warn(warn) => warn(&self),
            OnUntrusted::Ask(confirm) => {
                if !confirm(&self).map_err(|cause| TrustError::CannotAsk { cause })? {
                    return Err(TrustError::Declined);
                }
                self.accept(state)?;
            }
        }
        Ok(self.policy)
    }

    /// Returns a policy that needs no question. It is recorded as trusted, because the run may be
    /// able to write it. A command that grants nothing records nothing.
    fn pass(
        self,
        state: &State,
        carried_from: Option<PathBuf>,
        on_untrusted: OnUntrusted<'_>,
    ) -> Result<Policy, TrustError> {
        if !matches!(on_untrusted, OnUntrusted::Warn(_)) {
            self.record(state, Record { carried_from, ..Record::of(self.current()) })?;
        }
        Ok(self.policy)
    }

    /// How the policy differs from its trusted copy. `None` if it is trusted as it stands.
    pub fn problem(&self) -> Option<Problem> {
        let (trusted, current) = (self.trusted(), self.current());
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

    /// The command that trusts this policy.
    pub fn trust_command(&self) -> String {
        format!("sandbox policy trust{}", self.flag())
    }

    /// The command that brings back this policy's deleted files.
    pub fn restore_command(&self) -> String {
        format!("sandbox policy restore{}", self.flag())
    }

    fn flag(&self) -> String {
        if self.is_personal { error::policy_flag(&self.path) } else { String::new() }
    }

    /// The policy's files as they are now. It is empty if there is no policy file.
    pub fn current(&self) -> &Files {
        self.policy.personal.as_ref().map_or(&self.policy.files, |personal| &personal.files)
    }

    /// The policy's files as the user last trusted them.
    pub fn trusted(&self) -> &Files {
        &self.trusted.files
    }

    /// Trusts the files as they were read for this review. A missing policy is forgotten.
    pub fn accept(&self, state: &State) -> Result<(), TrustError> {
        self.record(state, Record::of(self.current()))
    }

    fn record(&self, state: &State, record: Record) -> Result<(), TrustError> {
        let key = if self.is_personal { state.personal_policy() } else { self.path.clone() };
        record.write(state, &key)?;
        note_in_trail(state, &self.path, &record);
        Ok(())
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
    let record = Record::of(files);
    record.write(state, path).map(|()| note_in_trail(state, path, &record))
}

fn note_in_trail(state: &State, path: &Path, Record { files, carried_from }: &Record) {
    let mut detail = match files.get(path) {
        Some(bytes) => format!("sha256 {}", hex::encode(digest(&SHA256, bytes))),
        None => "forgotten, as it is gone".into(),
    };
    if let Some(worktree) = carried_from {
        detail += &format!(", as in the worktree {}", escape_path(worktree));
    }
    trail::note(state, "trust", &path.to_string_lossy(), &detail);
}
