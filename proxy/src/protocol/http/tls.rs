//! TLS interception: the proxy ends the client's TLS with a certificate from the run's CA, and
//! serves the HTTP inside it.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use netpolicy::Host;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use super::metered_stream::MeteredStream;
use super::server::{serve_http1, serve_http2};
use super::session::{Scheme, Session};
use crate::client::{Client, DetectedProtocol};
use crate::error::ConnectionRefusal;
use crate::limits::HANDSHAKE_TIMEOUT;
use crate::protocol::connection::Connection;
use crate::protocol::interface::{Protocol, Unserved};

/// Serves every TLS connection that is not tunnelled. That includes a refused connection, so that
/// each request gets a response that says why.
pub(in crate::protocol) struct InterceptedTls;

impl Protocol for InterceptedTls {
    fn claims(&self, connection: &Connection) -> bool {
        matches!(connection.detected, Some(DetectedProtocol::Tls { .. }))
    }

    fn serve(&self, connection: Box<Connection>) -> BoxFuture<'static, Unserved> {
        // The SNI name differs from the target only on a refused connection. The client must still
        // accept the certificate, or it would never see the refusal.
        let name = server_name(&connection).unwrap_or(connection.destination.target.host.clone());
        let (client, session) = Session::take_over(*connection, Scheme::Https);
        Box::pin(async move {
            intercept(client, session, &name).await;
            None
        })
    }
}

fn server_name(connection: &Connection) -> Option<Host> {
    let Some(DetectedProtocol::Tls { sni: Some(sni), .. }) = &connection.detected else {
        return None;
    };
    sni.parse().ok()
}

async fn intercept(client: Client, session: Arc<Session>, name: &Host) {
    let accepting = async { timeout(HANDSHAKE_TIMEOUT, handshake(client, &session, name)).await? };
    // The session logs an eviction when it is dropped.
    let Ok(accepted) = session.account().unless_evicted(0, accepting).await else { return };
    match accepted {
        Ok(stream) if stream.get_ref().1.alpn_protocol() == Some(b"h2") => {
            serve_http2(session, stream).await;
        }
        Ok(stream) => serve_http1(session, stream).await,
        Err(error) => {
            session.log_close("tls", Some(ConnectionRefusal::TlsHandshake { cause: error.into() }));
        }
    }
}

async fn handshake(
    client: Client,
    session: &Arc<Session>,
    name: &Host,
) -> io::Result<TlsStream<MeteredStream>> {
    let stream = MeteredStream::new(client, session.clone());
    let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
    let config = session.context().authority.server_config(name, &start.client_hello())?;
    start.into_stream(config).await
}
