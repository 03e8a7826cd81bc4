//! Works out what a run would be given, without starting one.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use common::paths;
use policy::RunSpec;
use policy::explain::{self, CallVerdict};
use workspace::explain::PathVerdict;
use workspace::git::worktree;
use workspace::{Masks, Protections, View, Watcher, nested};

use crate::mcp;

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
}

/// What a run would do with the target of `sandbox policy test`.
pub enum Verdict {
    /// The target is a host or a URL.
    Call(CallVerdict),
    /// The target is a path.
    Path(PathVerdict),
}

impl<'a> Inspection<'a> {
    /// Looks at the host's files, and changes none.
    pub fn new(spec: &'a RunSpec) -> Result<Self> {
        let view = Arc::new(View::new(spec)?);
        let protections = Protections::find(spec, &view, None)?;
        let masks = Watcher::new(spec, view.clone(), protections.rules.clone())?.scan()?;
        Ok(Self { spec, view, masks, protections })
    }

    /// What a run would warn of or be refused for, and the rules that have no effect.
    pub fn warnings(&self) -> Vec<String> {
        let policy = self.spec.policy();
        let mut all = Vec::from_iter(self.spec.ineffective_rules().iter().map(ToString::to_string));
        all.extend(self.spec.store_errors().iter().map(|error| format!("{error:#}")));
        all.extend(
            policy.presets.iter().flat_map(|applied| &applied.warnings).map(ToString::to_string),
        );
        all.extend(warnings(self.spec, &self.view));
        if policy.nested
            && let Err(error) =
                nested::check(&self.view, &self.protections.repositories, &self.masks)
        {
            all.push(format!("a run would be refused: {error}"));
        }
        all
    }

    /// Decides on a host, a URL, `METHOD URL` or a path. Also returns the target as it was understood.
    pub fn test(&self, target: &str) -> Result<(String, Verdict)> {
        let (project, policy) = (self.spec.project(), self.spec.policy());
        let first_name = target.split('/').next().unwrap_or_default();
        let is_directory_name = target.contains('/') && !first_name.contains(['.', ':', ' ']);
        let is_path = target.starts_with(['/', '.', '~'])
            || is_directory_name
            || !target.is_empty() && paths::exists(&project.directory.join(first_name));
        if !is_path {
            return explain::call(&policy.network, target)
                .map(|(call, verdict)| (call, Verdict::Call(verdict)))
                .with_context(|| format!("{target:?} is no host, URL, \"METHOD URL\" or path"));
        }
        let path = project.absolute(Path::new(target), &project.directory);
        let real = paths::resolve(&path).with_context(|| format!("cannot follow {target}"))?.real;
        let verdict = workspace::explain::path(
            policy,
            &self.view,
            &self.protections.rules,
            &self.masks,
            &real,
        );
        Ok((real.display().to_string(), Verdict::Path(verdict)))
    }
}

/// The warnings that both a run and `sandbox policy check` give.
pub fn warnings(spec: &RunSpec, view: &View) -> Vec<String> {
    let (project, policy) = (spec.project(), spec.policy());
    let mut all = Vec::from_iter(spec.warnings().iter().map(ToString::to_string));
    all.extend(view.warnings.iter().map(ToString::to_string));
    all.extend(mcp::server::warnings(project, policy, &view.writable));
    all.extend(mcp::door::warnings(project, policy, view));
    all.extend(worktree::warning(project, view).map(|warning| warning.to_string()));
    all
}
