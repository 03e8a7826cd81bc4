//! Writes values to a `.env` file in the workspace, for programs that must read the real value.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use common::paths;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{AccessFlags, access};
use policy::ProjectError;
use secrets::{Name, Value, dotenv};
use workspace::dotenv::{Protected, is_env_file};
use workspace::git::index;

use crate::context::RunContext;

/// The supervisor reads no more than this of the masked `.env` files, to show the agent its values.
const MAX_FILE_BYTES: u64 = 128 << 10;
const MAX_PATH_LEN: usize = 200;

/// Why values cannot be written to a `.env` file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum EnvFileError {
    #[error(
        "give a path within the workspace, of at most {MAX_PATH_LEN} characters, with no .. or .git in it"
    )]
    OutsideWorkspace,
    #[error("the file must be called .env, or .env.NAME as in .env.local")]
    WrongName,
    #[error("the workspace is read-only in this run")]
    ReadOnlyWorkspace,
    #[error("it is read-only")]
    ReadOnlyFile,
    #[error("a symbolic link is in the way: name the real file")]
    SymbolicLink,
    #[error("its directory does not exist")]
    NoDirectory,
    #[error("it has over 128 kB")]
    TooLarge,
    #[error("it would have over 128 kB")]
    WouldBeTooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Protected(#[from] Protected),
    #[error(transparent)]
    Syntax(#[from] dotenv::Error),
}

type Result<T> = std::result::Result<T, EnvFileError>;

/// A `.env` file that the agent has asked to have values written to. It need not exist yet.
pub struct EnvFile {
    context: Arc<RunContext>,
    /// An absolute path in the workspace. The agent can change the workspace at any time, so each use
    /// checks again that the path passes through no symbolic link.
    pub(super) path: PathBuf,
}

impl EnvFile {
    /// Checks the `path` that the agent has given. Errors go to the agent.
    pub(super) fn new(context: &Arc<RunContext>, path: &str) -> Result<Self> {
        let workspace = context.project.require_workspace()?;
        let relative = Path::new(path).strip_prefix(workspace).unwrap_or(Path::new(path));
        let parts = relative.components().filter(|part| *part != Component::CurDir);
        let descends = |part| matches!(part, Component::Normal(name) if name != ".git");
        if path.len() > MAX_PATH_LEN || !parts.clone().all(descends) {
            return Err(EnvFileError::OutsideWorkspace);
        }
        let path = workspace.join(PathBuf::from_iter(parts));
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        if path == workspace || !is_env_file(&path) || !name.iter().all(is_plain) {
            return Err(EnvFileError::WrongName);
        }
        if !context.writable.iter().any(|directory| path.starts_with(directory)) {
            return Err(EnvFileError::ReadOnlyWorkspace);
        }
        let file = Self { context: context.clone(), path };
        // This fails for a file with a protection that may not be lifted.
        context.env_files.check_can_show(&file.path)?;
        file.directory().and_then(|_| file.open(OFlag::O_RDONLY)).map_err(explain)?;
        Ok(file)
    }

    /// Whether git may track the file, so that a value in it could get committed.
    pub(super) fn is_tracked(&self) -> bool {
        index::may_track(&self.path)
    }

    /// Whether the file has a value for `name` already. Fails if the file cannot be added to.
    pub(super) fn has_value(&self, name: &Name) -> Result<bool> {
        let file = self.open(OFlag::O_RDONLY).map_err(explain)?;
        if file.is_some() && access(&self.path, AccessFlags::W_OK).is_err() {
            return Err(EnvFileError::ReadOnlyFile);
        }
        let assignments = dotenv::parse(&read(file.as_ref())?)?;
        Ok(assignments
            .iter()
            .any(|line| line.name.as_ref() == Some(name) && !line.value.is_empty()))
    }

    /// Sets `values` in the file, and returns once the agent can read them.
    pub(super) fn write(&self, values: &[(Name, Value)]) -> Result<()> {
        let env_files = &self.context.env_files;
        env_files.check_can_show(&self.path)?;
        let file = self.open(OFlag::O_RDWR).map_err(explain)?;
        let old = read(file.as_ref())?;
        let new = dotenv::set(&old, values)?;
        if new.len() as u64 > MAX_FILE_BYTES {
            return Err(EnvFileError::WouldBeTooLarge);
        }
        match file {
            // Replacing the file would take its mask away for a moment.
            Some(file) => paths::overwrite_text(&file, new.as_bytes())?,
            None => self.create(new.as_bytes())?,
        }
        for (name, _) in values {
            env_files.reveal(&self.path, name);
        }
        env_files.refresh();
        Ok(())
    }

    /// Creates the file atomically.
    fn create(&self, content: &[u8]) -> Result<()> {
        // Going through the descriptor, the write cannot be redirected by a link that appears now.
        let directory = self.directory().map_err(explain)?;
        let path = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string());
        let path = path.join(self.path.file_name().unwrap_or_default());
        Ok(paths::replace(&path, content, 0o600)?)
    }

    /// Opens the file's directory, following no symbolic link.
    fn directory(&self) -> io::Result<OwnedFd> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        let parent = self.path.parent().unwrap_or(&self.path);
        Ok(openat2(AT_FDCWD, parent, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?)
    }

    /// Opens the file, following no symbolic link. Returns `None` if it does not exist.
    fn open(&self, flags: OFlag) -> io::Result<Option<File>> {
        match paths::open(&self.path, flags) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(file) if file.metadata()?.nlink() > 1 => {
                Err(io::Error::other("it has another name, through a hard link"))
            }
            file => file.map(Some),
        }
    }
}

/// Replaces the errors that the agent can put right with plainer messages.
fn explain(error: io::Error) -> EnvFileError {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ELOOP) => EnvFileError::SymbolicLink,
        Some(Errno::ENOENT) => EnvFileError::NoDirectory,
        _ => error.into(),
    }
}

fn read(file: Option<&File>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(file) = file {
        file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    }
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(EnvFileError::TooLarge);
    }
    Ok(bytes)
}
