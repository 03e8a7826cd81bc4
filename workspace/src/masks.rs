//! Masks: mounts that hide a visible path, make it read-only, or keep it from being renamed.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use launcher::{MaskKind, MaskMount};
use policy::{HideRule, PathPattern};

/// The masks that a sandbox needs at some moment, each with its reason.
pub type Masks = BTreeMap<MaskMount, MaskReason>;

/// Why a path is masked. The log and `sandbox policy show` display it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaskReason {
    /// Hidden: an entry of `hide` matches.
    PolicyHide,
    /// Hidden: an entry of `hide` in the personal policy matches.
    PersonalHide,
    /// Hidden: it is a toolchain's settings file, which may hold a registry's token.
    MayHoldToken,
    /// Hidden: the run is root's, and other users may not read the file.
    RootOnly,
    /// Hidden: sandbox keeps its state there.
    State,
    /// Hidden: a secret's value comes from it.
    SecretSource,
    /// Hidden: it is the `--log` file.
    Log,
    /// Hidden: it holds the host's private keys or password hashes.
    SystemKeys,
    /// A generated file stands in its place.
    Generated,
    /// Read-only: it is a file of a policy that was named with `--policy`.
    PolicyFile,
    /// Read-only or pinned: it is a file of the personal policy, its directory, or a link on the way.
    PersonalPolicy,
    /// Read-only: it is the running sandbox program.
    SandboxProgram,
    /// Read-only: later runs trust the CAs in it.
    HostCaBundle,
    /// Read-only: later runs verify a database with the CAs in it.
    DatabaseCa,
    /// Read-only: it is a `read` grant within a writable one.
    GrantedReadOnly,
    /// Read-only: it says where git's config and hooks are, or is a directory of hooks that is too large to copy.
    GitConfig,
    /// A path that would lead git to another config, and did not exist at the start. The run must stop if one appears.
    GitConfigAbsent,
    /// Pinned: it is a directory of git's in which a forbidden file could appear.
    GitDirectory,
    /// Pinned: it is a symbolic link on the way to sandbox's state.
    LinkToState,
    /// Pinned: it is the `.git` or the policy file that marks the top of the workspace.
    WorkspaceMarker,
    /// Pinned: it is a symbolic link on the way to a masked path.
    LinkToProtected,
    /// Pinned: it is a directory above a masked path or a mount.
    HoldsProtected,
}

/// Calls for a mask on every path that matches a pattern, now or later in the run.
#[derive(Clone)]
pub struct MaskRule {
    pub(crate) pattern: PathPattern,
    pub(crate) kind: MaskKind,
    pub(crate) reason: MaskReason,
    pub(crate) only: FileFilter,
    /// The entries with `!` that follow this rule's entry in `hide`.
    pub(crate) exceptions: Vec<HideRule>,
    /// For an entry of `hide`, the part of `unhide` that can lift it.
    pub(crate) own_unhide: Option<Arc<[PathPattern]>>,
}

/// Which of the matching paths a rule is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FileFilter {
    Any,
    Directories,
    NotWorldReadable,
}

impl MaskReason {
    /// Whether a user may well want to lift such a mask, so that sandbox proposes `unhide` for it.
    pub(crate) fn suggests_unhide(self) -> bool {
        matches!(self, Self::PolicyHide | Self::MayHoldToken)
    }

    /// Whether `unhide` lifts such a mask.
    fn yields_to_unhide(self) -> bool {
        self.suggests_unhide() || matches!(self, Self::PersonalHide | Self::RootOnly)
    }
}

impl MaskRule {
    /// A rule for every kind of file, with no exceptions.
    pub(crate) fn new(pattern: PathPattern, kind: MaskKind, reason: MaskReason) -> Self {
        Self {
            pattern,
            kind,
            reason,
            only: FileFilter::Any,
            exceptions: Vec::new(),
            own_unhide: None,
        }
    }

    /// Whether a file that appeared at `path` would be hidden, whatever its mode.
    pub(crate) fn would_hide(&self, path: &Path) -> bool {
        let skipped = if self.only == FileFilter::Directories { 1 } else { 0 };
        let is_match = |ancestor| self.pattern.matches(ancestor) && !self.has_exception(ancestor);
        self.kind == MaskKind::Hide
            && self.only != FileFilter::NotWorldReadable
            && path.ancestors().skip(skipped).any(is_match)
    }

    pub(crate) fn has_exception(&self, path: &Path) -> bool {
        self.exceptions.iter().any(|exception| exception.matches(path))
    }

    /// Whether the policy's `unhide` keeps this rule from masking `path`.
    pub(crate) fn is_lifted(&self, unhide: &[PathPattern], path: &Path) -> bool {
        let unhide = self.own_unhide.as_deref().unwrap_or(unhide);
        self.reason.yields_to_unhide() && unhide.iter().any(|pattern| pattern.covers(path))
    }

    pub(crate) fn applies_to(&self, file: &Metadata) -> bool {
        match self.only {
            FileFilter::Any => true,
            FileFilter::Directories => file.is_dir(),
            FileFilter::NotWorldReadable => file.mode() & 0o004 == 0,
        }
    }
}

impl fmt::Display for MaskReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PolicyHide => "the policy's hide",
            Self::PersonalHide => "your personal policy's hide",
            Self::MayHoldToken => "it may hold a token",
            Self::RootOnly => "only root may read it",
            Self::State => "sandbox's own state",
            Self::SecretSource => "a secret's source",
            Self::Log => "the run's log",
            Self::SystemKeys => "the system's keys",
            Self::Generated => "the sandbox has its own",
            Self::PolicyFile => "part of the policy",
            Self::PersonalPolicy => "your personal policy",
            Self::SandboxProgram => "the sandbox program",
            Self::HostCaBundle => "the host's CA bundle",
            Self::DatabaseCa => "a database's CA file",
            Self::GrantedReadOnly => "granted read-only",
            Self::GitConfig => "git on the host would run what it says",
            Self::GitConfigAbsent => "git on the host would take its config or its hooks from it",
            Self::GitDirectory => "it is git's",
            Self::LinkToState => "it leads to sandbox's own state",
            Self::WorkspaceMarker => "it marks the workspace",
            Self::LinkToProtected => "it leads to a protected path",
            Self::HoldsProtected => "it holds a protected path",
        })
    }
}
