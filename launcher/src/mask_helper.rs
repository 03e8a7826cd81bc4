//! Adds masks to a sandbox that is already confined, through a short-lived helper process.
//!
//! Nothing inside the sandbox can mount any more. The supervisor cannot do it either, because a
//! process with several threads cannot join a user namespace. So it executes this binary again, and
//! that helper joins the user and mount namespaces. The helper stays out of the PID namespace, so no
//! process inside can signal or trace it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Stdio};

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};

use crate::channel::{Channel, ChannelError};
use crate::error::{Error, StepContext};
use crate::mask;
use crate::plan::MaskMount;
use crate::step::Step;

/// The `argv[0]` that makes the binary act as the helper.
pub(crate) const NAME: &str = "sandbox-mask";

/// The masks that the helper has added, or its error.
type Answer = Result<Vec<MaskMount>, Error>;

/// In the supervisor: has a helper mount `masks` in the namespaces of the process `pidfd`.
pub(crate) fn apply(pidfd: BorrowedFd<'_>, masks: &[MaskMount]) -> Answer {
    ask_helper(pidfd, masks).step(Step::RunMaskHelper)?
}

fn ask_helper(pidfd: BorrowedFd<'_>, masks: &[MaskMount]) -> Result<Answer, ChannelError> {
    let (channel, helper_end) = Channel::pair()?;
    let mut helper = process::Command::new("/proc/self/exe")
        .arg0(NAME)
        .env_clear()
        .stdin(OwnedFd::from(helper_end))
        .stdout(Stdio::null())
        .process_group(0)
        .spawn()?;
    let answer = channel.send_with_fds(&masks, &[pidfd]).and_then(|()| channel.receive());
    drop(channel);
    helper.wait()?;
    answer
}

/// In the helper: answers one request on standard input, and exits.
pub(crate) fn main() -> ! {
    process::exit(if serve().is_ok() { 0 } else { 125 })
}

fn serve() -> Result<(), ChannelError> {
    let channel = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (masks, fds) = channel.receive_with_fds::<Vec<MaskMount>>()?;
    let pidfd = fds.first().ok_or(Errno::EBADF)?;
    let answer: Answer = match setns(pidfd, CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS) {
        // The sandbox has just ended.
        Err(Errno::ESRCH) => Ok(Vec::new()),
        joined => joined.step(Step::JoinMountNamespace).and_then(|()| mask::apply(&masks)),
    };
    channel.send(&answer)
}
