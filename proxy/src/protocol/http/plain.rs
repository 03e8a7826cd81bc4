//! Plain HTTP, which is always read request by request.

use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

use futures_util::future::BoxFuture;
use nix::sys::socket::{SockaddrStorage, getpeername, setsockopt, sockopt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use super::metered_stream::MeteredStream;
use super::server::{serve_http1, serve_http2};
use super::session::{Scheme, Session};
use crate::client::DetectedProtocol;
use crate::protocol::connection::Connection;
use crate::protocol::interface::{Protocol, Unserved};

/// How often the client is probed with a TCP keepalive.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);

/// Serves a client that speaks HTTP without TLS. It also serves a refused connection, so that each
/// request gets a response that says why.
pub(in crate::protocol) struct PlainHttp;

impl Protocol for PlainHttp {
    fn claims(&self, connection: &Connection) -> bool {
        matches!(connection.detected, Some(DetectedProtocol::Http { .. }))
    }

    fn serve(&self, connection: Box<Connection>) -> BoxFuture<'static, Unserved> {
        let is_http2 = connection.detected == Some(DetectedProtocol::Http { http2: true });
        let (client, session) = Session::take_over(*connection, Scheme::Http);
        start_probing(&client.stream);
        let socket = client.stream.as_raw_fd();
        let stream = MeteredStream::new(client, session.clone());
        Box::pin(async move {
            let serving = async {
                if is_http2 {
                    serve_http2(session.clone(), stream).await;
                } else {
                    serve_http1(session.clone(), stream).await;
                }
            };
            tokio::select! {
                biased;
                () = serving => {}
                () = client_gone(socket) => session.log_close(Scheme::Http.as_str(), None),
            }
            None
        })
    }
}

/// A client may close its half of the connection and still wait for the response, so the end of its
/// stream does not mean that it has left. If the origin stalls, only a probe ever shows that.
fn start_probing(stream: &TcpStream) {
    let seconds = PROBE_INTERVAL.as_secs() as u32;
    let _ = setsockopt(stream, sockopt::KeepAlive, &true);
    let _ = setsockopt(stream, sockopt::TcpKeepIdle, &seconds);
    let _ = setsockopt(stream, sockopt::TcpKeepInterval, &seconds);
}

/// Waits until a probe has found the socket's peer gone.
async fn client_gone(socket: RawFd) {
    loop {
        sleep(PROBE_INTERVAL).await;
        if getpeername::<SockaddrStorage>(socket).is_err() {
            return;
        }
    }
}
