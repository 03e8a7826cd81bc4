//! Where a command was started: its workspace, and how paths that the user names are resolved there.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use common::POLICY_FILE;
use common::paths::{self, Resolved};
use common::state::{State, StateError};
use common::text::escape_path;
use nix::unistd::Uid;
use secrets::Name;
use secrets::store::Entry;

use crate::personal;
use crate::store_dir::{StoreDir, StoreError};

/// The mode bits of a directory such as `/tmp`, in which every user can create files.
const STICKY_AND_WORLD_WRITABLE: u32 = 0o1002;

/// The surroundings of a command: the user's home and state, and the project that it runs in.
#[derive(Clone)]
pub struct Project {
    /// Where sandbox keeps its state.
    pub state: State,
    /// The user's home directory.
    pub home: Resolved,
    /// The real path of the directory that the command was started in.
    pub directory: PathBuf,
    /// The top of the project, which a run may write. It is `None` in the home directory and in
    /// `/`, which only an explicit grant opens.
    pub workspace: Option<PathBuf>,
}

/// Why there is no project to work in.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ProjectError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error("cannot find the current directory: {cause}")]
    NoCurrentDirectory { cause: io::Error },
    #[error("cannot reach {}: {cause}", escape_path(.home))]
    HomeUnreachable { home: PathBuf, cause: io::Error },
    #[error(
        "you came to {} through the symbolic link {}, which a sandbox could have put there\n\
         if that is where you mean to be, run: cd -P .",
        escape_path(.directory),
        escape_path(.link)
    )]
    EnteredByPlantedLink { directory: PathBuf, link: PathBuf },
    #[error(
        "this command works on a project, and your home or a system directory is no workspace: change to the project's directory"
    )]
    NoWorkspace,
}

/// Why a path that the user named cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PathError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "{} is a symbolic link, and a sandbox that can write {} could have put it there\n\
         if you mean {}, name that path itself",
        escape_path(.link),
        escape_path(.writable),
        escape_path(.target)
    )]
    PlantedLink { link: PathBuf, writable: PathBuf, target: PathBuf },
}

impl Project {
    /// Finds the project of the current directory.
    pub fn find() -> Result<Self, ProjectError> {
        let directory =
            env::current_dir().map_err(|cause| ProjectError::NoCurrentDirectory { cause })?;
        let project = Self::with_workspace(State::locate()?, None)?;
        refuse_planted_link_in_pwd(&project.state, &directory)?;
        Ok(Self { workspace: project.workspace_of(&directory), directory, ..project })
    }

    /// The project of a command that starts at the top of `workspace`, which is a real path. With
    /// no workspace, the command starts in the home directory.
    pub fn with_workspace(state: State, workspace: Option<PathBuf>) -> Result<Self, ProjectError> {
        let home = paths::resolve(&state.home)
            .map_err(|cause| ProjectError::HomeUnreachable { home: state.home.clone(), cause })?;
        let directory = workspace.clone().unwrap_or_else(|| home.real.clone());
        Ok(Self { state, home, directory, workspace })
    }

    /// The workspace of a command that starts in `directory`, which is a real path. That is the
    /// nearest directory with a policy file, else the nearest repository, else `directory` itself.
    pub fn workspace_of(&self, directory: &Path) -> Option<PathBuf> {
        let Self { state, home, .. } = self;
        let candidates = || {
            directory.ancestors().take_while(|path| *path != home.real && path.parent().is_some())
        };
        // A trusted policy that has been removed still marks the workspace, so that its absence is
        // noticed.
        let has_policy = |candidate: &&Path| {
            let file = candidate.join(POLICY_FILE);
            paths::exists(&file)
                || paths::exists(&state.trust_record(&file))
                || state.had_marker(&file)
        };
        let has_git = |candidate: &&Path| {
            is_repository(candidate) || state.had_marker(&candidate.join(".git"))
        };
        let marked = candidates().find(has_policy).or_else(|| candidates().find(has_git));
        marked.or(candidates().next()).map(Path::to_owned)
    }

    /// The directory under which tokens and logins are stored for this project. Without a workspace they
    /// must not be stored for all projects.
    pub fn token_owner(&self) -> &Path {
        self.workspace.as_ref().unwrap_or(&self.directory)
    }

    /// The workspace, for a command that cannot do without one.
    pub fn require_workspace(&self) -> Result<&Path, ProjectError> {
        self.workspace.as_deref().ok_or(ProjectError::NoWorkspace)
    }

    /// The user's secret store.
    pub fn store(&self) -> StoreDir {
        StoreDir { path: self.state.secret_store() }
    }

