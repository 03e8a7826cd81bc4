//! The supervisor's hold on the files of a sandbox that is already confined.
//!
//! Nothing inside the sandbox can mount any more. The supervisor cannot do it either, because a
//! process with several threads cannot join a user namespace. So each change to the mounts is made
//! by a short-lived child, which joins the user and mount namespaces. The child stays out of the PID
//! namespace, so no process inside can signal or trace it.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};

use crate::capabilities::Unprivileged;
use crate::error::{Error, StepContext};
use crate::mask;
use crate::mounts::open_path;
use crate::plan::{Access, MaskMount};
use crate::step::Step;
use crate::sys::{self, READ_ONLY};

/// The files of a sandbox, as its command sees them. It keeps the mounts in place until it is
/// dropped, even after the last process inside has ended.
pub struct FileSystem {
    root: OwnedFd,
    copies: OwnedFd,
    user_namespace: OwnedFd,
    mount_namespace: OwnedFd,
}

/// In pid 1, while it has its capabilities: opens what [`FileSystem::from_descriptors`] takes.
pub(crate) fn descriptors() -> Result<[OwnedFd; 4], Error> {
    let namespace = |name| File::open(format!("/proc/self/ns/{name}")).map(OwnedFd::from);
    Ok([
        open_path("/").step(Step::ShareFileSystem)?,
        open_path(mask::COPIES_DIR).step(Step::ShareFileSystem)?,
        namespace("user").step(Step::ShareFileSystem)?,
        namespace("mnt").step(Step::ShareFileSystem)?,
    ])
}

impl FileSystem {
    pub(crate) fn from_descriptors(descriptors: [OwnedFd; 4]) -> Self {
        let [root, copies, user_namespace, mount_namespace] = descriptors;
        Self { root, copies, user_namespace, mount_namespace }
    }

    /// The sandbox's root directory. A path that is resolved within it reaches no more than the
    /// command could.
    pub fn root(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }

    /// A directory in memory for the files that [`FileSystem::mount`] puts in the place of others.
    /// It is a file system of its own, and the command has no path to it.
    pub fn copies(&self) -> BorrowedFd<'_> {
        self.copies.as_fd()
    }

    /// Mounts more masks, and returns those that were not in place already.
    pub fn add_masks(&self, masks: &[MaskMount]) -> Result<Vec<MaskMount>, Error> {
        self.inside(|| mask::apply(masks)).step(Step::JoinMountNamespace)?
    }

    /// Mounts `source` on top of `target`. Both were opened within the sandbox's mounts.
    pub fn mount(&self, source: impl AsFd, target: impl AsFd, access: Access) -> nix::Result<()> {
        let attributes = if access == Access::Read { READ_ONLY } else { 0 };
        self.inside(|| sys::attach(sys::copy_tree(source, attributes)?, target))?
    }

    /// Makes a system call with no capabilities, in the sandbox's mount namespace. Only there does the
    /// kernel refuse to remove or rename what is masked or pinned.
    pub fn as_command(&self, call: impl FnOnce() -> nix::Result<()>) -> nix::Result<()> {
        self.inside(|| Unprivileged::enter().and_then(|_unprivileged| call()))?
    }

    fn inside<T>(&self, work: impl FnOnce() -> T) -> nix::Result<T> {
        let in_namespaces = || {
            setns(&self.user_namespace, CloneFlags::CLONE_NEWUSER)?;
            setns(&self.mount_namespace, CloneFlags::CLONE_NEWNS)?;
            Ok(work())
        };
        sys::in_child_process(in_namespaces)?.unwrap_or(Err(Errno::ECHILD))
    }
}
