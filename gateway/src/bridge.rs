//! The far end of `sandbox mcp`: an upgraded connection that carries the lines of stdio.

use common::mcp::{INVALID_REQUEST, PARSE_ERROR};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use proxy::LONGEST_MESSAGE;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::JoinSet;

use crate::client::{self, Client, Step};
use crate::lines::{self, Lines, TooLong};
use crate::outbox::Message;

/// For the `Upgrade` header.
pub const PROTOCOL: &str = "mcp-stdio";
/// The line that says that the client has no more to send, and waits for its answers. A connection
/// that just ends has lost its client, whose calls are cancelled.
pub const END_OF_INPUT: &[u8] = b"\x04\n";
pub(crate) const MOST: usize = 256;

pub(crate) async fn serve(
    client: Client,
    notifications: mpsc::Receiver<Message>,
    upgrade: OnUpgrade,
    _place: OwnedSemaphorePermit,
) {
    tokio::select! {
        _ = converse(&client, notifications, upgrade) => {}
        _ = client.out.account.cut() => {}
    }
}

async fn converse(
    client: &Client,
    mut notifications: mpsc::Receiver<Message>,
    upgrade: OnUpgrade,
) -> Option<()> {
    let mut stream = TokioIo::new(upgrade.await.ok()?);
    let (mut lines, mut works) = (Lines::new(LONGEST_MESSAGE as usize), JoinSet::new());
    let (mut has_more, mut unfinished) = (true, client.out.account.hold(0));
    while has_more || !works.is_empty() {
        let mut messages = Vec::new();
        tokio::select! {
            Some(message) = notifications.recv() => messages.push(message),
            Some(Ok(response)) = works.join_next() => {
                messages.extend(std::iter::from_fn(|| notifications.try_recv().ok()));
                messages.extend(response);
            }
            read = lines.read(&mut stream) => for line in read? {
                has_more &= line.as_deref() != Ok(END_OF_INPUT);
                match step(client, line) {
                    Step::Done(response) => messages.extend(response.map(|own| client.out.hold(own))),
                    Step::Work(work) => drop(works.spawn(work)),
                }
            }
        }
        unfinished.set(lines.held());
        for message in messages {
            let (line, _share) = message.framed("", "\n");
            stream.write_all(line.as_bytes()).await.ok()?;
        }
    }
    stream.shutdown().await.ok()
}

fn step(client: &Client, line: lines::Line) -> Step {
    match line {
        Ok(line) if lines::is_blank(&line) || line == END_OF_INPUT => Step::Done(None),
        Ok(line) => match client::parse(&line) {
            Ok(message) => client.take(message),
            Err(words) => Step::refusal(&Value::Null, PARSE_ERROR, words),
        },
        Err(TooLong) => {
            let words = format!("a message may have at most {} MB", LONGEST_MESSAGE >> 20);
            Step::refusal(&Value::Null, INVALID_REQUEST, words)
        }
    }
}
