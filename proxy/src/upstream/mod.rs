//! The origin's side: dialling a target, and sending HTTP requests to it.

mod connection;
mod dial;
mod pool;
mod sending;
mod streams;
mod upstream_proxy;

pub(crate) use connection::{Connector, Transport};
pub(crate) use dial::Dialler;
pub(crate) use pool::{OutgoingRequest, Pool};
pub(crate) use sending::send;
pub use upstream_proxy::{InvalidProxyVariable, UpstreamProxy};
