//! Where a command was started: its workspace, and the paths that can be believed from there.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use common::POLICY_FILE;
use common::paths::{self, Resolved};
use common::state::State;
use common::text::shown;
use nix::unistd::Uid;
use secrets::Name;
use secrets::store::Entry;

use crate::store_dir::StoreDir;

#[derive(Clone)]
pub struct Project {
    pub state: State,
    pub home: Resolved,
    pub directory: PathBuf,
    /// `None` in the home directory and in `/`, which only a grant opens.
    pub workspace: Option<PathBuf>,
}

impl Project {
    pub fn find() -> Result<Self> {
        let directory = std::env::current_dir().context("cannot find the current directory")?;
        let project = Self::with_workspace(State::locate()?, None)?;
        refuse_planted_way(&project.state, &directory)?;
        Ok(Self { workspace: project.workspace_of(&directory), directory, ..project })
    }

    /// As seen from the top of a workspace that is known already, by its real path.
    pub fn with_workspace(state: State, workspace: Option<PathBuf>) -> Result<Self> {
        let home = paths::resolve(&state.home)
            .with_context(|| format!("cannot reach {}", shown(&state.home)))?;
        let directory = workspace.clone().unwrap_or_else(|| home.real.clone());
        Ok(Self { state, home, directory, workspace })
    }

    /// The workspace of a command that starts in a real directory.
    pub fn workspace_of(&self, directory: &Path) -> Option<PathBuf> {
        let Self { state, home, .. } = self;
        let candidates = || {
            directory
                .ancestors()
                .take_while(|place| *place != home.real && place.parent().is_some())
        };
        // A trusted policy that has been removed still marks the place, so its absence is noticed.
        let has_policy = |place: &&Path| {
            let file = place.join(POLICY_FILE);
            paths::exists(&file)
                || paths::exists(&state.trust_record(&file))
                || state.had_marker(&file)
        };
        let found = candidates().find(has_policy).or_else(|| {
            candidates().find(|place| is_repository(place) || state.had_marker(&place.join(".git")))
        });
        found.or(candidates().next()).map(Path::to_owned)
    }

    /// The user's secret store.
    pub fn store(&self) -> StoreDir {
        StoreDir { path: self.state.secret_store() }
    }

    /// The scope and limits of the stored secret that a run here would get under `name`.
    pub fn stored(&self, name: &Name) -> Result<Option<Entry>> {
        let found = self.store().read(|store| store.find(name, self.workspace.as_deref()))?;
        Ok(found.flatten().map(|stored| stored.entry))
    }

    /// Whether any project has a stored secret under `name`.
    pub fn is_stored_anywhere(&self, name: &Name) -> Result<bool> {
        Ok(self.store().read(|store| store.owners(name))?.is_some_and(|all| !all.is_empty()))
    }

    pub fn needed_workspace(&self) -> Result<&Path> {
        self.workspace.as_deref().context("this directory is no workspace: change to a project's")
    }

    /// Makes a path absolute: `~` is the home, and a relative path starts at `base`.
    pub fn absolute(&self, path: &Path, base: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.state.home.join(rest),
            Err(_) => base.join(path),
        }
    }

    /// Where the shell would find a command.
    pub fn program(&self, name: &OsStr) -> Option<PathBuf> {
        let is_path = name.as_encoded_bytes().contains(&b'/');
        let search = if is_path { "".into() } else { std::env::var_os("PATH").unwrap_or_default() };
        let mut places =
            std::env::split_paths(&search).map(|place| self.directory.join(place).join(name));
        places.find(|path| path.is_file())
    }

    /// Resolves a path that the user named. `writable` is what this run can write besides the
    /// workspace.
    pub fn resolve(&self, path: &Path, writable: &[PathBuf]) -> Result<Resolved> {
        let resolved = paths::resolve(path)?;
        for (link, _) in &resolved.links {
            if let Some(place) = self.writable_by_a_sandbox(link.parent().unwrap_or(link), writable)
            {
                bail!(
                    "{} is a symbolic link, and a sandbox that can write {} could have put it there\n\
                     if you mean {}, name that path itself",
                    shown(link),
                    shown(place),
                    shown(&resolved.real),
                );
            }
        }
        Ok(resolved)
    }

    /// The place at or above `path` that this run or an earlier one can write.
    pub fn writable_by_a_sandbox<'a>(
        &'a self,
        path: &'a Path,
        writable: &'a [PathBuf],
    ) -> Option<&'a Path> {
        let now = self.workspace.iter().chain(writable).find(|place| path.starts_with(place));
        now.map(PathBuf::as_path).or_else(|| self.state.once_writable(path))
    }
}

/// The shell has followed the links in `$PWD` without a word. One that a sandbox has planted would
/// make some other place of the user's the workspace.
fn refuse_planted_way(state: &State, directory: &Path) -> Result<()> {
    let Some(typed) = std::env::var_os("PWD").map(PathBuf::from) else { return Ok(()) };
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if typed == directory || typed.is_relative() || identity(&typed) != identity(directory) {
        return Ok(());
    }
    for (link, _) in paths::resolve_partly(&typed).0.links {
        let mut places =
            link.ancestors().skip(1).filter_map(|above| state.once_writable(above)).peekable();
        if places.peek().is_some() && !places.any(|place| directory.starts_with(place)) {
            bail!(
                "you came to {} through the symbolic link {}, which a sandbox could have put there\n\
                 if that is where you mean to be, run: cd -P .",
                shown(directory),
                shown(&link),
            );
        }
    }
    Ok(())
}

/// Anybody can put a `.git` in a directory such as `/tmp`, so there it must be the user's own.
fn is_repository(place: &Path) -> bool {
    place.join(".git").symlink_metadata().is_ok_and(|git| {
        git.uid() == Uid::effective().as_raw()
            || place.metadata().is_ok_and(|place| place.mode() & 0o1002 != 0o1002)
    })
}
