//! Puts a private copy in the workspace's place, for the supervisor as well as for the sandbox.
//!
//! The supervisor enters a user and a mount namespace of its own, and mounts the copy there. All that it
//! then does to protect the workspace, it does to the copy, with no path translated.

use std::fs;
use std::marker::PhantomData;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::{self, Gid, Uid, chdir, fchdir};

use crate::error::{Error, StepContext};
use crate::mounts::open_path;
use crate::step::Step;
use crate::sys::{self, CapabilitySets};

/// A thread that has been joined can linger in the kernel for a moment.
const THREAD_EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// A root directory, and a working directory under it.
struct Place([OwnedFd; 2]);

/// Set by [`substitute`]: where the process was before, and its capabilities in the new namespace.
static USERS_PLACE: OnceLock<(Place, CapabilitySets)> = OnceLock::new();

/// While this exists, the thread that made it sees the user's own workspace, and not the copy. The policy,
/// the secrets and the log belong there. In a run with no copy, this does nothing.
#[must_use]
pub struct UsersFiles {
    before: Option<Place>,
    not_send: PhantomData<*const ()>,
}

/// Mounts each directory at its path, for this process and its children. The process must have one thread.
pub fn substitute(mounts: &[(PathBuf, PathBuf)], working_directory: &Path) -> Result<(), Error> {
    let (uid, gid, start) = (Uid::effective(), Gid::effective(), Instant::now());
    let users_place = Place::current().step(Step::CreateNamespaces)?;
    while has_threads()? && start.elapsed() < THREAD_EXIT_TIMEOUT {
        std::thread::yield_now();
    }
    unshare(CloneFlags::CLONE_NEWUSER)
        .step(Step::CreateNamespaces)
        .map_err(Error::with_namespace_remedy)?;
    map_user(uid, gid).map_err(Error::with_namespace_remedy)?;
    unshare(CloneFlags::CLONE_NEWNS)
        .step(Step::CreateNamespaces)
        .map_err(Error::with_namespace_remedy)?;
    for (copy, path) in mounts {
        let mount = || sys::attach(sys::copy_tree(open_path(copy)?, 0)?, open_path(path)?);
        mount().step_with(|| Step::Mount(path.clone()))?;
    }
    chdir(working_directory).step_with(|| Step::EnterCopy(working_directory.into()))?;
    let all = CapabilitySets::of_this_thread().step(Step::KeepCapabilities)?;
    USERS_PLACE.get_or_init(|| (users_place, all));
    // An ordinary user's supervisor must be able to read no more than before.
    if uid.is_root() {
        Ok(())
    } else {
        all.with_none_in_effect().apply().step(Step::KeepCapabilities)
    }
}

/// Gives the user and the group the same IDs in a new user namespace.
pub(crate) fn map_user(uid: Uid, gid: Gid) -> Result<(), Error> {
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{uid} {uid} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{gid} {gid} 1")))
        .step(Step::MapUser)
}

impl UsersFiles {
    /// Changes the calling thread's root and working directory to those from before [`substitute`].
    pub fn enter() -> Self {
        let before = USERS_PLACE.get().map(|(users_place, _)| {
            // Other threads must go on seeing the copy.
            let before = unshare(CloneFlags::CLONE_FS).and_then(|()| Place::current());
            or_abort(before.and_then(|before| users_place.enter().map(|()| before)))
        });
        Self { before, not_send: PhantomData }
    }
}

impl Drop for UsersFiles {
    fn drop(&mut self) {
        self.before.iter().for_each(|before| or_abort(before.enter()));
    }
}

impl Place {
    fn current() -> nix::Result<Self> {
        Ok(Self([open_path("/")?, open_path(".")?]))
    }

    fn enter(&self) -> nix::Result<()> {
        let (Self([root, directory]), before) = (self, CapabilitySets::of_this_thread()?);
        USERS_PLACE.get().map_or(before, |(_, all)| *all).apply()?;
        let entered = fchdir(root.as_fd())
            .and_then(|()| unistd::chroot("."))
            .and_then(|()| fchdir(directory.as_fd()));
        before.apply().and(entered)
    }
}

/// A thread that took the copy for the workspace, or the workspace for the copy, would protect the wrong
/// files. The sandbox ends with the supervisor.
fn or_abort<T>(result: nix::Result<T>) -> T {
    result.unwrap_or_else(|_| std::process::abort())
}

/// Whether this process has several threads. The link count of their directory is their number plus two.
pub(crate) fn has_threads() -> Result<bool, Error> {
    Ok(nix::sys::stat::stat("/proc/self/task").step(Step::ReadProc)?.st_nlink > 3)
}
