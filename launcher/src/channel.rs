//! Carries typed messages, with file descriptors attached, over a Unix socket.
//!
//! A message is its length in 8 bytes, followed by its postcard encoding. The descriptors travel
//! with the length. Both ends are the same binary, so the encoding needs no version.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MAX_MESSAGE_BYTES: usize = 64 << 20;
/// The kernel's limit for one message, `SCM_MAX_FD`.
const MAX_DESCRIPTORS: usize = 253;

/// One end of a connection between two of sandbox's processes.
pub struct Channel(UnixStream);

/// Why a message could not be sent or received.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ChannelError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Encoding(#[from] postcard::Error),
    #[error("the other process is gone")]
    PeerGone,
    #[error("the plan is larger than 64 MB")]
    TooLarge,
}

impl Channel {
    /// Returns the two ends of a new channel.
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(first, second)| (Self(first), Self(second)))
    }

    /// Sends a message.
    pub fn send(&self, message: &impl Serialize) -> Result<(), ChannelError> {
        self.send_with_fds(message, &[])
    }

    /// Sends a message, and with it copies of `fds`.
    pub fn send_with_fds(
        &self,
        message: &impl Serialize,
        fds: &[BorrowedFd<'_>],
    ) -> Result<(), ChannelError> {
        let body = postcard::to_stdvec(message)?;
        let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
        let length = (body.len() as u64).to_ne_bytes();
        let (head, rights) = ([IoSlice::new(&length)], [ControlMessage::ScmRights(&fds)]);
        sendmsg::<()>(self.0.as_raw_fd(), &head, &rights, MsgFlags::MSG_NOSIGNAL, None)?;
        Ok((&self.0).write_all(&body)?)
    }

    /// Waits for the next message, and closes any descriptors that come with it.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<T, ChannelError> {
        self.receive_with_fds().map(|(message, _)| message)
    }

    /// Waits for the next message. Its descriptors are close-on-exec, and in the sender's order.
    pub fn receive_with_fds<T: DeserializeOwned>(&self) -> Result<(T, Vec<OwnedFd>), ChannelError> {
        let mut length = [0; 8];
        let mut space = nix::cmsg_space!([RawFd; MAX_DESCRIPTORS]);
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
            return Err(ChannelError::PeerGone);
        }
        let length = u64::from_ne_bytes(length) as usize;
        if length > MAX_MESSAGE_BYTES {
            return Err(ChannelError::TooLarge);
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok((postcard::from_bytes(&body)?, fds))
    }
}

/// Borrows each descriptor, for [`Channel::send_with_fds`].
pub fn borrow_all(fds: &[OwnedFd]) -> Vec<BorrowedFd<'_>> {
    fds.iter().map(AsFd::as_fd).collect()
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket.into())
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.0.into()
    }
}

impl From<Errno> for ChannelError {
    fn from(errno: Errno) -> Self {
        Self::Io(errno.into())
    }
}

impl From<ChannelError> for io::Error {
    fn from(error: ChannelError) -> Self {
        match error {
            ChannelError::Io(error) => error,
            ChannelError::PeerGone => Self::new(io::ErrorKind::UnexpectedEof, error),
            ChannelError::Encoding(_) | ChannelError::TooLarge => Self::other(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use nix::fcntl::{FcntlArg, fcntl};

    use super::*;

    fn pipe_holding(text: &str) -> OwnedFd {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(text.as_bytes()).unwrap();
        reader.into()
    }

    #[test]
    fn descriptors_stay_with_their_message_and_in_order() {
        let (sender, receiver) = Channel::pair().unwrap();
        let pipes = [pipe_holding("first"), pipe_holding("second")];
        sender.send(&"no descriptors").unwrap();
        sender.send_with_fds(&7u32, &borrow_all(&pipes)).unwrap();

        let (text, fds) = receiver.receive_with_fds::<String>().unwrap();
        assert_eq!((text.as_str(), fds.len()), ("no descriptors", 0));
        let (number, fds) = receiver.receive_with_fds::<u32>().unwrap();
        assert_eq!(number, 7);
        assert_eq!(fcntl(&fds[0], FcntlArg::F_GETFD), Ok(libc::FD_CLOEXEC));
        let texts = fds.into_iter().map(|fd| io::read_to_string(File::from(fd)).unwrap());
        assert_eq!(texts.collect::<Vec<_>>(), ["first", "second"]);
    }

    #[test]
    fn a_closed_peer_is_reported_after_its_last_message() {
        let (sender, receiver) = Channel::pair().unwrap();
        sender.send(&true).unwrap();
        drop(sender);
        assert!(receiver.receive::<bool>().unwrap());
        assert!(matches!(receiver.receive::<bool>(), Err(ChannelError::PeerGone)));
    }

    #[test]
    fn an_oversized_message_is_refused_by_its_length_alone() {
        let (sender, receiver) = Channel::pair().unwrap();
        (&sender.0).write_all(&(MAX_MESSAGE_BYTES as u64 + 1).to_ne_bytes()).unwrap();
        assert!(matches!(receiver.receive::<bool>(), Err(ChannelError::TooLarge)));
    }
}