    /// The scope and limits of the stored secret that a run here would get under `name`.
    pub fn stored(&self, name: &Name) -> Result<Option<Entry>, StoreError> {
        let found = self.store().read(|store| store.find(name, self.workspace.as_deref()))?;
        Ok(found.flatten().map(|stored| stored.entry))
    }

    /// Whether any project has a stored secret under `name`.
    pub(crate) fn is_stored_anywhere(&self, name: &Name) -> Result<bool, StoreError> {
        let owners = self.store().read(|store| store.owners(name))?;
        Ok(owners.is_some_and(|owners| !owners.is_empty()))
    }

    /// Makes a path absolute: `~` is the home, and a relative path starts at `base`.
    pub fn absolute(&self, path: &Path, base: &Path) -> PathBuf {
        match path.strip_prefix("~") {
            Ok(rest) => self.state.home.join(rest),
            Err(_) => base.join(path),
        }
    }

    /// The file that the shell would run for the command `name`.
    pub fn program(&self, name: &OsStr) -> Option<PathBuf> {
        let is_path = name.as_encoded_bytes().contains(&b'/');
        let search = if is_path { "".into() } else { env::var_os("PATH").unwrap_or_default() };
        env::split_paths(&search)
            .map(|directory| self.directory.join(directory).join(name))
            .find(|path| path.is_file())
    }

    /// Resolves an absolute path that the user named. Fails if it passes through a symbolic link
    /// that a sandbox could have made. `writable` is what this run can write besides the workspace.
    pub fn resolve(&self, path: &Path, writable: &[PathBuf]) -> Result<Resolved, PathError> {
        let resolved = paths::resolve(path)?;
        for (link, _) in &resolved.links {
            let directory = link.parent().unwrap_or(link);
            if let Some(writable) = self.writable_by_a_sandbox(directory, writable) {
                return Err(PathError::PlantedLink {
                    link: link.clone(),
                    writable: writable.into(),
                    target: resolved.real.clone(),
                });
            }
        }
        Ok(resolved)
    }

    /// The real path of an argument on the command line, checked as by [`Project::resolve`].
    pub(crate) fn resolve_argument(&self, path: &Path) -> Result<PathBuf, PathError> {
        Ok(self.resolve(&self.absolute(path, &self.directory), &[])?.real)
    }

    /// Whether an argument on the command line leads to the personal policy.
    pub(crate) fn names_personal_policy(&self, path: &Path) -> bool {
        personal::is_at(&self.state, &self.absolute(path, &self.directory))
    }

    /// Whether a sandbox could have chosen the content of the file at `path`: by writing it, or by a commit in
    /// its repository that the user has merged.
    pub fn may_be_planted(&self, path: &Path, writable: &[PathBuf]) -> bool {
        self.writable_by_a_sandbox(path, writable).is_some()
            || personal::is_in_written_repository(&self.state, path)
    }

    /// The directory at or above `path` that this run can write, or that an earlier run could.
    pub fn writable_by_a_sandbox<'a>(
        &'a self,
        path: &'a Path,
        writable: &'a [PathBuf],
    ) -> Option<&'a Path> {
        let now = self.workspace.iter().chain(writable).find(|grant| path.starts_with(grant));
        now.map(PathBuf::as_path).or_else(|| self.state.writable_ancestor(path))
    }
}

/// `cd` follows symbolic links silently, and `$PWD` keeps the path as it was typed. A link that a
/// sandbox has planted there could make any other directory of the user's the next workspace.
fn refuse_planted_link_in_pwd(state: &State, directory: &Path) -> Result<(), ProjectError> {
    let Some(typed) = env::var_os("PWD").map(PathBuf::from) else { return Ok(()) };
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if typed == directory || typed.is_relative() || identity(&typed) != identity(directory) {
        return Ok(());
    }
    for (link, _) in paths::resolve_partly(&typed).0.links {
        let above_link = link.ancestors().skip(1);
        let writable = Vec::from_iter(above_link.filter_map(|path| state.writable_ancestor(path)));
        // A link that stays within what that sandbox could write gains it nothing.
        let stays_within = writable.iter().any(|grant| directory.starts_with(grant));
        if !writable.is_empty() && !stays_within {
            return Err(ProjectError::EnteredByPlantedLink { directory: directory.into(), link });
        }
    }
    Ok(())
}

/// Anybody can put a `.git` in a directory such as `/tmp`, so there it must belong to the user.
fn is_repository(directory: &Path) -> bool {
    let Ok(git) = directory.join(".git").symlink_metadata() else { return false };
    git.uid() == Uid::effective().as_raw()
        || directory.metadata().is_ok_and(|directory| {
            directory.mode() & STICKY_AND_WORLD_WRITABLE != STICKY_AND_WORLD_WRITABLE
        })
}
