//! Standard streams that lead to the supervisor, in place of those that it was started with.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{self, Pid};

use crate::Error;
use crate::error::Step;

/// Gives a pseudo-terminal the size of another. The kernel tells its foreground of a change.
pub fn copy_window_size(from: impl AsFd, to: impl AsFd) -> nix::Result<()> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: both requests take a pointer to a winsize.
    unsafe {
        Errno::result(libc::ioctl(from.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &raw mut size))?;
        Errno::result(libc::ioctl(to.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &raw const size))
            .map(drop)
    }
}

/// Makes them pid 1's own, if there are any. It must come before the mounts and Landlock, which
/// give the standard streams names and rights.
pub(crate) fn adopt(streams: Vec<OwnedFd>) -> Result<(), Error> {
    if streams.is_empty() {
        return Ok(());
    }
    let adopt = || {
        let [input, output, error] = &streams[..] else { return Err(Errno::EBADF) };
        unistd::dup2_stdin(input)
            .and(unistd::dup2_stdout(output))
            .and(unistd::dup2_stderr(error))?;
        // In the caller's session, /dev/tty would be the caller's terminal.
        unistd::setsid()?;
        let Some(terminal) = streams.iter().find(|fd| fd.is_terminal()) else { return Ok(()) };
        // SAFETY: the request takes a number.
        Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) }).map(drop)
    };
    adopt().step("take the streams that are redacted")
}

/// Whether there were any. No signal from outside then reaches the command but through pid 1.
pub(crate) fn are_adopted() -> bool {
    unistd::getsid(None) == Ok(Pid::this())
}

/// The first terminal among the standard streams. Opening `/dev/tty` later on would wait for the observer.
pub(crate) fn terminal() -> Option<io::Result<OwnedFd>> {
    // SAFETY: the standard streams are open in pid 1, and until the command is executed.
    let all = [0, 1, 2].map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    all.iter().find(|fd| fd.is_terminal()).map(BorrowedFd::try_clone_to_owned)
}

/// In the command's process: it leads a job, in the foreground of any terminal.
pub(crate) fn lead_job() -> io::Result<()> {
    unistd::setpgid(Pid::this(), Pid::this())?;
    terminal().map_or(Ok(()), |terminal| Ok(unistd::tcsetpgrp(terminal?, Pid::this())?))
}

/// As a key at a terminal would.
pub(crate) fn signal_job(command: Pid, signal: i32, terminal: Option<&OwnedFd>) {
    let front = terminal.and_then(|terminal| unistd::tcgetpgrp(terminal).ok());
    let group = front.filter(|group| group.as_raw() > 1).unwrap_or(command);
    let _ = killpg(group, Signal::try_from(signal).ok());
    if signal == libc::SIGCONT && group != command {
        let _ = killpg(command, Signal::SIGCONT);
    }
}
