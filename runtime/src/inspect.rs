//! Works out what a run would be given, without starting one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{io, mem};

use common::paths;
use policy::RunSpec;
use policy::explain::{self, CallError, CallVerdict};
use workspace::explain::PathVerdict;
use workspace::git::worktree;
use workspace::{
    KeyFile, KeyFiles, Masks, ProtectionError, Protections, View, ViewError, WatchError, Watcher,
    nested,
};

use crate::mcp;
use crate::warning::Warning;

/// The mounts and masks of a run, for `sandbox policy show`, `test` and `check`. They come from the
/// same functions that a run calls.
pub struct Inspection<'a> {
    /// The compiled policy.
    pub spec: &'a RunSpec,
    /// The mounts.
    pub view: Arc<View>,
    /// The masks that the files need as they are now.
    pub masks: Masks,
    protections: Protections,
    view_warnings: Vec<workspace::Warning>,
}

/// What a run would do with the target of `sandbox policy test`.
pub enum TestVerdict {
    /// The target is a host or a URL.
    Call(CallVerdict),
    /// The target is a path.
    Path(PathVerdict),
}

/// Why a run's mounts and masks cannot be worked out.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum InspectError {
    #[error(transparent)]
    View(#[from] ViewError),
    #[error(transparent)]
    Protection(#[from] ProtectionError),
    #[error(transparent)]
    Watch(#[from] WatchError),
}

/// Why the target of `sandbox policy test` has no verdict.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum TargetError {
    #[error("{target:?} is no host, URL, \"METHOD URL\" or path: {cause}")]
    Unrecognised { target: String, cause: CallError },
    #[error("cannot follow {target}: {cause}")]
    Unresolvable { target: String, cause: io::Error },
}

impl<'a> Inspection<'a> {
    /// Looks at the host's files, and changes none.
    pub fn new(spec: &'a RunSpec) -> Result<Self, InspectError> {
        let mut view = View::new(spec)?;
        let (view_warnings, view) = (mem::take(&mut view.warnings), Arc::new(view));
        let protections = Protections::find(spec, &view, None)?;
        let masks = Watcher::new(spec, view.clone(), protections.rules.clone())?.scan()?;
        Ok(Self { spec, view, masks, protections, view_warnings })
    }

    /// The key files that a run would mask, by their real paths. This walks the whole tree.
    pub fn key_files(&self) -> io::Result<BTreeMap<PathBuf, KeyFile>> {
        Ok(self.key_file_search()?.all())
    }

    /// The paths that get private copies because git on the host would run what they say.
    pub fn private_git_paths(&self) -> BTreeSet<PathBuf> {
        self.protections.repositories.private_paths(self.spec.project(), &self.view)
    }

    fn key_file_search(&self) -> io::Result<KeyFiles> {
        KeyFiles::new(self.spec, self.view.clone(), &self.protections.rules)
    }

    /// What a run would warn of or be refused for, and the rules that have no effect.
    pub fn into_warnings(self) -> Vec<Warning> {
        let policy = self.spec.policy();
        let mut all = Vec::from_iter(self.spec.ineffective_rules().into_iter().map(Warning::from));
        all.extend(self.spec.store_errors().iter().cloned().map(Warning::from));
        all.extend(
            policy.presets.iter().flat_map(|applied| &applied.warnings).cloned().map(Warning::from),
        );
        let key_files =
            if policy.nested { self.key_files().unwrap_or_default() } else { BTreeMap::new() };
        all.extend(warnings(self.spec, &self.view, self.view_warnings));
        if policy.nested
            && let Err(cause) =
                nested::check(&self.view, &self.protections.repositories, &self.masks)
                    .and_then(|()| nested::check_key_files(&self.view, &key_files))
        {
            all.push(Warning::NestingRefused { cause });
        }
        all
    }

    /// Decides on a host, a URL, `METHOD URL` or a path. Also returns the target as it was understood.
    pub fn test(&self, target: &str) -> Result<(String, TestVerdict), TargetError> {
        let (project, policy) = (self.spec.project(), self.spec.policy());
        let first_name = target.split('/').next().unwrap_or_default();
        let is_directory_name = target.contains('/') && !first_name.contains(['.', ':', ' ']);
        let is_path = target.starts_with(['/', '.', '~'])
            || is_directory_name
            || !target.is_empty() && paths::exists(&project.directory.join(first_name));
        if !is_path {
            return explain::call(&policy.network, target)
                .map(|(call, verdict)| (call, TestVerdict::Call(verdict)))
                .map_err(|cause| TargetError::Unrecognised { target: target.into(), cause });
        }
        let path = project.absolute(Path::new(target), &project.directory);
        let real = paths::resolve(&path)
            .map_err(|cause| TargetError::Unresolvable { target: target.into(), cause })?
            .real;
        let verdict = workspace::explain::path(
            policy,
            &self.view,
            &self.protections.rules,
            &self.masks,
            &real,
        );
        let key_file =
            || self.key_file_search().ok()?.at(&path).map(|(_, file)| PathVerdict::Masked(file));
        let private_copy = || {
            let is_private =
                self.private_git_paths().iter().any(|private| real.starts_with(private));
            is_private.then_some(PathVerdict::PrivateCopy)
        };
        let verdict = verdict
            .is_allowed()
            .then(|| key_file().or_else(private_copy))
            .flatten()
            .unwrap_or(verdict);
        Ok((real.display().to_string(), TestVerdict::Path(verdict)))
    }
}

/// The warnings that both a run and `sandbox policy check` give. `view_warnings` are those that the
/// caller has taken out of `view`.
pub fn warnings(
    spec: &RunSpec,
    view: &View,
    view_warnings: Vec<workspace::Warning>,
) -> Vec<Warning> {
    let (project, policy) = (spec.project(), spec.policy());
    let mut all = Vec::from_iter(spec.warnings().into_iter().map(Warning::from));
    all.extend(view_warnings.into_iter().map(Warning::from));
    all.extend(
        mcp::server::warnings(project, policy, &view.writable).into_iter().map(Warning::from),
    );
    all.extend(mcp::door::warnings(project, policy, view).into_iter().map(Warning::from));
    all.extend(worktree::warning(project, view).map(Warning::from));
    all
}
