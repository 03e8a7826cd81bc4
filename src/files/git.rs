//! The parts of a repository that git on the host would run, and the directories that a linked
//! worktree needs. All of it is read from files: git is never run on what a sandbox can write.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use launcher::Access;
use nix::unistd::Uid;

use super::View;
use crate::message::shown;
use crate::paths::{self, Resolved};
use crate::project::Project;

/// The name of our settings among the sandbox's own files.
pub const SETTINGS: &str = "gitconfig";
/// With these, a new branch is made and pushed without a write to the repository's config.
pub const SETTINGS_TEXT: &str = "[include]\npath = /etc/gitconfig\n[push]\ndefault = current\n[branch]\nautoSetupMerge = false\n";

/// How deep submodules, and the directories in their names, are followed.
const DEEPEST_MODULE: usize = 12;

/// The repositories at the top of a run's writable paths, as they are at its start.
#[derive(Default)]
pub struct Repositories {
    /// What git runs, or learns from what to run.
    pub frozen: Vec<PathBuf>,
    /// The same, where it does not exist. Nothing can be mounted there without making a file.
    pub forbidden: Vec<PathBuf>,
}

impl Repositories {
    pub fn find(view: &View) -> Result<Self> {
        let mut found = Self::default();
        for top in &view.writable {
            let marker = top.join(".git");
            let linked =
                named_directory(&marker).filter(|path| view.access(path) == Some(Access::Write));
            linked.iter().chain([top]).try_for_each(|path| check_readable(path))?;
            if is_git_directory(top) {
                found.add(top, DEEPEST_MODULE)?;
            } else if let Some(directory) = linked.filter(|path| is_git_directory(path)) {
                found.add(&directory, DEEPEST_MODULE)?;
                // Once `.git` is spoilt, git would take the directory above it for a bare repository.
                found.forbidden.extend(Some(top.join("HEAD")).filter(|path| !paths::exists(path)));
            }
            found
                .frozen
                .extend(Some(marker).filter(|marker| marker.is_file() || marker.is_symlink()));
        }
        Ok(found)
    }

    /// Renames what is forbidden and has appeared all the same. Call it once the sandbox has ended.
    pub fn set_aside(&self, run: &str) -> Result<Vec<PathBuf>> {
        let mut moved = Vec::new();
        for path in &self.forbidden {
            // Without the permissions, the command could keep it from us until the user restores them.
            for directory in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
                let mode =
                    directory.symlink_metadata().map_or(0o700, |own| own.permissions().mode());
                let needed = if Some(directory) == path.parent() && paths::exists(path) {
                    0o300
                } else {
                    0o100
                };
                if mode & needed != needed {
                    let _ = fs::set_permissions(directory, PermissionsExt::from_mode(mode | 0o700));
                }
            }
            if paths::exists(path) {
                moved.push(set_aside(path, run).with_context(|| {
                    format!("remove {} before you run git: it appeared during the run", shown(path))
                })?);
            }
        }
        Ok(moved)
    }

    fn add(&mut self, directory: &Path, depth: usize) -> Result<()> {
        // A `commondir` makes git take its config and hooks from wherever that says.
        let mut names = vec!["config", "hooks", "commondir"];
        let config =
            paths::read(&directory.join("config"), 1).unwrap_or_default().to_ascii_lowercase();
        let per_worktree = String::from_utf8_lossy(&config)
            .contains("worktreeconfig")
            .then_some("config.worktree");
        names.extend(per_worktree);
        let mut all: Vec<_> = names.iter().map(|name| directory.join(name)).collect();
        for worktree in subdirectories(&directory.join("worktrees"))? {
            all.extend(
                ["commondir", "gitdir"]
                    .into_iter()
                    .chain(per_worktree)
                    .map(|name| worktree.join(name)),
            );
        }
        for path in all {
            if paths::exists(&path) { &mut self.frozen } else { &mut self.forbidden }.push(path);
        }
        self.add_modules(&directory.join("modules"), depth)
    }

    fn add_modules(&mut self, directory: &Path, depth: usize) -> Result<()> {
        let Some(depth) = depth.checked_sub(1) else { return Ok(()) };
        subdirectories(directory)?.iter().try_for_each(|module| match is_git_directory(module) {
            true => self.add(module, depth),
            false => self.add_modules(module, depth),
        })
    }
}

/// The repository that the workspace is a linked worktree of. A sandbox can write a `.git` file, so
/// that repository must name this workspace in its turn.
pub fn main_repository(project: &Project) -> Option<Resolved> {
    let workspace = project.workspace.as_ref()?;
    let marker = workspace.join(".git");
    let named = workspace.join(path_in(&marker, "gitdir:")?);
    let Resolved { real: own, links } = project.resolve(&named, &[]).ok()?;
    let back = paths::resolve(&own.join(path_in(&own.join("gitdir"), "")?)).ok()?.real;
    // Its place shows which repository it is part of. Its `commondir` could say anything.
    let common = own.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    (back == marker && is_git_directory(common) && !own.starts_with(workspace))
        .then(|| Resolved { real: common.to_owned(), links })
}

/// The real place of the directory that a `.git` is or names.
fn named_directory(marker: &Path) -> Option<PathBuf> {
    let named = path_in(marker, "gitdir:")
        .map_or(marker.to_owned(), |path| marker.with_file_name("").join(path));
    Some(paths::resolve(&named).ok()?.real)
}

/// It asks for less than git does, so that a repository that one run has spoilt is still protected
/// in the next.
fn is_git_directory(path: &Path) -> bool {
    let has = |name| paths::exists(&path.join(name));
    path.is_dir() && (path.ends_with(".git") && has("config") || has("objects") && has("HEAD"))
}

fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let bytes = paths::read(file, 1).ok()?;
    Some(OsStr::from_bytes(bytes.strip_prefix(prefix.as_bytes())?.trim_ascii()).into())
}

/// Links are not followed.
fn subdirectories(directory: &Path) -> Result<Vec<PathBuf>> {
    check_readable(directory)?;
    let entries = (!directory.is_symlink()).then(|| fs::read_dir(directory).ok()).flatten();
    let entries = entries.into_iter().flatten().flatten();
    let directories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    directories.map(|entry| check_readable(&entry.path()).map(|()| entry.path())).collect()
}

/// One run could take the permissions away, for the next to give them back inside.
fn check_readable(directory: &Path) -> Result<()> {
    let is_closed = |own: fs::Metadata| {
        own.is_dir() && own.uid() == Uid::effective().as_raw() && own.mode() & 0o500 != 0o500
    };
    ensure!(
        !directory.symlink_metadata().is_ok_and(is_closed),
        "cannot look for git's config and hooks in {}: make it readable and searchable",
        shown(directory)
    );
    Ok(())
}

/// The command may have taken any name that it could foresee.
fn set_aside(path: &Path, run: &str) -> std::io::Result<PathBuf> {
    let mut names =
        (0..u64::MAX).map(|number| path.with_added_extension(format!("from-{run}-{number}")));
    let free = names.find(|name| !paths::exists(name)).unwrap_or_default();
    fs::rename(path, &free).map(|()| free)
}
