//! Closes an inotify instance without waiting for the kernel.

use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;

use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};

/// The last close of an inotify descriptor sleeps for up to 20 ms. So the descriptor is sent to a
/// socket along with that socket itself. This makes a cycle of references, and the last close falls to
/// the kernel's garbage collector for Unix sockets.
pub(crate) fn close_without_waiting(inotify: impl AsFd) {
    let Ok((sender, receiver)) = UnixDatagram::pair() else { return };
    let fds = [inotify.as_fd().as_raw_fd(), receiver.as_raw_fd()];
    let rights = [ControlMessage::ScmRights(&fds)];
    let _ = sendmsg::<()>(sender.as_raw_fd(), &[], &rights, MsgFlags::empty(), None);
    // The sender goes last, because closing it is what wakes the collector.
    drop((inotify, receiver, sender));
}
