//! The login of MySQL and MariaDB.
//!
//! The client gets the server's own greeting, and the server gets the client's own answer with another
//! proof in it. So the two agree on all their capabilities, as they would without the proxy.

pub(crate) mod filter;
mod login;
mod packets;
mod plugins;
pub(crate) mod wire;

pub(super) use login::{error_packet, log_in};
pub(super) use packets::Sequence;
