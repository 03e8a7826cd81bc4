//! Brings back a policy's files from its trust record, as after `git clean`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use common::{POLICY_FILE, paths};
use lens::trail;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::{Mode, mkdirat};

use super::error::TrustError;
use super::record::Record;
use crate::project::Project;

/// Writes each trusted file of a policy that no longer exists, and returns their paths. A file that
/// has changed is left alone. `file` is the command's `--policy`.
pub fn restore(project: &Project, file: Option<&Path>) -> Result<Vec<PathBuf>, TrustError> {
    let policy = match file {
        Some(file) if project.names_personal_policy(file) => project.state.personal_policy(),
        Some(file) => project.resolve_argument(file)?,
        None => project.require_workspace()?.join(POLICY_FILE),
    };
    let Record { mut files, .. } = Record::read(&project.state, &policy)?;
    if files.is_empty() {
        return Err(TrustError::NothingToRestore(policy));
    }
    files.retain(|path, _| !paths::exists(path));
    for (path, bytes) in &files {
        create(path, bytes)
            .map_err(|cause| TrustError::CannotRestore { path: path.clone(), cause })?;
        trail::note(
            &project.state,
            "trust",
            &path.to_string_lossy(),
            "restored from its trusted copy",
        );
    }
    Ok(files.into_keys().collect())
}

/// Creates a file and its directories. It follows no symbolic link, since a sandbox may have put one
/// in a deleted directory's place.
fn create(real: &Path, bytes: &[u8]) -> io::Result<()> {
    let to_directory = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut names = real.strip_prefix("/").or(Err(Errno::EINVAL))?.iter();
    let file_name = names.next_back().ok_or(Errno::EINVAL)?;
    let mut directory = open("/", to_directory, Mode::empty())?;
    for name in names {
        // If this fails, the directory exists, or the next call says why not.
        let _ = mkdirat(&directory, name, Mode::from_bits_truncate(0o777));
        directory = openat(&directory, name, to_directory, Mode::empty())?;
    }
    let new_file = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
    File::from(openat(&directory, file_name, new_file, Mode::from_bits_truncate(0o644))?)
        .write_all(bytes)
}
