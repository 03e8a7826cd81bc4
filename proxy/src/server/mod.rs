//! The top layer: the public [`Proxy`], and the loops that serve its listening sockets.

mod accept;
mod captured;
mod dns;
mod fetch;
mod inbound;
mod loopback;
mod packets;
mod proxy;

pub use fetch::{FetchError, FetchedBody};
pub use inbound::{InsideSockets, get_inside};
pub use loopback::PortConflict;
pub use packets::ClosedPort;
pub use proxy::{Listeners, Proxy};
