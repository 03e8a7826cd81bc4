//! What is taken away again from the paths that a sandbox is given.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use common::{POLICY_FILE, paths};
use launcher::{Access, MaskKind};
use nix::unistd::Uid;
use policy::{HideRule, Part, PathPattern, Policy, Project, RunSpec};

use super::git::Repositories;
use super::{View, env_search, host_bundle, system};

/// Members of a group can often read these, and the command keeps the user's groups.
const SYSTEM_KEYS: [&str; 4] =
    ["/etc/ssl/private", "/etc/pki/tls/private", "/etc/shadow", "/etc/gshadow"];

/// The reason for a path that stops the run by appearing.
pub const FORBIDDEN: &str = "git on the host would take its config or its hooks from it";

const BY_POLICY: &str = "the policy's hide";
const BY_DEFAULT: &str = "hidden by default";
const MAY_HOLD_TOKEN: &str = "it may hold a token";
/// The reasons of the covers that a user may want to lift.
pub const LIFTABLE: [&str; 3] = [BY_POLICY, BY_DEFAULT, MAY_HOLD_TOKEN];

/// A cover for every path that matches, now or later in the run.
#[derive(Clone)]
pub struct Guard {
    pub pattern: PathPattern,
    pub kind: MaskKind,
    pub why: &'static str,
    /// Whether `unhide` can lift it.
    pub liftable: bool,
    pub(crate) only: Only,
    /// The entries with `!` that follow this one in `hide`.
    pub(crate) exceptions: Vec<HideRule>,
}

/// Which of the matching paths a guard is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Only {
    Anything,
    Files,
    Directories,
    /// What is not readable by all.
    Private,
}

/// All that must be hidden or read-only within a sandbox's mounts.
pub struct Protections {
    /// The git repositories that the sandbox can write to.
    pub repositories: Repositories,
    /// The patterns of the protected paths.
    pub guards: Vec<Guard>,
}

impl Protections {
    /// `log` is the run's `--log` file, which is hidden too.
    pub fn find(spec: &RunSpec, view: &View, log: Option<&Path>) -> Result<Self> {
        let repositories = Repositories::find(view)?;
        let guards = guards(spec.project(), spec.policy(), view, &repositories, log)?;
        Ok(Self { repositories, guards })
    }
}

