//! The gateway's end of `sandbox mcp`, for clients that speak MCP over stdio.
//!
//! That command runs inside the sandbox. It upgrades an HTTP connection to the gateway, and then
//! copies bytes between the connection and its standard streams. Each line is one message.

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use proxy::MAX_MESSAGE_BYTES;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinSet;

use crate::client::{Client, Reaction, parse_message};
use crate::framing::{Line, LineSplitter, TooLong, is_blank};
use crate::outbox::Outgoing;
use crate::refusal::RequestError;

/// The value of the `Upgrade` header with which `sandbox mcp` asks for a bridge.
pub const PROTOCOL: &str = "mcp-stdio";
/// The line that `sandbox mcp` sends at the end of its standard input. The gateway then answers the
/// open requests, and closes the connection. If the connection just ends, they are cancelled.
pub const END_OF_INPUT: &[u8] = b"\x04\n";

/// Serves a bridge until its client is done, or the run's cap on memory cuts the connection.
pub(crate) async fn serve(
    client: Client,
    notifications: mpsc::Receiver<Outgoing>,
    upgrade: OnUpgrade,
    _slot: OwnedSemaphorePermit,
) {
    tokio::select! {
        _ = exchange_lines(&client, notifications, upgrade) => {}
        _ = client.outbox.account.evicted() => {}
    }
}

/// Returns `None` if the connection is lost.
async fn exchange_lines(
    client: &Client,
    mut notifications: mpsc::Receiver<Outgoing>,
    upgrade: OnUpgrade,
) -> Option<()> {
    let mut stream = TokioIo::new(upgrade.await.ok()?);
    let mut splitter = LineSplitter::new(MAX_MESSAGE_BYTES as usize);
    let mut splitter_memory = client.outbox.account.hold(0);
    let mut requests = JoinSet::new();
    let mut expects_input = true;
    while expects_input || !requests.is_empty() {
        let mut to_send = Vec::new();
        tokio::select! {
            Some(notification) = notifications.recv() => to_send.push(notification),
            Some(Ok(response)) = requests.join_next() => {
                // A request's progress must reach the client before its response.
                to_send.extend(std::iter::from_fn(|| notifications.try_recv().ok()));
                to_send.extend(response);
            }
            lines = splitter.read(&mut stream) => for line in lines? {
                if line.as_deref() == Ok(END_OF_INPUT) {
                    expects_input = false;
                    continue;
                }
                match handle_line(client, line) {
                    Reaction::Nothing => {}
                    Reaction::Immediate(response) => to_send.push(client.outbox.charge(response)),
                    Reaction::Deferred(serving) => _ = requests.spawn(serving),
                }
            }
        }
        splitter_memory.set(splitter.buffered_bytes());
        for outgoing in to_send {
            let (line, _memory) = outgoing.into_frame("", "\n");
            stream.write_all(line.as_bytes()).await.ok()?;
        }
    }
    stream.shutdown().await.ok()
}

fn handle_line(client: &Client, line: Line) -> Reaction {
    let message = match line {
        Ok(line) if is_blank(&line) => return Reaction::Nothing,
        Ok(line) => parse_message(&line),
        Err(TooLong) => Err(RequestError::MessageTooLong),
    };
    match message {
        Ok(message) => client.handle(message),
        Err(error) => Reaction::refusal(&Value::Null, error),
    }
}
