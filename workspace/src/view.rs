//! The mounts of a sandbox, and questions about them. `build.rs` works them out.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fmt;
use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::paths::Resolved;
use launcher::{Access, Mount, MountKind};
use policy::{Origin, PathPattern, Policy};

use crate::agent_settings::Table;
use crate::left_out::LeftOut;
use crate::warning::Warning;

/// The directory that holds the sandbox program inside. It is first on `PATH`.
pub const BIN_DIR: &str = "/.sandbox/bin";

/// The file system of a sandbox, before anything in it is masked.
pub struct View {
    pub(crate) mounts: BTreeMap<PathBuf, (MountKind, MountReason)>,
    /// The real paths of the workspace and of all other grants, explicit or not.
    pub(crate) granted: BTreeMap<PathBuf, Access>,
    /// The real paths of the writable grants.
    pub writable: Vec<PathBuf>,
    /// The repository that the workspace is a linked worktree of, if it was granted for that reason.
    pub repository: Option<PathBuf>,
    /// The files of the visible toolchains that may hold a token.
    pub(crate) token_patterns: Vec<PathPattern>,
    /// The variables that the programs on `PATH` need.
    pub tool_variables: Vec<(String, OsString)>,
    /// The programs that cannot be shown, by their directory on `PATH`.
    pub(crate) stubs: BTreeMap<PathBuf, Stubs>,
    /// The entries of `PATH` that would not work inside, each with a spelling that does.
    pub(crate) respelt: BTreeMap<PathBuf, PathBuf>,
    /// The scripts, and the directories of programs, that are shown without most of the directory above them.
    pub(crate) without_prefix: BTreeSet<PathBuf>,
    /// Where the programs that are installed inside come on `PATH`.
    pub(crate) installs: Option<Installs>,
    /// The real paths at and under which key files are masked: the workspace, the policy's grants,
    /// and what a preset shows of the agent's set-up.
    pub(crate) key_file_roots: BTreeSet<PathBuf>,
    /// Those of them that the user has written for an agent. Tokens are masked in every file there.
    pub(crate) setup_roots: BTreeSet<PathBuf>,
    /// The set-up of each agent that the run has a preset for.
    pub(crate) setups: Vec<Setup>,
    /// The real path of an agent's program, if the links that lead to it are not visible inside.
    pub program: Option<PathBuf>,
    /// The text of each generated file that is known by now, by the file's name.
    pub generated_files: BTreeMap<String, String>,
    /// The host's files that a generated file stands in for, each with that file's name.
    pub(crate) replaced: Vec<(PathBuf, String)>,
    /// Where the supervisor must listen as the agent of `[ssh]`, before the mounts are made.
    pub ssh_agent: Option<PathBuf>,
    /// The value for `GIT_CONFIG_PARAMETERS`, which wins over a repository's own config.
    pub git_overrides: Option<String>,
    /// What was left out of the view, and why.
    pub warnings: Vec<Warning>,
    /// Filled while the view is built, and emptied at the end.
    pub(crate) pending_aliases: Vec<PendingAlias>,
    /// `$HOME` inside.
    pub home: PathBuf,
    /// Where the private home lies on the host.
    pub private_home: PathBuf,
    /// Where the changes to private copies are kept on the host.
    pub(crate) private_files: PathBuf,
}

/// What a view has of one agent's set-up.
pub(crate) struct Setup {
    /// The name of the agent's preset.
    pub preset: &'static str,
    /// For each of the preset's settings files, the values to carry, by dotted key. Their tokens are
    /// not masked yet.
    pub settings: Vec<Table>,
    /// The real paths of what is shown.
    pub shown: Vec<PathBuf>,
    /// What is known to stay out.
    pub left_out: Vec<LeftOut>,
}

/// What stands in for the programs of one directory that cannot be shown.
pub(crate) struct Stubs {
    /// The directory inside that has a link for each program.
    pub directory: PathBuf,
    /// The script that these links lead to.
    pub script: PathBuf,
    /// For each program's name, the path that a grant would have to show.
    pub grants: BTreeMap<String, PathBuf>,
}

/// The directory in the private home to which installers write their programs.
pub(crate) struct Installs {
    pub directory: PathBuf,
    /// The entry of `PATH` that it comes before. With none, it comes last.
    pub before: Option<PathBuf>,
}

/// Why a mount is there. The log and `sandbox policy show` display it.
#[derive(Clone, Debug, PartialEq)]
pub enum MountReason {
    /// One of the system's directories, such as `/usr`.
    System,
    /// An empty directory such as `/tmp`.
    Scratch,
    /// The project's private home.
    PrivateHome,
    /// The workspace.
    Workspace,
    /// The policy grants it, at this line or with this flag.
    Granted(Arc<str>),
    /// The repository that the workspace is a linked worktree of.
    WorktreeRepository,
    /// The sandbox program, which an agent runs as `sandbox mcp`.
    McpBridge,
    /// The same program, as the browser that an agent opens for its login.
    Browser,
    /// A file that `client_certificates` names.
    ClientCertificate,
    /// The parts of `/sys` that the drivers of granted devices need.
    Devices,
    /// The user's `known_hosts` or public keys, or the agent of `[ssh]`.
    Ssh,
    /// The hooks, or the template, that the user's git config names.
    GitHooks,
    /// The certificate database that Chromium reads.
    NssDatabase,
    /// A program on the user's `PATH`, or something that it needs.
    Toolchain,
    /// The files of the agent's program.
    AgentInstallation,
    /// The preset of this name adds it.
    Preset(&'static str),
}

/// A granted path in the home that leads through a symbolic link. See `alias.rs`.
pub(crate) struct PendingAlias {
    /// The path as it was written, from the real home.
    pub path: PathBuf,
    pub target: Resolved,
    pub access: Access,
    pub reason: MountReason,
}

impl View {
    /// Every mount with its reason. A parent comes before the mounts under it.
    pub fn mounts(&self) -> impl Iterator<Item = (Mount, &MountReason)> {
        self.mounts.iter().map(|(path, (kind, reason))| {
            (Mount { path: path.clone(), kind: kind.clone() }, reason)
        })
    }

