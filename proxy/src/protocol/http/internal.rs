//! Hands a request for the MCP gateway or the login host to the supervisor's [`InternalHost`](crate::InternalHost).

use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Frame;
use tokio::sync::mpsc;

use super::error_page::error_page;
use super::request_body::RequestBody;
use super::session::Session;
use crate::error::{BodyKind, BoxError, UpstreamError};
use crate::internal_host::{MAX_MESSAGE_BYTES, Reply};
use crate::message::{Payload, Producer, Upload};

pub(super) async fn answer(session: &Session, request: Request<Upload>) -> Response<Payload> {
    let context = session.context();
    let host =
        if session.target().host.is_login() { &context.login_host } else { &context.internal_host };
    let Some(host) = host.get().cloned() else {
        return error_page(context, "MCP", &UpstreamError::NoGateway.into());
    };
    let (head, upload) = request.into_parts();
    let memory = &context.body_memory;
    let body = RequestBody::read_whole(memory, upload, MAX_MESSAGE_BYTES, BodyKind::Message).await;
    let request = Request::from_parts(head, body.map(|body| body.whole.unwrap_or_default()));
    let response = host.answer(request, session.destination.caller.clone()).await;
    response.map(|reply| match reply {
        Reply::Whole(bytes) => Payload::whole(bytes, None),
        Reply::Stream(chunks) => Payload::produced_by(chunks),
    })
}

impl Producer for mpsc::Receiver<Bytes> {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        Ok(self.recv().await.map(Frame::data))
    }
}
