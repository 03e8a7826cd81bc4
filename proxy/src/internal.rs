//! The supervisor's own traffic: the host that it serves itself, and the calls that it makes.

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use http::header::HOST;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use lens::Actor;
use netpolicy::Target;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::Proxy;
use crate::body::{Fault, Payload, Producer, Upload};
use crate::failure::{Failure, describe};
use crate::request::Content;
use crate::session::{Mode, Session};

/// Of a request to the internal host.
pub const LONGEST_MESSAGE: u32 = 4 << 20;

/// Answers at [`netpolicy::Host::GATEWAY`]. Nothing is dialled for it, and it logs for itself.
pub trait InternalHost: Send + Sync {
    /// In place of a body that could not be read, the request has the reason. The future is dropped
    /// if the client leaves.
    fn answer(
        self: Arc<Self>,
        request: Request<Result<Bytes, String>>,
        caller: Actor,
    ) -> Pin<Box<dyn Future<Output = Response<Reply>> + Send>>;
}

pub enum Reply {
    Whole(Bytes),
    /// The receiver is dropped if the client leaves.
    Stream(mpsc::Receiver<Bytes>),
}

/// A response's body. Dropping it ends the call.
pub struct Fetched {
    body: Incoming,
    _tasks: JoinSet<()>,
}

impl Proxy {
    /// Only the first counts.
    pub fn set_internal(&self, internal: Arc<dyn InternalHost>) {
        let _ = self.internal.set(internal);
    }

    /// Sends a request the way that a sandbox's own goes: decided on, logged, swapped and scrubbed.
    /// A refusal or a failure comes as the response that a sandbox would get.
    pub async fn fetch(
        self: &Arc<Self>,
        target: &Target,
        tls: bool,
        mut request: Request<Bytes>,
        caller: &Actor,
    ) -> Result<Response<Fetched>, String> {
        let slot = self.slot().map_err(|refusal| refusal.reason)?;
        let authority = target.authority(tls).try_into().map_err(|error| describe(&error))?;
        request.headers_mut().insert(HOST, authority);
        let standing = self.rules.standing(target.clone(), caller.clone());
        let ((near, far), mut tasks) = (tokio::io::duplex(64 << 10), JoinSet::new());
        tasks.spawn(
            Session::new(self.clone(), standing, tls, Mode::Forward, slot).serve(far, false),
        );
        let handshake = hyper::client::conn::http1::handshake(TokioIo::new(near));
        let (mut sender, connection) = handshake.await.map_err(|error| describe(&error))?;
        tasks.spawn(async { drop(connection.await) });
        let response = sender.send_request(request.map(Full::new)).await;
        Ok(response.map_err(|error| describe(&error))?.map(|body| Fetched { body, _tasks: tasks }))
    }
}

impl Fetched {
    pub async fn next(&mut self) -> Result<Option<Bytes>, String> {
        let frame = self.body.frame().await.transpose().map_err(|error| describe(&error))?;
        Ok(frame.and_then(|frame| frame.into_data().ok()))
    }
}

pub(crate) async fn answer(
    proxy: &Proxy,
    request: Request<Upload>,
    caller: &Actor,
) -> Response<Payload> {
    let Some(internal) = proxy.internal.get().cloned() else {
        return Failure::Upstream("this run has no gateway".into()).response("MCP", proxy);
    };
    let (head, upload) = request.into_parts();
    let body = Content::whole(proxy, upload, LONGEST_MESSAGE, "a message").await;
    let body = body.map(|body| body.whole.unwrap_or_default()).map_err(|refusal| refusal.reason);
    let response = internal.answer(Request::from_parts(head, body), caller.clone()).await;
    response.map(|reply| match reply {
        Reply::Whole(bytes) => Payload::whole(bytes, None),
        Reply::Stream(chunks) => Payload::produced_by(chunks),
    })
}

impl Producer for mpsc::Receiver<Bytes> {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Fault> {
        Ok(self.recv().await.map(Frame::data))
    }
}
