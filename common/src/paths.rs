//! Follows paths on the host without being led astray by a link that a sandbox has planted.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;

const MOST_LINKS: usize = 40;

/// Where a path leads, and the links on the way.
#[derive(Clone)]
pub struct Resolved {
    /// Passes through no link. It need not exist.
    pub real: PathBuf,
    /// The real place of each link, and its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// `path` is absolute.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let (resolved, outcome) = resolve_partly(path);
    outcome.map(|()| resolved)
}

/// Also gives the way up to an error. A sandbox can cause one, with a permission or with a path
/// that is too long for us and not for the kernel, so a check must not pass because of it.
pub fn resolve_partly(path: &Path) -> (Resolved, io::Result<()>) {
    let mut resolved = Resolved::direct("/");
    let outcome = resolved.walk(path);
    (resolved, outcome)
}

impl Resolved {
    /// With no link on the way.
    pub fn direct(real: impl Into<PathBuf>) -> Self {
        Self { real: real.into(), links: Vec::new() }
    }

    fn walk(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => self.real = "/".into(),
                Component::ParentDir => drop(self.real.pop()),
                Component::Normal(name) => match fs::read_link(self.real.join(name)) {
                    Ok(_) if self.links.len() >= MOST_LINKS => return Err(Errno::ELOOP.into()),
                    Ok(target) => {
                        self.links.push((self.real.join(name), target.clone()));
                        self.walk(&target)?;
                    }
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::InvalidInput | ErrorKind::NotFound
                        ) =>
                    {
                        self.real.push(name);
                    }
                    Err(error) => return Err(error),
                },
                _ => {}
            }
        }
        Ok(())
    }
}

/// Opens the regular file at a real path, and fails if a link has appeared on the way.
pub fn open(real: &Path, flags: OFlag) -> io::Result<File> {
    let mode =
        if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
    // Without O_NONBLOCK, a FIFO in the file's place would hang us.
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
        .mode(mode);
    let file = File::from(openat2(AT_FDCWD, real, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?);
    match file.metadata()?.is_file() {
        true => Ok(file),
        false => Err(io::Error::other("it is not a regular file")),
    }
}

pub fn read(real: &Path, megabytes: u64) -> io::Result<Vec<u8>> {
    let (file, limit) = (open(real, OFlag::O_RDONLY)?, megabytes << 20);
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    match file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit {
        true => Err(io::Error::other(format!("it is larger than {megabytes} MB"))),
        false => Ok(bytes),
    }
}

/// Replaces a file in one step, so that a crash leaves the old one or the new one.
pub fn replace(real: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    draft(real, bytes, mode)?.persist(real).map(drop).map_err(|error| error.error)
}

/// Makes a file in one step, and fails if there is one already.
pub fn create(real: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    draft(real, bytes, mode)?.persist_noclobber(real).map(drop).map_err(|error| error.error)
}

fn draft(real: &Path, bytes: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(real))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
    file.as_file().sync_all().map(|()| file)
}

/// Whether anything is at the path, a dangling link too.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// What can be read of a directory.
pub fn entries<P: AsRef<Path>>(directory: P) -> impl Iterator<Item = PathBuf> + use<P> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The path in a variable of the host, if it is absolute.
pub fn from_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
