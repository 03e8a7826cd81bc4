//! The order of a login: TLS, the startup message, the client's proof, and then the proxy's.

use std::io;

use secrets::{DatabaseSecret, TlsMode};
use tokio::io::AsyncReadExt;

use super::client::{self, read_body};
use super::server::ServerLogin;
use super::wire::{self, Opening};
use crate::error::LoginFailure;
use crate::protocol::database::relay::LoggedIn;
use crate::protocol::database::session::{ClientError, LoginError, Session};
use crate::protocol::database::stream::Stream;

struct Server {
    stream: Stream,
    /// Its answer, once it has been asked for TLS. After a yes, it waits for the handshake.
    has_tls: Option<bool>,
}

pub(in crate::protocol::database) async fn log_in(
    session: &mut Session,
    client: &mut Stream,
) -> Result<LoggedIn, LoginError> {
    // A client shows an error only after its startup message, so a failure waits until then.
    let mut server = session.dial().await.map(|stream| Server { stream, has_tls: None });
    let first = read_first_message(session, client, &mut server).await?;
    let mut server = server?;
    let Some(Opening::Startup { version, parameters }) = Opening::parse(&first) else {
        // A request to cancel a query has a key of its own, and needs no login.
        server.start_tls(session, &session.secrets[0], client).await?;
        server
            .stream
            .send(&wire::with_length(&first))
            .await
            .map_err(|error| session.lost(error))?;
        let _ = server.stream.read_u8().await;
        return Err(LoginError::Client(io::ErrorKind::UnexpectedEof.into()));
    };

    let extensions = Vec::from_iter(
        parameters.iter().map(|(name, _)| *name).filter(|name| wire::is_extension(name)),
    );
    if version != wire::VERSION_3_0 || !extensions.is_empty() {
        let names = extensions.iter().flat_map(|name| [name, &b"\0"[..]]).flatten().copied();
        let numbers = [wire::VERSION_3_0, extensions.len() as u32].map(u32::to_be_bytes);
        client
            .send(&wire::message(b'v', &Vec::from_iter(numbers.into_iter().flatten().chain(names))))
            .await?;
    }
    let user =
        parameters.iter().rfind(|(name, _)| *name == b"user").map_or(&b""[..], |(_, user)| user);
    let secret = client::identify(client, session.secrets_of(user)?).await?;
    let password = session.acquire(&secret).await?;

    server.start_tls(session, &secret, client).await?;
    server
        .stream
        .send(&wire::startup(user, &parameters))
        .await
        .map_err(|error| session.lost(error))?;
    ServerLogin { session, server: &mut server.stream, secret: &secret, user, password: &password }
        .run()
        .await?;
    client.send(&wire::authentication(0, b"")).await?;
    Ok(LoggedIn { server: server.stream, filter: None, pending: Vec::new() })
}

pub(in crate::protocol::database) fn error_message(error: ClientError) -> Vec<u8> {
    match error {
        ClientError::Denied(text) => wire::fatal_error("28000", &text),
        ClientError::Unavailable(text) => wire::fatal_error("08006", &text),
        ClientError::Verbatim(message) => message,
    }
}

/// Returns the body of a startup message or of a request to cancel. The client is offered TLS only if
/// the server has it, as it would be without the proxy.
async fn read_first_message(
    session: &Session,
    client: &mut Stream,
    server: &mut Result<Server, LoginError>,
) -> Result<Vec<u8>, LoginError> {
    if client.starts_with_tls().await {
        session.accept_tls(client).await?;
    }
    loop {
        let body = read_body(client).await?;
        match Opening::parse(&body) {
            Some(Opening::Startup { .. } | Opening::Cancel) => return Ok(body),
            Some(Opening::GssRequest) => client.send(b"N").await?,
            Some(Opening::SslRequest) if !client.is_tls() => {
                let has_tls = match server {
                    Ok(server) => server.ask_for_tls(session).await,
                    Err(_) => Ok(true),
                };
                if has_tls.unwrap_or_else(|error| {
                    *server = Err(error);
                    true
                }) {
                    client.send(b"S").await?;
                    session.accept_tls(client).await?;
                } else {
                    client.send(b"N").await?;
                }
            }
            _ => return Err(LoginError::Client(io::ErrorKind::InvalidData.into())),
        }
    }
}

impl Server {
    async fn ask_for_tls(&mut self, session: &Session) -> Result<bool, LoginError> {
        if self.has_tls.is_none() {
            let answer = async {
                self.stream.send(&wire::ssl_request()).await?;
                match self.stream.read_u8().await? {
                    answer @ (b'S' | b'N') => Ok(answer == b'S'),
                    _ => Err(io::ErrorKind::InvalidData.into()),
                }
            };
            self.has_tls = Some(answer.await.map_err(|error| session.lost(error))?);
        }
        Ok(self.has_tls == Some(true))
    }

    async fn start_tls(
        &mut self,
        session: &Session,
        secret: &DatabaseSecret,
        client: &Stream,
    ) -> Result<(), LoginError> {
        if session.wants_tls(secret, client) && self.ask_for_tls(session).await? {
            session.connect_tls(&mut self.stream, secret).await
        } else if secret.database.tls.mode >= TlsMode::Require {
            Err(LoginFailure::NoTls.into())
        } else {
            Ok(())
        }
    }
}
