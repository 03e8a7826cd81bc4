//! Looks a path up as if some directory were the root, while other programs change the tree.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};

const MAX_ATTEMPTS: usize = 100;

/// Returns an `O_PATH` descriptor for `path`, which neither `..` nor a link can lead out of `root`.
/// `links` says which links are refused. It fails with EAGAIN if changes disturb every attempt.
pub fn locate(
    root: impl AsFd,
    path: &Path,
    flags: OFlag,
    links: ResolveFlag,
) -> nix::Result<OwnedFd> {
    let how = OpenHow::new()
        .flags(flags | OFlag::O_PATH | OFlag::O_CLOEXEC)
        .resolve(links | ResolveFlag::RESOLVE_IN_ROOT);
    let mut attempts = (0..MAX_ATTEMPTS).map(|_| openat2(&root, path, how));
    let settled = attempts.find(|outcome| !matches!(outcome, Err(errno) if is_race(*errno)));
    settled.unwrap_or(Err(Errno::EAGAIN))
}

/// Whether the kernel has given a lookup up because of a change elsewhere. An ordinary lookup has
/// neither of these errors:
///
/// - EAGAIN: the path has a `..`, and anything on the machine was renamed or mounted meanwhile.
/// - EXDEV: the entry has just left the root, as a mount does when the file under it is replaced.
fn is_race(errno: Errno) -> bool {
    matches!(errno, Errno::EAGAIN | Errno::EXDEV)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::thread;

    use super::*;

    #[test]
    fn renames_during_a_lookup_give_no_error_of_their_own() {
        let directory = tempfile::tempdir().unwrap();
        let [inside, outside] = ["root/moves", "moved"].map(|name| directory.path().join(name));
        fs::create_dir_all(inside.join("a/b/c")).unwrap();
        fs::create_dir(inside.with_file_name("stays")).unwrap();
        let root = File::open(directory.path().join("root")).unwrap();
        let error =
            |path| locate(&root, Path::new(path), OFlag::empty(), ResolveFlag::empty()).err();
        thread::scope(|scope| {
            let renamer = scope.spawn(|| {
                for _ in 0..2000 {
                    fs::rename(&inside, &outside).unwrap();
                    fs::rename(&outside, &inside).unwrap();
                }
            });
            while !renamer.is_finished() {
                assert_eq!(error("stays/../stays"), None);
                assert_eq!(error("moves/a/b/c").filter(|errno| *errno != Errno::ENOENT), None);
            }
        });
        assert_eq!(error("moves/a/b/c"), None);
        assert_eq!(error("../root"), Some(Errno::ENOENT));
    }
}
