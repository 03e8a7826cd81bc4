//! The command's standard streams and its terminal.
//!
//! The command normally inherits the supervisor's streams. When its output is redacted, it gets
//! streams of its own, which lead to the supervisor.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::socket::{AddressFamily, SockaddrLike, SockaddrStorage, getsockname};
use nix::sys::stat::fstat;
use nix::unistd::{self, Pid};

use crate::error::{Cause, Error, StepContext};
use crate::remedy::Remedy;
use crate::step::{Step, Stream};

/// Gives the pseudo-terminal `to` the window size of the terminal `from`. If the size changes, the
/// kernel sends SIGWINCH to the pseudo-terminal's foreground job.
pub fn copy_window_size(from: impl AsFd, to: impl AsFd) -> nix::Result<()> {
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: both requests take a pointer to a winsize.
    unsafe {
        Errno::result(libc::ioctl(from.as_fd().as_raw_fd(), libc::TIOCGWINSZ, &raw mut size))?;
        Errno::result(libc::ioctl(to.as_fd().as_raw_fd(), libc::TIOCSWINSZ, &raw const size))
            .map(drop)
    }
}

/// Fails if a standard stream of this process would lead to the host's files or network. The three
/// descriptors go into the sandbox as they are.
pub fn check_inherited() -> Result<(), Error> {
    check(Stream::Input, io::stdin().as_fd())?;
    check(Stream::Output, io::stdout().as_fd())?;
    check(Stream::Error, io::stderr().as_fd())
}

fn check(stream: Stream, fd: BorrowedFd<'_>) -> Result<(), Error> {
    let family = || getsockname::<SockaddrStorage>(fd.as_raw_fd()).ok()?.family();
    let cause = match fstat(fd).step(Step::PassStream(stream))?.st_mode & libc::S_IFMT {
        libc::S_IFDIR => Cause::StreamIsDirectory,
        libc::S_IFSOCK if family() != Some(AddressFamily::Unix) => Cause::StreamIsNetworkSocket,
        _ => return Ok(()),
    };
    Err(Error::new(Step::PassStream(stream), cause).with_remedy(Remedy::UseOrdinaryStream))
}

/// Makes `streams` the standard streams of pid 1, in a new session. With none, it does nothing.
pub(crate) fn adopt(streams: Vec<OwnedFd>) -> Result<(), Error> {
    if streams.is_empty() {
        return Ok(());
    }
    begin_session(&streams).step(Step::AdoptStreams)
}

/// Starts a session with these three standard streams. If one is a terminal, it controls the session.
pub(crate) fn begin_session(streams: &[OwnedFd]) -> nix::Result<()> {
    let [input, output, error] = streams else { return Err(Errno::EBADF) };
    replace([input.as_fd(), output.as_fd(), error.as_fd()])?;
    // In the caller's session, /dev/tty would be the caller's terminal.
    unistd::setsid()?;
    let Some(terminal) = streams.iter().find(|fd| fd.is_terminal()) else { return Ok(()) };
    // SAFETY: the request takes a number.
    Errno::result(unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSCTTY, 0) }).map(drop)
}

/// Opens a new pseudo-terminal of the sandbox whose root is `root`, and returns its master and its slave.
/// Unlike one of the host's, it has a name inside.
pub fn open_terminal(root: impl AsFd) -> nix::Result<[OwnedFd; 2]> {
    let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
    let how = OpenHow::new()
        .flags(flags)
        .resolve(ResolveFlag::RESOLVE_IN_ROOT | ResolveFlag::RESOLVE_NO_SYMLINKS);
    let master = openat2(root, "dev/pts/ptmx", how)?;
    // SAFETY: the first request takes a pointer to a number, and the second takes flags and returns a new
    // descriptor.
    let slave = unsafe {
        Errno::result(libc::ioctl(master.as_raw_fd(), libc::TIOCSPTLCK, &0))?;
        OwnedFd::from_raw_fd(Errno::result(libc::ioctl(
            master.as_raw_fd(),
            libc::TIOCGPTPEER,
            flags.bits(),
        ))?)
    };
    Ok([master, slave])
}

/// Whether [`adopt`] was given streams. If so, a signal from outside reaches the command only
/// through pid 1.
pub(crate) fn are_adopted() -> bool {
    unistd::getsid(None) == Ok(Pid::this())
}

/// Replaces this process's standard input, output and error.
pub(crate) fn replace([input, output, error]: [BorrowedFd<'_>; 3]) -> nix::Result<()> {
    unistd::dup2_stdin(input)?;
    unistd::dup2_stdout(output)?;
    unistd::dup2_stderr(error)
}

/// Returns a copy of the first standard stream that is a terminal. Opening `/dev/tty` in its place
/// would have to wait for the observer.
pub(crate) fn terminal() -> io::Result<Option<OwnedFd>> {
    // SAFETY: the standard streams are open in pid 1, and until the command is executed.
    let streams = [0, 1, 2].map(|fd| unsafe { BorrowedFd::borrow_raw(fd) });
    streams.iter().find(|fd| fd.is_terminal()).map(BorrowedFd::try_clone_to_owned).transpose()
}

/// Gives this process a process group of its own, in the foreground of its terminal if it has one.
/// It runs in the command's process, between fork and exec.
pub(crate) fn lead_job() -> io::Result<()> {
    unistd::setpgid(Pid::this(), Pid::this())?;
    if let Some(terminal) = terminal()? {
        unistd::tcsetpgrp(terminal, Pid::this())?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::unix::net::UnixStream;

    use nix::sys::socket::{SockFlag, SockType, socket};

    use super::*;

    #[test]
    fn a_directory_or_a_network_socket_cannot_be_a_standard_stream() {
        let directory = tempfile::tempdir().unwrap();
        let directory = File::open(directory.path()).unwrap();
        assert_eq!(
            check(Stream::Input, directory.as_fd()).unwrap_err().to_string(),
            "cannot pass standard input to the command: it is a directory\n\
             use a terminal, a pipe or a file"
        );
        let tcp = socket(AddressFamily::Inet, SockType::Stream, SockFlag::empty(), None).unwrap();
        let message = check(Stream::Error, tcp.as_fd()).unwrap_err().to_string();
        assert!(message.contains("standard error to the command: it is a network socket"));
    }

    #[test]
    fn a_pipe_or_a_unix_socket_can_be_a_standard_stream() {
        assert_eq!(check(Stream::Input, io::pipe().unwrap().0.as_fd()), Ok(()));
        assert_eq!(check(Stream::Output, UnixStream::pair().unwrap().0.as_fd()), Ok(()));
    }
}
