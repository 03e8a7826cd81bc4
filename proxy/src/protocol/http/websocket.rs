//! Carries a WebSocket after its handshake. It swaps placeholders in the client's frames, and
//! scrubs the server's frames.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use secrets::{Call, FrameScrubber, Scrubber};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use super::session::Session;
use crate::credentials;
use crate::decision::Permit;
use crate::delivery::DeliveryStage;

/// How often an open WebSocket checks that the secrets that it has used are still valid.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);
const BUFFER_BYTES: usize = 32 << 10;

/// The two streams of a WebSocket, which hyper hands over once the 101 response has been sent.
pub(super) struct Upgrades {
    pub client: OnUpgrade,
    pub server: OnUpgrade,
}

/// Carries the WebSocket in a task of its own, until either side closes or the session must end.
pub(super) fn spawn(
    session: Arc<Session>,
    permit: Arc<Permit>,
    upgrades: Upgrades,
    call: Call,
    scrubber: Option<Scrubber>,
) {
    let delivery = session.context().deliveries.begin(session.target(), DeliveryStage::Writing);
    tokio::spawn(async move {
        let _delivery = delivery;
        tokio::select! {
            () = carry(permit, upgrades, call, scrubber) => {}
            () = session.wait_until_disallowed() => {}
        }
    });
}

async fn carry(
    permit: Arc<Permit>,
    Upgrades { client, server }: Upgrades,
    call: Call,
    scrubber: Option<Scrubber>,
) {
    let carry = async {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        let (from_client, to_client) = tokio::io::split(TokioIo::new(client));
        let (from_server, to_server) = tokio::io::split(TokioIo::new(server));
        // WebSocket has its own closing handshake, and no use for half a connection.
        tokio::select! {
            result = upload(from_client, to_server, &permit, call.clone()) => result,
            result = recheck_secrets(&permit, call) => result,
            result = download(from_server, to_client, &permit, scrubber) => result,
        }
    };
    match carry.await {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => permit.fail(error),
        _ => {}
    }
}

async fn upload(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    permit: &Permit,
    mut call: Call,
) -> io::Result<()> {
    let (mut filter, mut leaks) = (call.frame_filter(), call.leak_check());
    while let Some(bytes) = read(&mut from).await? {
        credentials::check_still_valid(&mut call, permit).await?;
        if let Some(Err(refusal)) = leaks.as_mut().map(|check| check.push_frames(&bytes)) {
            return Err(permit.stop(&secrets::Refusal::from(refusal).into()));
        }
        permit.outcome().bytes_sent += bytes.len() as u64;
        if let Some(filter) = &mut filter {
            filter.feed(Some(bytes));
            while let Some(bytes) =
                credentials::next_filtered(&mut **filter, &mut call, permit).await?
            {
                write(&mut to, &bytes).await?;
            }
        } else {
            write(&mut to, &bytes).await?;
        }
    }
    to.shutdown().await
}

/// Runs beside [`upload`], because a client that sends nothing could otherwise go on reading after
/// its secret was revoked.
async fn recheck_secrets(permit: &Permit, mut call: Call) -> io::Result<()> {
    loop {
        sleep(RECHECK_INTERVAL).await;
        credentials::check_still_valid(&mut call, permit).await?;
    }
}

async fn download(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    permit: &Permit,
    scrubber: Option<Scrubber>,
) -> io::Result<()> {
    let mut frames = scrubber.map(FrameScrubber::new);
    while let Some(mut bytes) = read(&mut from).await? {
        permit.outcome().bytes_received += bytes.len() as u64;
        if let Some(frames) = &mut frames {
            bytes = frames.push(&bytes)?.into();
            permit.set_scrub_count(frames.count());
        }
        write(&mut to, &bytes).await?;
    }
    to.shutdown().await
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Bytes>> {
    let mut buffer = BytesMut::with_capacity(BUFFER_BYTES);
    Ok((from.read_buf(&mut buffer).await? > 0).then(|| buffer.freeze()))
}

async fn write(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}
