//! The top layer: the public [`Proxy`], and the loops that serve its listening sockets.

mod accept;
mod captured;
mod dns;
mod fetch;
mod inbound;
mod packets;
mod proxy;

pub use fetch::{FetchError, FetchedBody};
pub use inbound::{InsideSockets, get_inside};
pub use proxy::{Listeners, Proxy};
