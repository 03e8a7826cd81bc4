//! MCP over standard input and output.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use common::mcp::INVALID_REQUEST;
use serde_json::Value;
use tokio::io::{stdout, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdin};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::{parse, refusal, Server, LONGEST_MESSAGE};

/// Past so many, no more is read until one has been answered.
const MOST_UNDER_WAY: usize = 256;

pub async fn serve(server: Arc<Server>, input: BufReader<Stdin>) -> io::Result<()> {
    let ((sender, mut messages), mut output) = (mpsc::channel(1), stdout());
    tokio::spawn(read(input, sender));
    let (mut calls, mut by_id) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    loop {
        let response = tokio::select! {
            Some(done) = calls.join_next() => done.ok().flatten(),
            Some(message) = messages.recv(), if calls.len() < MOST_UNDER_WAY => match message {
                Err(refusal) => Some(refusal),
                Ok(message) if message["method"] == "notifications/cancelled" => {
                    by_id.get(&message["params"]["requestId"].to_string()).inspect(|own| own.abort());
                    None
                }
                Ok(message) => {
                    let (server, id) = (server.clone(), message["id"].to_string());
                    by_id.retain(|_, call| !call.is_finished());
                    by_id.insert(id, calls.spawn(async move { server.respond(message).await }));
                    None
                }
            },
            else => return Ok(()),
        };
        if let Some(response) = response {
            output.write_all(format!("{response}\n").as_bytes()).await?;
            output.flush().await?;
        }
    }
}

async fn read(
    mut input: BufReader<Stdin>,
    messages: mpsc::Sender<Result<Value, Value>>,
) -> Option<()> {
    let mut is_skipping = false;
    loop {
        let mut line = Vec::new();
        let count = (&mut input).take(LONGEST_MESSAGE as u64).read_until(b'\n', &mut line).await;
        let is_cut =
            count.ok().filter(|&own| own > 0)? == LONGEST_MESSAGE && !line.ends_with(b"\n");
        let message = match (std::mem::replace(&mut is_skipping, is_cut), is_cut) {
            (false, true) => Err(refusal(INVALID_REQUEST, "a message has at most 16 MB")),
            (false, false) if !line.trim_ascii().is_empty() => parse(&line),
            _ => continue,
        };
        messages.send(message).await.ok()?;
    }
}
