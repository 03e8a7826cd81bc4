//! The order of a login: the client's first `AUTH` or `HELLO`, and then the proxy's `AUTH`.

use std::io;

use secrets::{DatabaseSecret, Engine, TlsMode};
use tokio::io::AsyncReadExt;
use zeroize::Zeroizing;

use super::commands::{Command, encode, first_command};
use super::filter::CommandFilter;
use super::judge::{self, Credentials};
use crate::error::{DatabaseRefusal, LoginFailure};
use crate::protocol::database::relay::LoggedIn;
use crate::protocol::database::session::{ClientError, LoginError, Session, placeholder};
use crate::protocol::database::stream::Stream;

const MAX_REPLY_LEN: usize = 1024;

pub(in crate::protocol::database) async fn log_in(
    session: &mut Session,
    client: &mut Stream,
) -> Result<LoggedIn, LoginError> {
    let server = session.dial().await;
    if client.starts_with_tls().await {
        session.accept_tls(client).await?;
    }
    let (mut server, mut pending) = (server?, Vec::new());
    let (secret, user) = identify(session, client, &mut pending).await?;
    let password = session.acquire(&secret).await?;

    if secret.database.tls.mode != TlsMode::Disable || client.is_tls() {
        session.connect_tls(&mut server, &secret).await?;
    }
    let mut auth = Zeroizing::new(Vec::new());
    match &user[..] {
        // Before Redis 6, AUTH takes no user.
        b"default" => encode(&["AUTH", &password], &mut auth),
        user => encode(&[b"AUTH", user, password.as_bytes()], &mut auth),
    }
    if secret.database.has_password {
        let reply = exchange(&mut server, &auth).await.map_err(|error| session.lost(error))?;
        check_reply(reply, &secret)?;
    }
    // The client's own login is still among the pending bytes, and gets the server's answer.
    let filter = CommandFilter::new(secret.name.clone(), user, placeholder(&secret).into(), auth);
    Ok(LoggedIn { server, filter: Some(Box::new(filter)), pending })
}

pub(in crate::protocol::database) fn error_reply(error: ClientError) -> Vec<u8> {
    match error {
        ClientError::Denied(text) => format!("-WRONGPASS {text}\r\n").into(),
        ClientError::Unavailable(text) => format!("-ERR {text}\r\n").into(),
        ClientError::Verbatim(reply) => reply,
    }
}

/// Returns the client's secret and user. `pending` gets the command that has shown them, and all after it.
async fn identify(
    session: &Session,
    client: &mut Stream,
    pending: &mut Vec<u8>,
) -> Result<(DatabaseSecret, Vec<u8>), LoginError> {
    let open = session.secrets.iter().find(|secret| !secret.database.has_password);
    if let (Some(secret), [_]) = (open, &session.secrets[..]) {
        return Ok((secret.clone(), b"default".into()));
    }
    loop {
        let (mut command, length) = next_command(client, pending).await?;
        let is_blank = command.is_empty();
        if let Some(Credentials { user, password }) = judge::take_credentials(&mut command) {
            let secrets = session.secrets_of(&user)?;
            let secret = secrets.iter().find(|secret| placeholder(secret) == password);
            let secret =
                secret.ok_or_else(|| DatabaseRefusal::WrongPassword(secrets[0].name.clone()))?;
            return Ok((secret.clone(), user));
        } else if let Some(secret) = open {
            return Ok((secret.clone(), b"default".into()));
        }
        pending.drain(..length);
        if !is_blank {
            client.send(b"-NOAUTH Authentication required.\r\n").await?;
        }
    }
}

async fn next_command(
    client: &mut Stream,
    pending: &mut Vec<u8>,
) -> Result<(Command, usize), LoginError> {
    loop {
        if let Some(found) = first_command(pending)? {
            return Ok(found);
        }
        pending.reserve(4096);
        if client.read_buf(pending).await? == 0 {
            return Err(LoginError::Client(io::ErrorKind::UnexpectedEof.into()));
        }
    }
}

/// Sends a command, and reads a reply of one line.
async fn exchange(server: &mut Stream, command: &[u8]) -> io::Result<Vec<u8>> {
    server.send(command).await?;
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n") && reply.len() < MAX_REPLY_LEN {
        reply.push(server.read_u8().await?);
    }
    Ok(reply)
}

fn check_reply(reply: Vec<u8>, secret: &DatabaseSecret) -> Result<(), LoginError> {
    let message = String::from_utf8_lossy(&reply[1..]).trim_end().to_owned();
    let failure = match &reply[..] {
        b"+OK\r\n" => return Ok(()),
        // Such an error repeats the arguments, perhaps cut short, so that no search would find them.
        [b'-', ..] if message.contains("unknown command") => {
            return Err(LoginFailure::Refused("it has no AUTH command".into()).into());
        }
        [b'-', .., b'\r', b'\n'] if message.to_lowercase().contains("pass") => {
            LoginFailure::Rejected { name: secret.name.clone(), message }
        }
        [b'-', .., b'\r', b'\n'] => LoginFailure::Refused(message),
        _ => return Err(LoginFailure::Malformed(Engine::Redis).into()),
    };
    Err(LoginError::ServerSaid { failure, reply })
}