    /// The mount that `path` lies on inside: its mount point, its kind and its reason.
    pub fn mount_of(&self, path: &Path) -> Option<(&Path, &MountKind, &MountReason)> {
        let (mount_point, (kind, reason)) =
            path.ancestors().find_map(|ancestor| self.mounts.get_key_value(ancestor))?;
        Some((mount_point, kind, reason))
    }

    /// The sandbox's access to the host's file at a real path, before anything is masked. `None` if
    /// that file is not visible.
    pub fn access(&self, path: &Path) -> Option<Access> {
        match self.mount_of(path)? {
            (_, MountKind::Host(access), _) => Some(*access),
            _ => None,
        }
    }

    /// Whether the host's file at a real path is visible, and not hidden for a token that it may hold.
    pub fn shows(&self, policy: &Policy, path: &Path) -> bool {
        let is_among =
            |patterns: &[PathPattern]| patterns.iter().any(|pattern| pattern.covers(path));
        self.access(path).is_some() && (!is_among(&self.token_patterns) || is_among(&policy.unhide))
    }

    /// The host's real path of the file at `path` inside, if it is one of the host's.
    pub(crate) fn host_path(&self, path: &Path) -> Option<PathBuf> {
        match self.mount_of(path)? {
            (_, MountKind::Host(_), _) => Some(path.into()),
            (mount_point, MountKind::Alias(source, _), _) => {
                Some(source.iter().chain(path.strip_prefix(mount_point).ok()?).collect())
            }
            _ => None,
        }
    }

    pub(crate) fn is_writable(&self, path: &Path) -> bool {
        self.access(path) == Some(Access::Write)
    }

    /// Whether a path inside leads to the private home.
    pub(crate) fn is_private(&self, path: &Path) -> bool {
        matches!(self.mount_of(path), Some((_, MountKind::Private(_), _)))
    }

    /// Where a path inside lies on the host, if it leads to the private home.
    pub(crate) fn in_private_home(&self, path: &Path) -> Option<PathBuf> {
        let (home, MountKind::Private(on_host), _) = self.mount_of(path)? else { return None };
        Some(on_host.iter().chain(path.strip_prefix(home).ok()?).collect())
    }

    /// The mount points at or under `path`, each with the kind of its mount.
    pub(crate) fn mounts_under(&self, path: &Path) -> impl Iterator<Item = (&Path, &MountKind)> {
        let from_path = self.mounts.range::<Path, _>((Bound::Included(path), Bound::Unbounded));
        let under = from_path.take_while(move |(mount_point, _)| mount_point.starts_with(path));
        under.map(|(mount_point, (kind, _))| (mount_point.as_path(), kind))
    }

    /// The host's paths that are mounted at or under `path`.
    pub(crate) fn host_mounts_under(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let of_host =
            self.mounts_under(path).filter(|(_, kind)| matches!(kind, MountKind::Host(_)));
        of_host.map(|(mount_point, _)| mount_point)
    }

    /// The directories above `path` that a sandbox could rename, and so move `path` out of our sight.
    /// A mount point cannot be renamed.
    pub(crate) fn movable_parents<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a Path> {
        path.ancestors().skip(1).filter(|parent| {
            let mount = self.mount_of(parent).filter(|(mount_point, ..)| mount_point != parent);
            matches!(mount, Some((_, MountKind::Host(Access::Write) | MountKind::Private(_), _)))
        })
    }

    /// Adds a mount. The host's symbolic links on the way to it are made inside too, so that the
    /// path works as it was written.
    pub(crate) fn add(&mut self, path: Resolved, kind: MountKind, reason: MountReason) {
        self.add_links(path.links, &reason);
        self.mounts.insert(path.real, (kind, reason));
    }

    pub(crate) fn add_links(&mut self, links: Vec<(PathBuf, PathBuf)>, reason: &MountReason) {
        for (link, target) in links {
            self.mounts.entry(link).or_insert((MountKind::Link(target), reason.clone()));
        }
    }
}

impl MountReason {
    /// The origin is turned into text once, here. Finding its line number for each logged file
    /// event would be slow.
    pub(crate) fn granted_at(origin: &Origin) -> Self {
        Self::Granted(origin.to_string().into())
    }
}

impl fmt::Display for MountReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::System => "system",
            Self::Scratch => "ends with the run",
            Self::PrivateHome => "private home",
            Self::Workspace => "workspace",
            Self::Granted(origin) => origin,
            Self::WorktreeRepository => "the worktree's repository",
            Self::McpBridge => "for `sandbox mcp`",
            Self::Browser => "opens a login's page",
            Self::ClientCertificate => "stands in for a client certificate",
            Self::Devices => "for the devices",
            Self::Ssh => "for ssh",
            Self::GitHooks => "your git config names it",
            Self::NssDatabase => "it has the run's CA",
            Self::Toolchain => "toolchain",
            Self::AgentInstallation => "the agent's installation",
            Self::Preset(name) => return write!(f, "preset {name}"),
        })
    }
}
