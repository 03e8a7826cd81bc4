//! Keeps a version that the command has written from going where git on the host would run it.
//!
//! During a run the mediator sees to that. But an apply, or the undo of one step, puts together files
//! from different moments, and a file that was harmless then may be a repository's config now.

use std::path::{Component, Path, PathBuf};

use policy::Project;

use super::planner::Planner;
use crate::checkpoints::entry::Entry;
use crate::checkpoints::error::Result;
use crate::checkpoints::git_paths::{is_incidental, reference_name, repository_above};
use crate::git::carry::is_all_harmless;
use crate::git::referenced::{self, Site, UserConfig};

const MAX_READ_BYTES: u64 = 1 << 20;

impl Planner<'_> {
    /// Strikes the unsafe actions among those for whose path `is_commands` holds.
    pub fn withhold_what_git_runs(
        &mut self,
        project: &Project,
        is_commands: impl Fn(&Path) -> bool,
    ) -> Result<()> {
        let (user, top) = (UserConfig::read(project), &self.destination.path);
        let named = Site::all_at(top).into_iter().flat_map(|site| referenced::find(&site, &user));
        let real = named.map(|(path, _)| common::paths::resolve_partly(&path).0.real);
        let named =
            Vec::from_iter(real.filter_map(|path| Some(path.strip_prefix(top).ok()?.to_owned())));
        for (path, action) in self.actions.iter().filter(|(path, _)| is_commands(path)) {
            let Some(to) = action.to.as_ref().filter(|to| !to.is_directory()) else { continue };
            let is_named =
                named.iter().any(|named| path.starts_with(named) || named.starts_with(path));
            if is_named || self.is_unsafe(path, to)? {
                self.withheld.push(path.clone());
            }
        }
        self.withheld.iter().for_each(|path| drop(self.actions.remove(path)));
        Ok(())
    }

    fn is_unsafe(&self, path: &Path, to: &Entry) -> Result<bool> {
        let (directory, name) =
            (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
        // A branch may have any name.
        if repository_above(path).is_some()
            && to.is_file()
            && (reference_name(path).is_some() || is_incidental(path))
        {
            return Ok(false);
        }
        for hooks in path.ancestors().filter(|above| above.ends_with("hooks")) {
            if self.is_git_directory(hooks.parent().unwrap_or(hooks))? {
                return Ok(
                    !to.is_file() || path.extension().is_none_or(|ending| ending != "sample")
                );
            }
        }
        let text = || self.store.read_file(Some(to), MAX_READ_BYTES);
        Ok(match name.to_str().unwrap_or_default() {
            ".git" => !text()?.is_some_and(|text| self.leads_into_repository(directory, &text)),
            "config" | "config.worktree" if self.is_git_directory(directory)? => {
                !text()?.is_some_and(|text| is_all_harmless(&text))
            }
            "commondir" if self.is_git_directory(directory)? => {
                let is_of_worktree =
                    directory.parent().is_some_and(|above| above.ends_with("worktrees"));
                !is_of_worktree || text()?.is_none_or(|text| text.trim_ascii() != b"../..")
            }
            // This would make a repository of a directory that has a config or hooks already.
            "HEAD" if repository_above(path).is_none() => {
                let mut present = ["config", "hooks", "commondir"]
                    .into_iter()
                    .map(|name| self.observe(&directory.join(name), None));
                self.observe(path, None)?.is_none()
                    && self.exists(&directory.join("refs"))?
                    && present.any(|entry| !matches!(entry, Ok(None)))
            }
            _ => false,
        })
    }

    fn is_git_directory(&self, path: &Path) -> Result<bool> {
        Ok(path.ends_with(".git")
            || repository_above(path).is_some()
            || self.exists(&path.join("HEAD"))?)
    }

    /// Whether something is at `path` once the plan has been carried out.
    fn exists(&self, path: &Path) -> Result<bool> {
        let (root, inner) = self.destination.locate(path)?;
        Ok(self
            .actions
            .get(path)
            .map_or_else(|| !matches!(root.stat(inner), Ok(None)), |action| action.to.is_some()))
    }

    /// Whether the text of a `.git` file in `directory` names a submodule's or a worktree's directory
    /// within a repository's own.
    fn leads_into_repository(&self, directory: &Path, text: &[u8]) -> bool {
        let Some(named) = str::from_utf8(text).ok().and_then(|text| text.strip_prefix("gitdir:"))
        else {
            return false;
        };
        let mut target = self.destination.path.join(directory);
        // After a name, `..` could lead anywhere, because that name could be a link's.
        let mut parts = Path::new(named.trim()).components().peekable();
        while parts.next_if_eq(&Component::ParentDir).is_some() {
            target.pop();
        }
        let rest = PathBuf::from_iter(parts);
        let target = target.join(&rest);
        let outside =
            self.destination.repository.as_ref().is_some_and(|(top, _)| target.starts_with(top));
        let is_inside = target
            .strip_prefix(&self.destination.path)
            .is_ok_and(|inner| repository_above(inner).is_some());
        let is_plain = |above: &Path| {
            let inner = above.strip_prefix(&self.destination.path).unwrap_or(above);
            self.actions.get(inner).map_or_else(
                || !above.is_symlink(),
                |action| action.to.as_ref().is_some_and(Entry::is_directory),
            )
        };
        (outside || is_inside)
            && rest.components().all(|part| part != Component::ParentDir)
            && target.ancestors().all(is_plain)
    }
}
