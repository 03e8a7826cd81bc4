//! One side of a database's connection, which may change to TLS during the login.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ServerConfig};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, ReadBuf};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::client::Client;

/// Without a buffer, rustls would ask the kernel for 4 kB at a time.
pub(super) const TLS_BUFFER_BYTES: usize = 64 << 10;
/// No message of a login is longer.
pub(super) const MAX_LOGIN_MESSAGE_BYTES: usize = 64 << 10;

/// A plain stream is read with no buffer, so nothing that came before TLS is taken for part of it.
pub(super) enum Stream {
    Plain(Client),
    Tls(Box<TlsStream<BufReader<Client>>>),
    /// Its handshake has failed.
    Closed,
}

trait Io: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Io for T {}

impl Stream {
    pub fn is_tls(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    /// True if the first byte to come starts a TLS handshake.
    pub async fn starts_with_tls(&mut self) -> bool {
        let Self::Plain(client) = self else { return false };
        client.first_bytes().await;
        client.peeked.first() == Some(&22)
    }

    pub async fn accept_tls(&mut self, config: Arc<ServerConfig>) -> io::Result<()> {
        let accepted = TlsAcceptor::from(config).accept(self.take_plain()?).await?;
        *self = Self::Tls(Box::new(accepted.into()));
        Ok(())
    }

    pub async fn connect_tls(
        &mut self,
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
    ) -> io::Result<()> {
        let connected = TlsConnector::from(config).connect(name, self.take_plain()?).await?;
        *self = Self::Tls(Box::new(connected.into()));
        Ok(())
    }

    /// The peer's certificate, in DER.
    pub fn certificate(&self) -> Option<&[u8]> {
        let Self::Tls(stream) = self else { return None };
        Some(stream.get_ref().1.peer_certificates()?.first()?)
    }

    pub async fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_all(bytes).await?;
        self.flush().await
    }

    /// Reads the body of one message of a login.
    pub async fn receive(&mut self, length: usize) -> io::Result<Vec<u8>> {
        if length > MAX_LOGIN_MESSAGE_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut body = vec![0; length];
        self.read_exact(&mut body).await?;
        Ok(body)
    }

    fn take_plain(&mut self) -> io::Result<BufReader<Client>> {
        match std::mem::replace(self, Self::Closed) {
            Self::Plain(client) => Ok(BufReader::with_capacity(TLS_BUFFER_BYTES, client)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    fn io(&mut self) -> io::Result<Pin<&mut dyn Io>> {
        match self {
            Self::Plain(client) => Ok(Pin::new(client)),
            Self::Tls(stream) => Ok(Pin::new(&mut **stream)),
            Self::Closed => Err(io::ErrorKind::NotConnected.into()),
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.get_mut().io()?.poll_read(cx, buffer)
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().io()?.poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().io()?.poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get_mut().io()?.poll_shutdown(cx)
    }
}
