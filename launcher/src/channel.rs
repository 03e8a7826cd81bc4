//! Typed messages, and descriptors with them, between the supervisor and the processes it starts.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const LONGEST_MESSAGE: usize = 64 << 20;

/// What pid 1 says once it has been told to start the command.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Failed(Error),
    /// `execve` gave this error number.
    NotStarted(i32),
    /// The command was stopped by this signal.
    Stopped(i32),
    /// The command ended with this status, and every other process is gone.
    Exited(u8),
    /// The same, but by this signal.
    Killed(i32),
    /// It was ended for the time limit.
    OutOfTime,
}

/// What the supervisor says while the command runs.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Signal(i32),
    /// The same, for all of a command that has streams of its own.
    SignalJob(i32),
    /// Put the command's group in the terminal's foreground.
    TakeTerminal,
}

pub(crate) struct Channel(pub UnixStream);

impl Channel {
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let length = (body.len() as u64).to_ne_bytes();
        let (head, rights) = ([IoSlice::new(&length)], [ControlMessage::ScmRights(&fds)]);
        sendmsg::<()>(self.0.as_raw_fd(), &head, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        (&self.0).write_all(&body)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 8];
        let mut space = nix::cmsg_space!([RawFd; 253]);
        let mut head = [IoSliceMut::new(&mut length)];
        let flags = MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_WAITALL;
        let received = recvmsg::<()>(self.0.as_raw_fd(), &mut head, Some(&mut space), flags)?;
        let mut fds = Vec::new();
        for message in received.cmsgs()? {
            if let ControlMessageOwned::ScmRights(raw) = message {
                // SAFETY: the kernel has just installed these descriptors, and nothing else has them.
                fds.extend(raw.into_iter().map(|fd| unsafe { OwnedFd::from_raw_fd(fd) }));
            }
        }
        if received.bytes != 8 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the other process is gone"));
        }
        let length = u64::from_ne_bytes(length) as usize;
        if length > LONGEST_MESSAGE {
            return Err(io::Error::other("the plan is larger than 64 MB"));
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, fds))
    }
}

/// What pid 1 is for.
#[derive(Serialize, Deserialize)]
pub(crate) enum Job<N = crate::Network, P = crate::Plan> {
    Confine(N),
    Probe(N, P),
}
