//! Serves MCP over standard input and output, with one message on each line.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Stdin, stdout};
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::message::{self, MAX_MESSAGE_BYTES, RequestError};
use super::server::Server;

/// With this many requests under way, no more input is read until one has been answered.
const MAX_IN_FLIGHT: usize = 256;

/// Serves until the input has ended and every request has been answered.
pub async fn serve_stdio(server: Arc<Server>, input: BufReader<Stdin>) -> io::Result<()> {
    let (sender, mut messages) = mpsc::channel(1);
    // Reading a line is not cancel-safe, so it is a task of its own and not a branch below.
    tokio::spawn(read_messages(input, sender));
    let mut output = stdout();
    let mut requests = JoinSet::new();
    let mut tasks_by_id = HashMap::<String, AbortHandle>::new();
    loop {
        let response = tokio::select! {
            Some(joined) = requests.join_next() => joined.ok().flatten(),
            Some(message) = messages.recv(), if requests.len() < MAX_IN_FLIGHT => match message {
                Err(error) => Some(error.to_response(&Value::Null)),
                Ok(message) if message["method"] == "notifications/cancelled" => {
                    let id = message["params"]["requestId"].to_string();
                    if let Some(task) = tasks_by_id.get(&id) {
                        task.abort();
                    }
                    None
                }
                Ok(message) => {
                    let (server, id) = (server.clone(), message["id"].to_string());
                    let task = requests.spawn(async move { server.respond(message).await });
                    tasks_by_id.retain(|_, task| !task.is_finished());
                    tasks_by_id.insert(id, task);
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

/// Sends on each line's message, until the input ends or the server has stopped.
async fn read_messages(
    mut input: BufReader<Stdin>,
    messages: mpsc::Sender<Result<Value, RequestError>>,
) {
    let mut is_in_overlong_line = false;
    loop {
        let mut line = Vec::new();
        let mut limited = (&mut input).take(MAX_MESSAGE_BYTES as u64);
        let Ok(1..) = limited.read_until(b'\n', &mut line).await else { return };
        let is_cut = line.len() == MAX_MESSAGE_BYTES && !line.ends_with(b"\n");
        // An overlong line is refused once, and the rest of it is skipped.
        let is_remainder = std::mem::replace(&mut is_in_overlong_line, is_cut);
        if is_remainder || !is_cut && line.trim_ascii().is_empty() {
            continue;
        }
        let message = if is_cut { Err(RequestError::TooLong) } else { message::parse(&line) };
        if messages.send(message).await.is_err() {
            return;
        }
    }
}
