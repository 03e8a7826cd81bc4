//! Resolves and opens paths on the host, without being led astray by a link that a sandbox has
//! planted.
//!
//! A *real* path is absolute and passes through no symbolic link. Get one from [`resolve`], check it,
//! and then use [`open`] or [`read`], which fail if a link has appeared since.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::Mode;

/// The kernel's limit on the symbolic links in one path.
const MAX_LINKS: usize = 40;

/// Where a path leads, and the links on the way.
#[derive(Clone)]
pub struct Resolved {
    /// The real path. It need not exist.
    pub real: PathBuf,
    /// Each link that was followed: its own real path, and its target as written.
    pub links: Vec<(PathBuf, PathBuf)>,
}

/// Follows every link in the absolute `path`. A part that does not exist is kept as written.
pub fn resolve(path: &Path) -> io::Result<Resolved> {
    let (resolved, outcome) = resolve_partly(path);
    outcome.map(|()| resolved)
}

/// As [`resolve`], but also returns how far it got before an error.
///
/// A sandbox can cause an error, by changing a permission or by making a path that is too long for
/// us and not for the kernel. So a security check must not pass merely because resolving has
/// failed.
pub fn resolve_partly(path: &Path) -> (Resolved, io::Result<()>) {
    let mut resolved = Resolved::direct("/");
    let outcome = resolved.walk(path);
    (resolved, outcome)
}

impl Resolved {
    /// Wraps a path that is known to be real.
    pub fn direct(real: impl Into<PathBuf>) -> Self {
        Self { real: real.into(), links: Vec::new() }
    }

    fn walk(&mut self, path: &Path) -> io::Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => self.real = "/".into(),
                Component::ParentDir => drop(self.real.pop()),
                Component::Normal(name) => match fs::read_link(self.real.join(name)) {
                    Ok(_) if self.links.len() >= MAX_LINKS => return Err(Errno::ELOOP.into()),
                    Ok(target) => {
                        self.links.push((self.real.join(name), target.clone()));
                        self.walk(&target)?;
                    }
                    // The entry is no link, or does not exist.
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

/// Opens the regular file at a real path, and fails if a link has appeared on the way. A file that
/// `O_CREAT` creates gets mode 600.
pub fn open(real: &Path, flags: OFlag) -> io::Result<File> {
    let mode =
        if flags.contains(OFlag::O_CREAT) { Mode::S_IRUSR | Mode::S_IWUSR } else { Mode::empty() };
    // Without O_NONBLOCK, opening a FIFO that was planted at this path would block for ever.
    let how = OpenHow::new()
        .flags(flags | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY)
        .mode(mode);
    let file = File::from(openat2(AT_FDCWD, real, how.resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))?);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

/// Reads a whole file as [`open`] would open it, and fails if the file is larger than `megabytes`.
pub fn read(real: &Path, megabytes: u64) -> io::Result<Vec<u8>> {
    let (file, limit) = (open(real, OFlag::O_RDONLY)?, megabytes << 20);
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(limit) as usize + 1);
    file.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it is larger than {megabytes} MB")));
    }
    Ok(bytes)
}

/// Replaces a file atomically, so that a crash leaves either the old contents or the new.
pub fn replace(real: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    write_temporary(real, bytes, mode)?.persist(real).map(drop).map_err(|error| error.error)
}

/// Changes a text file in place, for a file that has a mount on it which must stay.
///
/// So that a crash leaves a valid file, the content changes in a single write. The steps before and
/// after only add and remove blank lines. A full disk fails the first step, before anything is lost.
pub fn overwrite_text(file: &File, new: &[u8]) -> io::Result<()> {
    let (old_len, new_len) = (file.metadata()?.len(), new.len() as u64);
    let blank = |count: u64| vec![b'\n'; count as usize];
    let grown = file.write_all_at(&blank(new_len.saturating_sub(old_len)), old_len);
    grown.and_then(|()| file.sync_all()).inspect_err(|_| drop(file.set_len(old_len)))?;
    file.write_all_at(&[new, &blank(old_len.saturating_sub(new_len))].concat(), 0)?;
    file.set_len(new_len)?;
    file.sync_all()
}

/// Creates a file atomically, and fails if the path exists.
pub fn create(real: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    write_temporary(real, bytes, mode)?
        .persist_noclobber(real)
        .map(drop)
        .map_err(|error| error.error)
}

/// Writes a temporary file beside `real`, and flushes it to disk.
fn write_temporary(real: &Path, bytes: &[u8], mode: u32) -> io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new_in(real.parent().unwrap_or(real))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(PermissionsExt::from_mode(mode))?;
    file.as_file().sync_all().map(|()| file)
}

/// Whether anything is at the path. Unlike [`Path::exists`], this counts a dangling link.
pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Returns the paths of a directory's entries. Whatever cannot be read is left out.
pub fn entries<P: AsRef<Path>>(directory: P) -> impl Iterator<Item = PathBuf> + use<P> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Returns the path in an environment variable, if the variable is set and the path is absolute.
pub fn from_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}
