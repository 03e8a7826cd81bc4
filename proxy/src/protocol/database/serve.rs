//! Takes a connection to a database through its login, and then relays it.

use std::time::Duration;

use futures_util::future::BoxFuture;
use secrets::Engine;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::relay::{self, LoggedIn};
use super::session::{LoginError, Session};
use super::stream::{MAX_LOGIN_MESSAGE_BYTES, Stream};
use super::{mysql, postgres, redis};
use crate::error::{LoginFailure, Refusal};
use crate::protocol::connection::Connection;
use crate::protocol::interface::{Protocol, Stage, Unserved};

/// As long as PostgreSQL itself gives a client.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a client gets to read why it has no session.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(5);

/// Serves every connection to a server that a secret's URL names, whatever its client speaks.
pub(in crate::protocol) struct DatabaseLogin;

impl Protocol for DatabaseLogin {
    fn stage(&self) -> Stage {
        Stage::Decided
    }

    fn claims(&self, Connection { destination, must_inspect, .. }: &Connection) -> bool {
        *must_inspect && !destination.context.vault.database_secrets(&destination.target).is_empty()
    }

    fn serve(&self, connection: Box<Connection>) -> BoxFuture<'static, Unserved> {
        Box::pin(async move {
            let Connection { client, destination, verdict, slot, .. } = *connection;
            let secrets = destination.context.vault.database_secrets(&destination.target);
            let (mut session, mut client) =
                (Session::new(destination, verdict, secrets)?, Stream::Plain(client));
            let mut packets = mysql::Sequence::default();
            let login = timeout(LOGIN_TIMEOUT, log_in(&mut session, &mut client, &mut packets));
            let error = match slot.account.unless_evicted(2 * MAX_LOGIN_MESSAGE_BYTES, login).await
            {
                Ok(Ok(Ok(logged_in))) => {
                    relay::relay(&session, &slot.account, client, logged_in).await;
                    return None;
                }
                Ok(Ok(Err(error))) => error,
                Ok(Err(_)) => LoginFailure::TimedOut.into(),
                Err(eviction) => Refusal::from(eviction).into(),
            };
            let error = session.report(error).await?;
            let message = match session.engine {
                Engine::Postgres => postgres::error_message(error),
                Engine::MySql => mysql::error_packet(error, &mut packets),
                Engine::Redis => redis::error_reply(error),
            };
            let _ = timeout(GOODBYE_TIMEOUT, say_goodbye(client, &message)).await;
            None
        })
    }
}

async fn log_in(
    session: &mut Session,
    client: &mut Stream,
    packets: &mut mysql::Sequence,
) -> Result<LoggedIn, LoginError> {
    match session.engine {
        Engine::Postgres => postgres::log_in(session, client).await,
        Engine::MySql => mysql::log_in(session, client, packets).await,
        Engine::Redis => redis::log_in(session, client).await,
    }
}

/// Closing a socket that has unread data would reset it, and the client would lose the message.
async fn say_goodbye(mut client: Stream, message: &[u8]) -> std::io::Result<u64> {
    client.send(message).await?;
    client.shutdown().await?;
    tokio::io::copy(&mut client, &mut tokio::io::sink()).await
}
