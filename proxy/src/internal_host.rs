//! The interface through which the supervisor serves a host of its own, such as the MCP gateway.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use lens::Actor;
use tokio::sync::mpsc;

use crate::error::BodyError;

/// The most bytes in the body of a request to the [`InternalHost`].
pub const MAX_MESSAGE_BYTES: u32 = 4 << 20;

/// Answers the requests for [`netpolicy::Host::GATEWAY`] or [`netpolicy::Host::LOGIN`]. The proxy dials nothing for them, and
/// leaves it to the implementation to log them.
pub trait InternalHost: Send + Sync {
    /// Answers one request from the process `caller`. If the body could not be read, the request
    /// has the error in its place. The future is dropped if the client leaves.
    fn answer(
        self: Arc<Self>,
        request: Request<Result<Bytes, BodyError>>,
        caller: Actor,
    ) -> Pin<Box<dyn Future<Output = Response<Reply>> + Send>>;
}

/// The body of a response from the [`InternalHost`].
pub enum Reply {
    /// The whole body.
    Whole(Bytes),
    /// A body that comes in chunks. The receiver is dropped if the client leaves.
    Stream(mpsc::Receiver<Bytes>),
}
