//! The protocols that the proxy speaks, and the way in which a connection finds its protocol.
//!
//! `interface` has the `Protocol` trait, `list` the protocols, and `dispatch` the steps that every
//! connection takes. `connect`, `database`, `tunnel` and `http` are the implementations.

mod connect;
mod connection;
pub(crate) mod database;
mod decide;
mod destination;
mod detect;
mod dispatch;
pub(crate) mod http;
mod interface;
mod list;
mod tunnel;

pub(crate) use connection::{Connection, ConnectionVerdict};
pub(crate) use destination::Destination;
pub(crate) use dispatch::serve;
