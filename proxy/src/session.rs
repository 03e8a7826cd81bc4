//! The client's side of a connection that is read as HTTP.

use std::convert::Infallible;
use std::error::Error;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use lens::Network;
use netpolicy::{Host, Refusal, Target};
use nix::sys::socket::{SockaddrStorage, getpeername, setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_rustls::LazyConfigAcceptor;

use crate::admission::Slot;
use crate::body::{Payload, Upload};
use crate::failure::{Failure, describe};
use crate::meter::Meter;
use crate::opening::{Client, HANDSHAKE_PATIENCE};
use crate::permit::call;
use crate::rules::Standing;
use crate::wire::{Intake, MeteredStream};
use crate::{Account, Proxy, Share, exchange, internal, rehearsal, request, seldom};

/// For a request's head, and so between two requests. No limit applies to a body.
const IDLE_PATIENCE: Duration = Duration::from_secs(900);
/// For requests that a command sent just before it ended.
const LAST_WORDS: Duration = Duration::from_millis(250);
pub(crate) const LONGEST_HEAD: usize = 256 << 10;
pub(crate) const MOST_HEADERS: usize = 1000;
const HEAD_LIMITS: &str = "a head may have 256 kB, 1,000 headers and a target of 64 kB";
pub(crate) const MOST_REQUESTS: usize = 16_384;
/// On one connection. A client is told, and waits or opens another.
const MOST_STREAMS: u32 = 256;
pub(crate) const UPLOAD_WINDOW: u32 = 1 << 20;
/// How often a client without TLS is asked whether it is still there.
const PROBE: Duration = Duration::from_secs(5);
/// About the bytes that each of these takes at rest.
const CONNECTION_SIZE: usize = 32 << 10;
const REQUEST_SIZE: usize = 24 << 10;
const WEBSOCKET_SIZE: usize = 64 << 10;

pub(crate) enum Mode {
    Forward,
    /// As `Forward`, to a host that no rule allows. The refusal stands if no request comes.
    Ask(Refusal),
    /// Every request is logged as Blocked.
    Refuse(Refusal),
    /// The connection's failure is in the log already.
    Explain(Failure),
}

impl Mode {
    fn forwards(&self) -> bool {
        matches!(self, Self::Forward | Self::Ask(_))
    }
}

pub(crate) struct Session {
    pub proxy: Arc<Proxy>,
    pub target: Target,
    pub tls: bool,
    pub intake: Intake,
    standing: Standing,
    mode: Mode,
    had_request: AtomicBool,
    slot: Slot,
    _share: Share,
}

impl Session {
    pub fn new(
        proxy: Arc<Proxy>,
        standing: Standing,
        tls: bool,
        mode: Mode,
        slot: Slot,
    ) -> Arc<Self> {
        Arc::new(Self {
            proxy,
            target: standing.target.clone(),
            standing,
            tls,
            mode,
            had_request: AtomicBool::new(false),
            intake: Intake::new(&slot.account),
            _share: slot.account.hold(CONNECTION_SIZE),
            slot,
        })
    }

    pub async fn serve_plain(self: Arc<Self>, client: Client, http2: bool) {
        // A client may close its half and still wait for the response, so its end of the stream
        // does not tell that it has left. If the origin stalls, only a probe ever does.
        let _ = setsockopt(&client.stream, sockopt::KeepAlive, &true);
        let _ = setsockopt(&client.stream, sockopt::TcpKeepIdle, &(PROBE.as_secs() as u32));
        let _ = setsockopt(&client.stream, sockopt::TcpKeepInterval, &(PROBE.as_secs() as u32));
        let socket = client.stream.as_raw_fd();
        tokio::select! {
            biased;
            () = self.clone().serve(MeteredStream::new(client, self.clone()), http2) => {}
            () = departure(socket) => self.log_end(self.scheme(), None),
        }
    }

    /// Answers as `name`. That differs from the target only where a refusal is to be explained.
    pub async fn serve_tls(self: Arc<Self>, client: Client, name: &Host) {
        let handshake = async {
            let wire = MeteredStream::new(client, self.clone());
            let start = LazyConfigAcceptor::new(Default::default(), wire).await?;
            let config = self.proxy.authority.server_config(name, &start.client_hello())?;
            start.into_stream(config).await
        };
        let handshake = async { timeout(HANDSHAKE_PATIENCE, handshake).await? };
        let Ok(handshake) = self.account().during(0, handshake).await else { return };
        match handshake {
            Ok(stream) => {
                let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
                self.serve(stream, http2).await;
            }
            Err(error) => self.log_end("tls", Some(format!(
                "the TLS handshake failed, perhaps as the client does not trust the run's CA: {error}"
            ))),
        }
    }

    pub async fn serve(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        http2: bool,
    ) {
        self.intake.set_http2(http2);
        let session = self.clone();
        let service = service_fn(move |request| {
            let session = session.clone();
            async move { Ok::<_, Infallible>(session.answer(request).await) }
        });
        let connection = async {
            if http2 {
                http2::Builder::new(TokioExecutor::new())
                    .auto_date_header(false)
                    .max_concurrent_streams(MOST_STREAMS)
                    .initial_connection_window_size(UPLOAD_WINDOW)
                    .max_header_list_size(LONGEST_HEAD as u32)
                    .serve_connection(TokioIo::new(stream), service)
                    .await
            } else {
                http1::Builder::new()
                    .auto_date_header(false)
                    .preserve_header_case(true)
                    .max_headers(MOST_HEADERS)
                    .max_buf_size(LONGEST_HEAD)
                    // The gateway must notice a client that has left, to cancel its call.
                    .half_close(!self.tls && !self.target.host.is_gateway())
                    .timer(TokioTimer::new())
                    .header_read_timeout(IDLE_PATIENCE)
                    .serve_connection(TokioIo::new(stream), service)
                    .with_upgrades()
                    .await
            }
        };
        let end = async {
            tokio::select! {
                () = self.last_words() => {}
                () = self.withdrawn() => {}
                // A refusal must reach the log even if no request ever comes.
                () = sleep(HANDSHAKE_PATIENCE), if !self.mode.forwards() => {}
            }
        };
        let fault = tokio::select! {
            result = connection => result.err().filter(|error| self.is_malformed(error)),
            () = seldom(end) => None,
        };
        let words = |error: hyper::Error| match error.is_parse_too_large() {
            true => format!("malformed HTTP: {error}: {HEAD_LIMITS}"),
            false => format!("malformed HTTP: {}", describe(&error)),
        };
        self.log_end(self.scheme(), fault.map(words));
    }

    /// Waits until the command has ended, and what it sent just before has been delivered.
    async fn last_words(&self) {
        self.proxy.ended().await;
        sleep(LAST_WORDS).await;
        self.proxy.deliveries.settled().await;
    }

    /// Waits for a policy or a want of memory that ends this connection. Either is logged.
    pub async fn withdrawn(&self) {
        tokio::select! {
            refusal = self.standing.withdrawn(), if !self.target.host.is_gateway() => {
                self.proxy.journal.block(self.event(self.scheme()), &refusal);
            }
            _ = self.account().cut() => {}
        }
    }

    pub fn account(&self) -> &Account {
        &self.slot.account
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls { "https" } else { "http" }
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Response<Payload> {
        self.had_request.store(true, Ordering::Relaxed);
        let mut request = request.map(|body| Upload::new(body, &self.intake, self.account()));
        request.extensions_mut().insert(self.account().clone());
        let share = self.account().hold(size(&request));
        let place = self.place(&request);
        let (method, path) = (request.method().to_string(), request.uri().path().to_owned());
        let event = Network { method: Some(method), path: Some(path), ..self.event(self.scheme()) };
        let (version, method, uri) =
            (request.version(), request.method().clone(), request.uri().clone());
        let answer = match &self.mode {
            Mode::Forward | Mode::Ask(_) if let Err(refusal) = &place => {
                self.proxy.journal.block(event, refusal);
                Err(refusal.clone().into())
            }
            Mode::Forward if self.target.host.is_rehearsal() => {
                Box::pin(rehearsal::answer(&self, event, request)).await
            }
            Mode::Forward if self.target.host.is_gateway() => {
                Ok(Box::pin(internal::answer(&self.proxy, request, &self.standing.caller)).await)
            }
            Mode::Forward | Mode::Ask(_) => exchange::forward(&self, event, request).await,
            Mode::Refuse(refusal) => {
                let (head, _upload) = request.into_parts();
                let call = request::call(&self.proxy, Some(self.target.clone()), self.tls, &head);
                Box::pin(exchange::block(&self, event, call, head, refusal)).await;
                Err(refusal.clone().into())
            }
            Mode::Explain(failure) => Err(failure.clone()),
        };
        if let Err(Failure::Upstream(cause)) = &answer {
            self.proxy.journal.count_failure(&self.target, cause);
        }
        let mut response = answer.unwrap_or_else(|failure| {
            let name = format!("{method} {}://{}{}", self.scheme(), self.authority(), uri.path());
            failure.response(&name, &self.proxy)
        });
        if method == Method::HEAD {
            *response.body_mut() = Payload::default();
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            self.intake.upgrade(WEBSOCKET_SIZE);
        }
        let source = response.extensions_mut().remove().unwrap_or_default();
        response.body_mut().set_meter(Meter::new(share, source, place.ok()));
        // The client of an explicit proxy would use the connection for another host next.
        let is_shared = self.standing.policy.explicit_proxy
            && !self.tls
            && !response.status().is_informational();
        if version != Version::HTTP_2 && (is_shared || !self.mode.forwards()) {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// One among the requests that are under way.
    fn place(&self, request: &Request<Upload>) -> Result<OwnedSemaphorePermit, Refusal> {
        // hyper's own limit is on its buffer, which the last read can fill beyond that.
        let fields = request.headers().iter().map(|(name, own)| name.as_str().len() + own.len());
        if fields.sum::<usize>() > LONGEST_HEAD {
            return Err(Refusal::new(format!("the request is too large: {HEAD_LIMITS}")));
        }
        let full = |_| Refusal::new(format!("{MOST_REQUESTS} requests are under way already"));
        self.proxy.requests.clone().try_acquire_owned().map_err(full)
    }

    /// The target as a URL has it.
    pub fn authority(&self) -> String {
        self.target.authority(self.tls)
    }

    fn event(&self, protocol: &str) -> Network {
        call(protocol, &self.target, &self.standing.caller)
    }

    /// Whether the client broke the protocol, and did not merely hang up.
    fn is_malformed(&self, error: &hyper::Error) -> bool {
        let cause = error.source();
        let h2 = cause.and_then(|cause| cause.downcast_ref::<h2::Error>());
        let io = cause.and_then(|cause| cause.downcast_ref::<std::io::Error>());
        error.is_parse()
            || h2.is_some_and(h2::Error::is_library)
            || io.is_some_and(|error| error.kind() == std::io::ErrorKind::InvalidData)
            || error.is_incomplete_message() && !self.had_request.load(Ordering::Relaxed)
    }

    /// Logs what no request's event has covered.
    fn log_end(&self, protocol: &str, fault: Option<String>) {
        let refusal = match (&self.mode, fault) {
            (Mode::Refuse(refusal), _) if !self.had_request.load(Ordering::Relaxed) => {
                refusal.clone()
            }
            (Mode::Ask(refusal), fault) if !self.had_request.load(Ordering::Relaxed) => {
                self.proxy.asking.open_no_more(&self.target);
                let reason = fault.unwrap_or_else(|| "no request came".into());
                let reason = format!("{}; {reason}; a new try is held unopened", refusal.reason);
                Refusal { reason, ..refusal.clone() }
            }
            (Mode::Forward | Mode::Ask(_), Some(fault)) => Refusal::new(fault),
            _ => return,
        };
        self.proxy.journal.block(self.event(protocol), &refusal);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(refusal) = self.account().was_cut() {
            self.proxy.journal.block(self.event(self.scheme()), &refusal);
        }
    }
}

/// About the bytes that a request takes with the copies of its head. Over HTTP/2, that can be far
/// more than were read for it.
fn size(request: &Request<Upload>) -> usize {
    let headers = request.headers().iter();
    let headers: usize = headers.map(|(name, value)| name.as_str().len() + value.len() + 256).sum();
    let path = request.uri().path_and_query().map_or(0, |path| path.as_str().len());
    REQUEST_SIZE + 2 * headers + 6 * (request.method().as_str().len() + path)
}

/// Waits until the socket's peer is gone for good.
async fn departure(socket: RawFd) {
    loop {
        sleep(PROBE).await;
        if getpeername::<SockaddrStorage>(socket).is_err() {
            return;
        }
    }
}
