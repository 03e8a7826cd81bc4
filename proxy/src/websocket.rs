//! Carries a WebSocket once its handshake is through.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use secrets::{Call, FrameScrubber, Scrubber};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;

use crate::delivery::Delivery;
use crate::draw;
use crate::permit::Permit;

/// How often a socket whose client is silent looks whether its secrets still stand.
const RECHECK: Duration = Duration::from_secs(1);
const CHUNK: usize = 32 << 10;

pub(crate) async fn carry(
    permit: Arc<Permit>,
    [client, server]: [OnUpgrade; 2],
    call: Call,
    scrubber: Option<Scrubber>,
    _delivery: Delivery,
) {
    let carry = async {
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        let (from_client, to_client) = tokio::io::split(TokioIo::new(client));
        let (from_server, to_server) = tokio::io::split(TokioIo::new(server));
        // WebSocket has its own closing handshake, and no use for half a connection.
        tokio::select! {
            result = up(from_client, to_server, &permit, call.clone()) => result,
            result = watch(&permit, call) => result,
            result = down(from_server, to_client, &permit, scrubber) => result,
        }
    };
    match carry.await {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => permit.fail(error),
        _ => {}
    }
}

async fn up(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    permit: &Permit,
    mut call: Call,
) -> io::Result<()> {
    let mut filter = call.frame_filter();
    while let Some(bytes) = read(&mut from).await? {
        draw::check_standing(&mut call, permit).await?;
        permit.outcome().bytes_sent += bytes.len() as u64;
        if let Some(filter) = &mut filter {
            filter.feed(Some(bytes));
            while let Some(bytes) = draw::filtered(&mut **filter, &mut call, permit).await? {
                write(&mut to, &bytes).await?;
            }
        } else {
            write(&mut to, &bytes).await?;
        }
    }
    to.shutdown().await
}

/// On its own, as a client can stall the way up while it goes on reading.
async fn watch(permit: &Permit, mut call: Call) -> io::Result<()> {
    loop {
        sleep(RECHECK).await;
        draw::check_standing(&mut call, permit).await?;
    }
}

async fn down(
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
            permit.count_scrubs(frames.count());
        }
        write(&mut to, &bytes).await?;
    }
    to.shutdown().await
}

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<Bytes>> {
    let mut buffer = BytesMut::with_capacity(CHUNK);
    Ok((from.read_buf(&mut buffer).await? > 0).then(|| buffer.freeze()))
}

async fn write(to: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    to.write_all(bytes).await?;
    to.flush().await
}
