//! Mounts the files of an agent's set-up that the agent only reads.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use common::control;
use common::paths::{self, Resolved};
use launcher::Access;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::fstatat;
use nix::unistd::{UnlinkatFlags, unlinkat};
use policy::presets::Preset;
use policy::{PathPattern, Project, RunSpec};

use super::kinds::is_script_or_instruction;
use crate::agent_settings::Table;
use crate::left_out::{LeftOut, Why};
use crate::view::{MountReason, PendingAlias, Setup, View};
use crate::warning::Warning;

/// A directory with one of these is a skill or an extension.
const MANIFESTS: [&str; 2] = ["SKILL.md", "gemini-extension.json"];

/// Adds one agent's files to a view.
pub(super) struct Shower<'a> {
    pub view: &'a mut View,
    pub spec: &'a RunSpec,
    pub project: &'a Project,
    pub preset: &'static Preset,
    /// The agent's directory on the host.
    pub directory: PathBuf,
    pub left_out: Vec<LeftOut>,
    /// The real paths of the files that have been searched for the names of others.
    pub searched: Vec<PathBuf>,
    shown: Vec<PathBuf>,
}

/// Who has written a file.
#[derive(Clone, Copy, PartialEq)]
enum Writer {
    User,
    /// It is a download, so a token in it is not the user's.
    Stranger,
}

impl<'a> Shower<'a> {
    pub fn new(view: &'a mut View, spec: &'a RunSpec, preset: &'static Preset) -> Self {
        let project = spec.project();
        let directory = preset.on_host(project, &preset.directory);
        let (left_out, searched, shown) = Default::default();
        Self { view, spec, project, preset, directory, left_out, searched, shown }
    }

    pub fn finish(self, settings: Vec<Table>) -> Setup {
        Setup { preset: self.preset.name, settings, shown: self.shown, left_out: self.left_out }
    }

    /// Shows what the preset lists, and notes what it lists as left out.
    pub fn show_listed(&mut self) {
        let (preset, project) = (self.preset, self.project);
        let own = preset.show.iter().map(|entry| (entry, Writer::User));
        for (entry, writer) in
            own.chain(preset.show_downloads.iter().map(|e| (e, Writer::Stranger)))
        {
            let (from_home, ending) = parse_entry(preset, entry);
            let top = preset.on_host(project, &from_home);
            for path in self.paths_to_mount(&top, ending) {
                let inside = project
                    .home
                    .real
                    .join(&from_home)
                    .join(path.strip_prefix(&top).unwrap_or(&path));
                self.mount(&path, Some(inside.components().collect()), writer);
            }
        }
        for (entry, reason) in &preset.not_shown {
            let (from_home, ending) = parse_entry(preset, entry);
            let found = matching(&preset.on_host(project, &from_home), ending);
            let has_content =
                |path: &PathBuf| path.is_file() || paths::entries(path).next().is_some();
            for path in found.into_iter().filter(has_content) {
                if !self.is_visible(&path) {
                    self.left_out.push(LeftOut::file(path, Why::ByPreset(reason)));
                }
            }
        }
    }

    /// Shows the instructions above the workspace, and what any instructions import.
    pub fn show_instructions(&mut self) {
        let (preset, project) = (self.preset, self.project);
        let top = project.workspace.as_deref().unwrap_or(&project.directory);
        let is_read =
            |directory: &&Path| preset.reads_instructions_above || directory.starts_with(top);
        let mut directories = vec![self.directory.clone()];
        directories.extend(project.directory.ancestors().filter(is_read).map(Path::to_owned));
        // A file is searched once, so the user's own come before any link to them.
        directories[1..].reverse();
        for directory in directories {
            // A directory above the workspace may be a download, unless it is the home.
            let is_users = directory == self.directory || directory == project.home.real;
            let within = if is_users { "/".as_ref() } else { directory.as_path() };
            for file in preset.instructions.iter().map(|name| directory.join(name)) {
                if file.is_file()
                    && (self.is_visible(&file)
                        || self.may_follow(&file, |_| false) && self.show(&file))
                {
                    self.show_imports(&file, within);
                }
            }
        }
    }

    /// Shows a file or a directory of the user's. Returns whether it is visible now.
    pub fn show(&mut self, path: &Path) -> bool {
        self.mount(path, None, Writer::User)
    }

    /// Whether the file that `path` leads to is visible inside.
    pub fn is_visible(&self, path: &Path) -> bool {
        paths::resolve(path).is_ok_and(|path| self.view.access(&path.real).is_some())
    }

    fn paths_to_mount(&mut self, top: &Path, ending: Option<&str>) -> Vec<PathBuf> {
        // The agent's own directory is never shown whole, so it may be a link to anywhere.
        if top != self.directory
            && !self.may_follow(top, |target| target.file_name() == top.file_name())
        {
            return Vec::new();
        }
        let mut entries = matching(top, ending.or(Some("")));
        // Skills are often links to a checkout somewhere else, which needs a mount of its own.
        if ending.is_none() && !entries.iter().any(|path| path.is_symlink()) {
            return vec![top.into()];
        }
        let is_skill = |target: &Path| MANIFESTS.iter().any(|name| target.join(name).is_file());
        entries.retain(|path| self.may_follow(path, is_skill));
        entries
    }

