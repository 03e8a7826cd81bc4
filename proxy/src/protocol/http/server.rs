//! Runs hyper's server on a client's connection, until the connection ends or must be closed.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::sleep;

use super::router;
use super::session::Session;
use crate::error::{Cause, ConnectionRefusal};
use crate::limits::{HANDSHAKE_TIMEOUT, MAX_HEAD_BYTES, MAX_HEADERS, UPLOAD_WINDOW_BYTES};
use crate::shutdown::with_own_waker;

/// For a request's head over HTTP/1.1, which includes the idle time before it. A body has no limit.
const HEAD_TIMEOUT: Duration = Duration::from_secs(900);
/// How long requests are still read after the command has ended, as it may just have sent some.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(250);
/// The most requests on one HTTP/2 connection. The client is told, and waits or opens another.
const MAX_STREAMS: u32 = 256;

pub(crate) async fn serve_http1(
    session: Arc<Session>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    // A half-closed connection is not served for the gateway, which must notice a client that has
    // left in order to cancel its call.
    let allows_half_close = !session.is_tls() && !session.target().host.is_gateway();
    let service = service_fn(|request| router::answer(session.clone(), request));
    let connection = http1::Builder::new()
        .auto_date_header(false)
        .preserve_header_case(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD_BYTES)
        .half_close(allows_half_close)
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(stream), service)
        .with_upgrades();
    run(&session, connection).await;
}

pub(super) async fn serve_http2(
    session: Arc<Session>,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) {
    session.read_ahead.note_http2();
    let service = service_fn(|request| router::answer(session.clone(), request));
    let connection = http2::Builder::new(TokioExecutor::new())
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(UPLOAD_WINDOW_BYTES)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .serve_connection(TokioIo::new(stream), service);
    run(&session, connection).await;
}

async fn run(session: &Session, connection: impl Future<Output = hyper::Result<()>>) {
    let fault = tokio::select! {
        result = connection => result.err().and_then(|error| protocol_fault(session, error)),
        () = with_own_waker(must_close(session)) => None,
    };
    session.log_close(session.scheme.as_str(), fault);
}

/// Waits for a reason to close the connection from the proxy's side.
async fn must_close(session: &Session) {
    let run_ended = async {
        session.context().shutdown.begun().await;
        sleep(SHUTDOWN_GRACE).await;
        session.context().deliveries.settled().await;
    };
    tokio::select! {
        () = run_ended => {}
        () = session.wait_until_disallowed() => {}
        // A refusal must reach the log even if no request ever comes.
        () = sleep(HANDSHAKE_TIMEOUT), if !session.verdict.admits_requests() => {}
    }
}

/// The refusal to log if the client broke the protocol. `None` if it merely hung up.
fn protocol_fault(session: &Session, error: hyper::Error) -> Option<ConnectionRefusal> {
    if error.is_parse_too_large() {
        return Some(ConnectionRefusal::HeadTooLarge { cause: Cause::new(error) });
    }
    let h2_error = error.source().and_then(|cause| cause.downcast_ref::<h2::Error>());
    let io_error = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let is_malformed = error.is_parse()
        || h2_error.is_some_and(h2::Error::is_library)
        || io_error.is_some_and(|error| error.kind() == io::ErrorKind::InvalidData)
        || error.is_incomplete_message() && !session.had_request();
    is_malformed.then(|| ConnectionRefusal::MalformedHttp { cause: Cause::new(error) })
}
