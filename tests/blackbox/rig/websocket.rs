//! The origin's two WebSocket routes. They handle only frames of up to 125 bytes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::HeaderValue;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper::{Response, StatusCode};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::routes::{Body, Received};

/// The constant that RFC 6455 appends to the client's key.
const HANDSHAKE_GUID: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
// The parts of a frame's first byte.
const FINAL: u8 = 0x80;
const CONTINUATION: u8 = 0x0;
const TEXT: u8 = 0x1;
const CLOSE: u8 = 0x8;

/// Turns a response into the one that accepts a WebSocket.
pub fn switch_protocols(mut response: Response<Body>) -> Response<Body> {
    response.headers_mut().insert("connection", HeaderValue::from_static("upgrade"));
    response.headers_mut().insert("upgrade", HeaderValue::from_static("websocket"));
    *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
    response
}

/// The value of `Sec-WebSocket-Accept` for a client's `Sec-WebSocket-Key`.
pub fn accept_value(key: &HeaderValue) -> HeaderValue {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), HANDSHAKE_GUID].concat());
    BASE64_STANDARD.encode(hash).parse().unwrap()
}

/// Sends the credentials as one message in two fragments, and then echoes one message.
pub async fn reflect_credentials(upgrade: OnUpgrade, credentials: HeaderValue) -> Option<()> {
    let mut stream = TokioIo::new(upgrade.await.ok()?);
    let (front, back) = credentials.as_bytes().split_at(credentials.len() / 2);
    stream
        .write_all(&[frame(TEXT, front), frame(FINAL | CONTINUATION, back)].concat())
        .await
        .ok()?;
    let (_, payload) = read_frame(&mut stream).await?;
    stream.write_all(&frame(FINAL | TEXT, &payload)).await.ok()?;
    stream.shutdown().await.ok()
}

/// Echoes each frame until the client closes, and records each whole message.
pub async fn echo(upgrade: OnUpgrade, received: Received) -> Option<()> {
    let (mut stream, mut message) = (TokioIo::new(upgrade.await.ok()?), Vec::new());
    loop {
        let (first_byte, payload) = read_frame(&mut stream).await?;
        message.extend(&payload);
        // The opcodes below CLOSE are those of data frames.
        if (FINAL..FINAL | CLOSE).contains(&first_byte) {
            received.lock().unwrap().push(std::mem::take(&mut message).into());
        }
        stream.write_all(&frame(first_byte, &payload)).await.ok()?;
        if first_byte == FINAL | CLOSE {
            return Some(());
        }
    }
}

fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    [&[first_byte, payload.len() as u8], payload].concat()
}

/// Returns the first byte and the unmasked payload of a client's frame.
async fn read_frame(stream: &mut TokioIo<Upgraded>) -> Option<(u8, Vec<u8>)> {
    let mut head = [0; 6];
    stream.read_exact(&mut head).await.ok()?;
    let mut payload = vec![0; usize::from(head[1] & 0x7f)];
    stream.read_exact(&mut payload).await.ok()?;
    payload.iter_mut().zip(head[2..].iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
    Some((head[0], payload))
}
