//! Carries a session after its login. The server's bytes are never read or changed.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::session::Session;
use super::stream::{Stream, TLS_BUFFER_BYTES};
use crate::credentials;
use crate::decision::Permit;
use crate::delivery::DeliveryStage;
use crate::error::{DatabaseRefusal, Refusal};
use crate::limits::MemoryAccount;
use crate::relay::{Traffic, copy};

const BUFFER_BYTES: usize = 64 << 10;
/// How often a connection whose client is silent is checked for a revoked secret.
const VALIDITY_INTERVAL: Duration = Duration::from_secs(1);

/// Replaces the commands that must not reach the server. It does no I/O.
pub trait RequestFilter: Send {
    /// Takes the client's next bytes, and appends what the server gets to `output`. Returns why it has
    /// replaced commands. After an error, the connection must end.
    fn push(
        &mut self,
        input: &[u8],
        output: &mut Vec<u8>,
    ) -> Result<Vec<DatabaseRefusal>, DatabaseRefusal>;
}

/// The server's side of a session that is ready for commands.
pub(super) struct LoggedIn {
    pub server: Stream,
    pub filter: Option<Box<dyn RequestFilter>>,
    /// What the client has sent already, and the server is yet to get.
    pub pending: Vec<u8>,
}

struct Relay<'a> {
    session: &'a Session,
    permit: &'a Permit,
}

pub(super) async fn relay(
    session: &Session,
    account: &MemoryAccount,
    client: Stream,
    logged_in: LoggedIn,
) {
    let Some(permit) = &session.permit else { return };
    let tls_count = usize::from(client.is_tls()) + usize::from(logged_in.server.is_tls());
    let memory = BUFFER_BYTES + tls_count * (2 * TLS_BUFFER_BYTES + BUFFER_BYTES);
    let relay = Relay { session, permit };
    let withdrawn = async {
        let disallowed =
            account.unless_evicted(memory, session.destination.wait_until_disallowed());
        disallowed.await.unwrap_or_else(Into::into)
    };
    tokio::select! {
        biased;
        refusal = withdrawn => drop(permit.stop(&refusal)),
        _ = relay.wait_until_invalid() => {}
        relayed = relay.both_ways(client, logged_in) => match relayed {
            // Many clients close the socket right after their last command.
            Err(error) if !is_abrupt_close(&error) => permit.fail(error),
            _ => {}
        },
    }
}

impl Relay<'_> {
    async fn both_ways(&self, mut client: Stream, logged_in: LoggedIn) -> io::Result<()> {
        let LoggedIn { mut server, filter, mut pending } = logged_in;
        let count = |length| self.permit.outcome().bytes_received += length as u64;
        let (Stream::Plain(client), Stream::Plain(server)) = (&mut client, &mut server) else {
            let ((from_client, to_client), (from_server, to_server)) =
                (tokio::io::split(client), tokio::io::split(server));
            let upload = self.upload(from_client, to_server, filter, pending);
            return self.join(upload, copy_buffered(from_server, to_client, count)).await;
        };
        pending.extend(std::mem::take(&mut client.peeked));
        let ((from_client, to_client), (from_server, to_server)) =
            (client.stream.split(), server.stream.split());
        let download = copy(from_server.as_ref(), to_client.as_ref(), Traffic::Unknown, count);
        self.join(self.upload(from_client, to_server, filter, pending), download).await
    }

    /// The end of the run waits for what the client has sent, and not for the server's answers.
    async fn join(
        &self,
        upload: impl Future<Output = io::Result<()>>,
        download: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        tokio::pin!(upload, download);
        tokio::select! {
            uploaded = &mut upload => tokio::select! {
                downloaded = download, if uploaded.is_ok() => downloaded,
                () = self.session.destination.context.shutdown.begun(), if uploaded.is_ok() => Ok(()),
                else => uploaded,
            },
            downloaded = &mut download => match downloaded {
                // The client has left, but its last commands may still be on their way.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => upload.await,
                ended => ended,
            },
        }
    }

    async fn upload(
        &self,
        mut from: impl AsyncRead + Unpin,
        mut to: impl AsyncWrite + Unpin,
        mut filter: Option<Box<dyn RequestFilter>>,
        mut input: Vec<u8>,
    ) -> io::Result<()> {
        let Session { destination, call, .. } = self.session;
        let _delivery =
            destination.context.deliveries.begin(&destination.target, DeliveryStage::Writing);
        let (mut call, mut output) = (call.clone(), Vec::new());
        input.reserve(BUFFER_BYTES);
        while !input.is_empty() || from.read_buf(&mut input).await? > 0 {
            credentials::check_still_valid(&mut call, self.permit).await?;
            if let Some(filter) = &mut filter {
                output.clear();
                let refused = filter
                    .push(&input, &mut output)
                    .map_err(|refusal| self.permit.stop(&Refusal::from(refusal)))?;
                refused.into_iter().for_each(|refusal| self.session.note_refused(refusal));
            }
            to.write_all(if filter.is_some() { &output } else { &input }).await?;
            to.flush().await?;
            self.permit.outcome().bytes_sent += input.len() as u64;
            input.clear();
        }
        to.shutdown().await
    }

    /// Ends when the secret is revoked or expires, so that a subscription ends too.
    async fn wait_until_invalid(&self) -> io::Result<()> {
        let mut call = self.session.call.clone();
        while call.uses_limited_secret() {
            tokio::time::sleep(VALIDITY_INTERVAL).await;
            credentials::check_still_valid(&mut call, self.permit).await?;
        }
        std::future::pending().await
    }
}

async fn copy_buffered(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    count: impl Fn(usize),
) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    while from.read_buf(&mut buffer).await? > 0 {
        to.write_all(&buffer).await?;
        to.flush().await?;
        count(buffer.len());
        buffer.clear();
    }
    to.shutdown().await
}

fn is_abrupt_close(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, NotConnected, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | NotConnected | UnexpectedEof)
}
