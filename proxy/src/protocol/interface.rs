//! The interface that every protocol implements.
//!
//! To add a protocol, write a module that implements [`Protocol`], and add it to `list.rs`. The
//! protocol gets a [`Connection`], which has:
//!
//! - `client`: the client's socket, with the bytes that detection has peeked at.
//! - `verdict`: the policy's decision. If the target is allowed, it holds a `Grant`.
//! - `destination`: the target, with the means to turn that grant into a `Permit`, and to get the
//!   vault's credentials for the target.
//! - `tunnel`: set if the client was silent for so long that the target has been dialled already.
//!
//! A protocol that passes bytes on unread calls `Destination::dial`. One that speaks to the server
//! itself calls `Destination::permit` with its event, and gives the permit to the context's
//! `dialler`, which returns the server's socket.
//!
//! While it serves, a protocol must:
//!
//! - end when `Destination::wait_until_disallowed` completes, because the policy has changed;
//! - count its buffers in `slot.account`, and end if it is evicted (`unless_evicted`);
//! - register data that it has yet to send in the context's `deliveries`, so that the run waits;
//! - if it has used a secret, pass all that the server sends through `Call::scrubber`, and call
//!   `credentials::check_still_valid` before it sends more.
//!
//! `tunnel.rs` is a short example.

use futures_util::future::BoxFuture;

use super::connection::Connection;

/// One way to serve a client's connection.
pub(super) trait Protocol: Sync {
    /// The stage at which connections are offered to this protocol.
    fn stage(&self) -> Stage {
        Stage::Detected
    }

    /// True if this protocol wants to serve `connection`.
    fn claims(&self, connection: &Connection) -> bool;

    /// Serves a connection that this protocol has claimed. The protocol must log the call, whether
    /// it is allowed or blocked, unless it hands the connection back.
    fn serve(&self, connection: Box<Connection>) -> BoxFuture<'static, Unserved>;
}

/// The connection, if a step has left it for the later protocols and stages. `None` means that it has
/// been served or closed, so `?` on this type returns early on success.
pub(super) type Unserved = Option<Box<Connection>>;

/// How much is known about a connection when it is offered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Only the address that the client dialled is known. This is for a protocol that finds out the
    /// real target.
    Accepted,
    /// The verdict is known, and nothing has been dialled. This is for a protocol in which the
    /// server speaks first, if the proxy must send the server's greeting itself.
    Decided,
    /// What the client speaks is known too, and a TLS hello has been checked against the target.
    Detected,
}