fn guards(
    project: &Project,
    policy: &Policy,
    view: &View,
    repositories: &Repositories,
    log: Option<&Path>,
) -> Result<Vec<Guard>> {
    let mut guards = Vec::new();
    let mut add =
        |path: &Path, kind, why| guards.push(Guard::new(PathPattern::literal(path), kind, why));

    for place in &project.state.own_places {
        add(place, MaskKind::Hide, "sandbox's own state");
    }
    for (link, _) in &project.state.directory.links {
        add(link, MaskKind::Pin, "it leads to sandbox's own state");
    }
    policy.source_files().for_each(|path| add(path, MaskKind::Hide, "a secret's source"));
    log.into_iter().for_each(|log| add(log, MaskKind::Hide, "the run's log"));
    SYSTEM_KEYS.iter().for_each(|path| add(Path::new(path), MaskKind::Hide, "the system's keys"));
    system::replaced(view).for_each(|(path, name)| {
        add(&path, MaskKind::Replace(name.into()), "the sandbox has its own")
    });

    let mut frozen: Vec<(PathBuf, _)> = Vec::new();
    frozen.extend(
        policy
            .files
            .keys()
            .filter(|_| policy.named)
            .map(|path| (path.clone(), "part of the policy")),
    );
    frozen.extend(std::env::current_exe().map(|path| (path, "the sandbox program")));
    frozen.extend(host_bundle(project, &view.writable)?.map(|path| (path, "the host's CA bundle")));
    for (path, why) in frozen.iter().filter(|(path, _)| view.access(path) == Some(Access::Write)) {
        add(path, MaskKind::ReadOnly, why);
    }
    for (path, access) in &view.granted {
        if *access == Access::Read
            && path.parent().and_then(|parent| view.access(parent)) == Some(Access::Write)
        {
            add(path, MaskKind::ReadOnly, "granted read-only");
        }
    }
    for path in &repositories.frozen {
        add(path, MaskKind::ReadOnly, "git on the host would run what it says");
    }
    for path in &repositories.forbidden {
        add(path, MaskKind::ReadOnly, FORBIDDEN);
        path.parent().into_iter().for_each(|parent| add(parent, MaskKind::Pin, "it is git's"));
    }
    // Were these removed, the next run could take a directory further up for its workspace. A
    // trusted policy needs no pin, as its record marks the place.
    if let Some(workspace) = &project.workspace {
        let file = workspace.join(POLICY_FILE);
        let untrusted = Some(file).filter(|file| !paths::exists(&project.state.trust_record(file)));
        for marker in untrusted
            .into_iter()
            .chain([workspace.join(".git")])
            .filter(|marker| paths::exists(marker))
        {
            add(&marker, MaskKind::Pin, "it marks the workspace");
        }
    }

    let liftable = |pattern, why, only| Guard {
        liftable: true,
        only,
        ..Guard::new(pattern, MaskKind::Hide, why)
    };
    for (index, rule) in policy.hide.iter().enumerate().filter(|(_, rule)| !rule.is_exception) {
        let grants = view.granted.keys().filter(|grant| Some(*grant) != view.repository.as_ref());
        let (patterns, exceptions) = rule.patterns(grants, &policy.hide[index..]);
        let only = if rule.only_directories { Only::Directories } else { Only::Anything };
        let guard = |pattern| Guard {
            exceptions: exceptions.clone(),
            ..liftable(pattern, BY_POLICY, only)
        };
        guards.extend(patterns.into_iter().map(guard));
    }
    guards.extend(
        view.credentials
            .iter()
            .map(|pattern| liftable(pattern.clone(), MAY_HOLD_TOKEN, Only::Files)),
    );
    // A directory called .env is a Python environment.
    guards.extend(env_file_places(project, view).iter().map(|place| {
        liftable(PathPattern::literal(place).then(Part::EnvFile), BY_DEFAULT, Only::Files)
    }));
    // The command has no capabilities, but as uid 0 it owns what only root should read.
    if Uid::effective().is_root() {
        guards.extend(["/etc", "/usr/local/etc"].map(|place| {
            let pattern =
                PathPattern::literal(Path::new(place)).then(Part::AnyDepth).then(Part::AnyDepth);
            liftable(pattern, "only root may read it", Only::Private)
        }));
    }
    Ok(guards)
}

impl Guard {
    /// Whether a file that appeared at `path` would be hidden, whatever its mode.
    pub fn would_hide(&self, path: &Path) -> bool {
        let mut places = path.ancestors().skip((self.only == Only::Directories).into());
        self.kind == MaskKind::Hide
            && self.only != Only::Private
            && places.any(|place| self.pattern.matches(place) && !self.excepts(place))
    }

    pub(crate) fn excepts(&self, path: &Path) -> bool {
        self.exceptions.iter().any(|exception| exception.matches(path))
    }

    pub(crate) fn applies_to(&self, file: &Metadata) -> bool {
        match self.only {
            Only::Anything => true,
            Only::Files => !file.is_dir(),
            Only::Directories => file.is_dir(),
            Only::Private => file.mode() & 0o004 == 0,
        }
    }

    fn new(pattern: PathPattern, kind: MaskKind, why: &'static str) -> Self {
        Self { pattern, kind, why, liftable: false, only: Only::Anything, exceptions: Vec::new() }
    }
}

/// The top of each grant, the way down to the current directory, and the workspace's directories
/// that hold such a file now.
fn env_file_places(project: &Project, view: &View) -> BTreeSet<PathBuf> {
    let mut places: BTreeSet<_> =
        view.granted.keys().filter(|path| path.is_dir()).cloned().collect();
    for place in &view.instructions {
        env_search::search(&project.state, place, &mut places);
    }
    if let Some(workspace) = &project.workspace {
        places.extend(
            project
                .directory
                .ancestors()
                .take_while(|place| place != workspace)
                .map(Path::to_owned),
        );
        env_search::search(&project.state, workspace, &mut places);
    }
    places
}