    /// `inside` is where the agent looks for it, if that may differ from `path`.
    fn mount(&mut self, path: &Path, inside: Option<PathBuf>, writer: Writer) -> bool {
        let (view, reason) = (&mut *self.view, MountReason::Preset(self.preset.name));
        let was_visible = paths::resolve(path).is_ok_and(|path| view.access(&path.real).is_some());
        let Some(real) = view.grant_implicitly(self.project, path, reason.clone()) else {
            return false;
        };
        if let Some(inside) = inside.filter(|inside| *inside != real) {
            let target = Resolved::direct(real.clone());
            view.pending_aliases.push(PendingAlias {
                path: inside,
                target,
                access: Access::Read,
                reason,
            });
        }
        if was_visible {
            return true;
        }
        if real.is_dir() {
            // It may be a clone, whose remote can have a token.
            view.token_patterns.push(PathPattern::literal(&real.join(".git/config")));
        }
        view.key_file_roots.insert(real.clone());
        if writer == Writer::User {
            view.setup_roots.insert(real.clone());
        }
        self.shown.push(real);
        true
    }

    /// Whether `path` is no symbolic link, or one that is safe to follow.
    ///
    /// A directory that the user has copied from a stranger can hold a link to `~/.ssh`. So a link's
    /// target must be Markdown, a directory that `is_expected`, visible anyway, or a script or a file that
    /// the preset lists, as managers of dotfiles link to.
    fn may_follow(&mut self, path: &Path, is_expected: impl Fn(&Path) -> bool) -> bool {
        if !path.is_symlink() {
            return true;
        }
        let Ok(target) = path.canonicalize() else { return false };
        let is_safe = match target.is_dir() {
            true => is_expected(&target),
            false => is_script_or_instruction(&target) || self.is_listed_file(&target),
        };
        let is_safe = is_safe || self.view.access(&target).is_some();
        if !is_safe {
            self.view.warnings.push(Warning::LinkIsNoInstruction { path: path.into(), target });
        }
        is_safe
    }

    fn is_listed_file(&self, target: &Path) -> bool {
        self.preset.show.iter().any(|entry| entry.contains('.') && target.ends_with(entry))
    }
}

/// Splits an entry of a preset's `show` into a path from the home and, if it ends in a wildcard, what
/// the names in that directory must end in.
fn parse_entry<'a>(preset: &Preset, entry: &'a str) -> (PathBuf, Option<&'a str>) {
    let (path, ending) =
        entry.split_once('*').map_or((entry, None), |(path, end)| (path, Some(end)));
    let from_home = path.strip_prefix("~/").map_or_else(|| preset.directory.join(path), Into::into);
    (from_home.components().collect(), ending)
}

/// The entries of `top` with this ending, apart from dotfiles. With no ending, `top` itself.
fn matching(top: &Path, ending: Option<&str>) -> Vec<PathBuf> {
    let Some(ending) = ending else { return vec![top.into()] };
    let matches = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        !name.starts_with(b".") && name.ends_with(ending.as_bytes())
    };
    paths::entries(top).filter(matches).collect()
}

/// Removes the mount points that earlier runs have left for the user's set-up. Call it before this
/// run's mounts are made.
///
/// Mounting a file leaves an empty file behind. Once the user has removed their own file, the empty
/// one would make the agent ignore its other instructions, and an empty directory would pass for a
/// broken plugin. Removing a directory would stop another run that has a mount on it, so that waits until no
/// other run is under way.
pub(crate) fn remove_stale_mount_points(spec: &RunSpec, view: &View) {
    let project = spec.project();
    let is_alone =
        LazyCell::new(|| control::live_ids(&project.state).is_ok_and(|ids| ids.is_empty()));
    for preset in spec.policy().presets.iter().map(|applied| applied.preset) {
        for entry in preset.show.iter().chain(&preset.show_downloads) {
            let (top, ending) = parse_entry(preset, entry);
            let top = view.private_home.join(top);
            let mut candidates = matching(&top, ending.or(Some("")));
            candidates.extend(ending.is_none().then_some(top));
            for mount_point in candidates {
                let Ok(from_home) = mount_point.strip_prefix(&view.private_home) else { continue };
                let (inside, on_host) =
                    (project.home.real.join(from_home), preset.on_host(project, from_home));
                let is_unused =
                    view.is_private(&inside) && view.mounts_under(&inside).next().is_none();
                if is_unused {
                    remove_if_empty(&mount_point, UnlinkatFlags::NoRemoveDir);
                }
                let has_gone = is_unused && ending.is_some() && !on_host.exists();
                if on_host.is_file() || has_gone && mount_point.is_dir() && *is_alone {
                    remove_if_empty(&mount_point, UnlinkatFlags::RemoveDir);
                }
            }
        }
    }
}

/// Follows no symbolic link, because a sandbox can write the private home.
fn remove_if_empty(path: &Path, kind: UnlinkatFlags) {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return };
    let how = OpenHow::new()
        .flags(OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
    let Ok(parent) = openat2(AT_FDCWD, parent, how) else { return };
    // The kernel itself refuses to remove a directory that is not empty.
    if matches!(kind, UnlinkatFlags::RemoveDir)
        || fstatat(&parent, name, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(|file| file.st_size == 0)
    {
        let _ = unlinkat(&parent, name, kind);
    }
}
