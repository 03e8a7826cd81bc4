//! A `.env` file in the workspace that values are written to.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use common::paths;
use common::text::shown;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{AccessFlags, access};
use secrets::{Name, Value, dotenv};
use workspace::dotenv::is_env_file;
use workspace::git::index;

use crate::RunContext;

/// No more than this is read for a hidden file's text.
const LARGEST: u64 = 128 << 10;
const LONGEST_PATH: usize = 200;

pub struct EnvFile {
    context: Arc<RunContext>,
    /// Beneath the workspace. Each use makes sure anew that it passes through no link.
    pub path: PathBuf,
}

impl EnvFile {
    /// `path` is the agent's.
    pub fn new(context: &Arc<RunContext>, path: &str) -> Result<Self> {
        let workspace = context.project.needed_workspace()?;
        let relative = Path::new(path).strip_prefix(workspace).unwrap_or(Path::new(path));
        let parts = relative.components().filter(|part| *part != Component::CurDir);
        let descends = |part| matches!(part, Component::Normal(name) if name != ".git");
        ensure!(
            path.len() <= LONGEST_PATH && parts.clone().all(descends),
            "give a path within the workspace, of at most {LONGEST_PATH} characters, with no .. or .git in it"
        );
        let path = workspace.join(PathBuf::from_iter(parts));
        let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let name = path.file_name().unwrap_or_default().as_encoded_bytes();
        ensure!(
            path != workspace && is_env_file(&path) && name.iter().all(is_plain),
            "the file must be called .env, or .env.NAME as in .env.local"
        );
        ensure!(
            context.writable.iter().any(|place| path.starts_with(place)),
            "the workspace is read-only in this run"
        );
        let file = Self { context: context.clone(), path };
        context.env_files.hides(&file.path)?;
        file.directory().and_then(|_| file.open(OFlag::O_RDONLY)).map_err(explain)?;
        Ok(file)
    }

    pub fn is_tracked(&self) -> bool {
        index::may_track(&self.path)
    }

    /// Whether it has a value for `name`.
    pub fn sets(&self, name: &Name) -> Result<bool> {
        let all = || -> Result<_> {
            let file = self.open(OFlag::O_RDONLY).map_err(explain)?;
            ensure!(
                file.is_none() || access(&self.path, AccessFlags::W_OK).is_ok(),
                "it is read-only"
            );
            Ok(dotenv::parse(&read(file.as_ref())?)?)
        };
        let all = all().with_context(|| format!("Cannot add to {}", shown(&self.path)))?;
        Ok(all.iter().any(|own| own.name.as_ref() == Some(name) && !own.value.is_empty()))
    }

    /// Returns once the sandbox can read the values.
    pub fn write(&self, values: &[(Name, Value)]) -> Result<()> {
        let env_files = &self.context.env_files;
        let write = || -> Result<_> {
            let is_hidden = env_files.hides(&self.path)?;
            let file = self.open(OFlag::O_RDWR).map_err(explain)?;
            let old = read(file.as_ref())?;
            let new = dotenv::set(&old, values)?;
            ensure!(new.len() as u64 <= LARGEST, "it would have over 128 kB");
            match file {
                Some(file) if is_hidden => overwrite(&file, old.len(), new.as_bytes()),
                file => {
                    let mode = file.map_or(Ok(0o600), |file| file.metadata().map(|own| own.mode()));
                    let directory = self.directory().map_err(explain)?;
                    let place = Path::new("/proc/self/fd").join(directory.as_raw_fd().to_string());
                    let place = place.join(self.path.file_name().unwrap_or_default());
                    Ok(paths::replace(&place, new.as_bytes(), mode? & 0o777)?)
                }
            }
        };
        write().with_context(|| format!("cannot write {}", shown(&self.path)))?;
        values.iter().for_each(|(name, _)| env_files.reveal(&self.path, name));
        env_files.refresh();
        Ok(())
    }

    fn directory(&self) -> io::Result<OwnedFd> {
        let how = OpenHow::new().flags(OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC);
        let parent = self.path.parent().unwrap_or(&self.path);
        Ok(openat2(AT_FDCWD, parent, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?)
    }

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

fn explain(error: io::Error) -> anyhow::Error {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ELOOP) => anyhow::anyhow!("a symbolic link is in the way: name the real file"),
        Some(Errno::ENOENT) => anyhow::anyhow!("its directory does not exist"),
        _ => error.into(),
    }
}

fn read(file: Option<&File>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.map(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)).transpose()?;
    ensure!(bytes.len() as u64 <= LARGEST, "it has over 128 kB");
    Ok(bytes)
}

/// A new file in a hidden one's place would lie bare for a moment, with all its other values. So
/// this one changes in a single write. The steps around that only add and remove blank lines, and
/// a full disk fails the first.
fn overwrite(file: &File, old_length: usize, new: &[u8]) -> Result<()> {
    let blank = |count: usize| vec![b'\n'; count];
    let room = file.write_all_at(&blank(new.len().saturating_sub(old_length)), old_length as u64);
    room.and_then(|()| file.sync_all()).inspect_err(|_| drop(file.set_len(old_length as u64)))?;
    file.write_all_at(&[new, &blank(old_length.saturating_sub(new.len()))].concat(), 0)?;
    file.set_len(new.len() as u64)?;
    Ok(file.sync_all()?)
}
