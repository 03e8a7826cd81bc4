//! The interface that every protocol implements.
//!
//! To add a protocol, write a module that implements [`Protocol`], and add it to `list.rs`. The
//! protocol gets a [`Connection`], which has:
//!
//! - `client`: the client's socket, with the bytes that detection has peeked at.
//! - `verdict`: the policy's decision. If the target is allowed, it holds a `Grant`.
//! - `destination`: the target, with the means to turn that grant into a `Permit`, to dial with the
//!   permit, and to get the vault's credentials for the target.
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

/// What is left after a step: `None` if the connection is done with, and otherwise the connection,
/// for the later protocols and stages.
pub(super) type Unserved = Option<Box<Connection>>;

/// How much is known about a connection when it is offered.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// Only the address that the client dialled is known. This is for a protocol that finds out the
    /// real target.
    Accepted,
    /// The verdict is known, and nothing has been dialled. This is for a protocol in which the
    /// server speaks first, if the proxy must play the server.
    Decided,
    /// What the client speaks is known too, and a TLS hello has been checked against the target.
    Detected,
}
