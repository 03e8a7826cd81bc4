//! Gets the generated files, such as the CA bundle and `/etc/passwd`, into the new root.
//!
//! Pid 1 sends the supervisor descriptors of the directories that need filling, and goes on with the
//! confinement. The supervisor writes the files meanwhile, and has finished before it sends the
//! command.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::channel::{Channel, borrow_all};
use crate::error::{Cause, Error, StepContext};
use crate::mounts::{NodeKind, mount_point, open_path};
use crate::plan::{GENERATED_DIR, GeneratedFile, MaskKind, MaskMount, Mount, MountKind};
use crate::step::Step;
use crate::sys;

/// In pid 1: sends the supervisor the directories to fill.
///
/// The first is a second mount of [`GENERATED_DIR`], which stays writable when the root is sealed.
/// The others are the seeded directories, and the message names the file that each of them needs.
pub(crate) fn request(channel: &Channel, mounts: &[Mount]) -> Result<(), Error> {
    let writable_view = open_path(GENERATED_DIR).and_then(|directory| sys::copy_tree(directory, 0));
    let mut directories = vec![writable_view.step(Step::OpenGeneratedDirectories)?];
    let mut seed_names = Vec::new();
    for Mount { path, kind } in mounts {
        if let MountKind::Seeded(name) = kind {
            seed_names.push(name);
            directories.push(open_path(path).step(Step::OpenGeneratedDirectories)?);
        }
    }
    channel
        .send_with_fds(&Ok::<_, Error>(seed_names), &borrow_all(&directories))
        .step(Step::AskForGeneratedFiles)
}

/// In pid 1: creates, empty, each generated file that a mask needs and that the supervisor has not
/// written yet. The mask can then be mounted without waiting.
pub(crate) fn reserve(masks: &[MaskMount]) -> Result<(), Error> {
    for mask in masks {
        if let MaskKind::Replace(name) = &mask.kind {
            open_path(GENERATED_DIR)
                .and_then(|directory| mount_point(directory, Path::new(name), NodeKind::File))
                .step_with(|| Step::Make(Path::new(GENERATED_DIR).join(name)))?;
        }
    }
    Ok(())
}

/// In the supervisor: writes `files` into the directories that [`request`] has sent.
pub(crate) fn fill(
    seed_names: &[String],
    directories: &[OwnedFd],
    files: &[GeneratedFile],
) -> Result<(), Error> {
    let step = || Step::Fill(GENERATED_DIR.into());
    let (generated_dir, seeded_dirs) =
        directories.split_first().ok_or(Cause::MissingDescriptor).step_with(step)?;
    for file in files {
        // The file may exist here already, because `reserve` creates some.
        write(generated_dir, file, OFlag::O_NOFOLLOW).step_with(step)?;
        for (name, directory) in seed_names.iter().zip(seeded_dirs) {
            if *name == file.name {
                // Here, a file that exists already can only have been planted by a sandbox.
                write(directory, file, OFlag::O_EXCL).step_with(step)?;
            }
        }
    }
    Ok(())
}

fn write(directory: &OwnedFd, file: &GeneratedFile, extra_flags: OFlag) -> io::Result<()> {
    let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_CLOEXEC | extra_flags;
    let mut opened = File::from(openat(directory, file.name.as_str(), flags, Mode::S_IRUSR)?);
    let mode = match file.name.rsplit_once('.') {
        // libpq and ssh refuse a key that others can read.
        Some((_, "key")) => 0o600,
        Some((_, "sh")) => 0o755,
        _ => 0o644,
    };
    opened.set_permissions(PermissionsExt::from_mode(mode))?;
    opened.write_all(&file.bytes)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_seeded_directory_gets_only_its_file_and_only_if_that_is_new() {
        let (generated, seeded) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let directories = [&generated, &seeded].map(|dir| File::open(dir.path()).unwrap().into());
        let files = ["ca.pem", "cert9.db"]
            .map(|name| GeneratedFile { name: name.into(), bytes: name.to_uppercase().into() });
        let fill = || fill(&["cert9.db".into()], &directories, &files);
        fs::write(generated.path().join("ca.pem"), "").unwrap();

        assert_eq!(fill(), Ok(()));
        assert_eq!(fs::read_to_string(generated.path().join("ca.pem")).unwrap(), "CA.PEM");
        assert_eq!(fs::read_to_string(seeded.path().join("cert9.db")).unwrap(), "CERT9.DB");
        assert!(!seeded.path().join("ca.pem").exists());
        assert!(fill().unwrap_err().has_errno(&[libc::EEXIST]));
    }
}
