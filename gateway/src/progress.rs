//! Sends a client progress notifications about its request.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

use crate::outbox::Outbox;
use crate::protocol::notification;

const FIRST_HEARTBEAT_DELAY: Duration = Duration::from_secs(1);
/// How often a waiting client is sent something, so that it does not time out.
pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
/// How much each heartbeat adds to `progress`. MCP requires that number to grow, and the server's
/// own progress follows ours, so the step is tiny: a day of heartbeats stays under 0.02.
const HEARTBEAT_STEP: f64 = 1.0 / (1 << 20) as f64;

pub(crate) struct Progress {
    /// The request's `progressToken`. A client that gives none is sent no progress.
    token: Option<Value>,
    outbox: Outbox,
    /// The `progress` of the latest heartbeat.
    last_heartbeat: Option<f64>,
}

impl Progress {
    pub fn new(token: Option<Value>, outbox: Outbox) -> Self {
        Self { token, outbox, last_heartbeat: None }
    }

    pub fn is_wanted(&self) -> bool {
        self.token.is_some()
    }

    /// Awaits something that waits for the user, and sends the client heartbeats meanwhile.
    pub async fn with_heartbeats<T>(&mut self, waiting: impl Future<Output = T>) -> T {
        tokio::pin!(waiting);
        loop {
            let (delay, progress) = match self.last_heartbeat {
                None => (FIRST_HEARTBEAT_DELAY, 0.0),
                Some(last) => (HEARTBEAT_INTERVAL, last + HEARTBEAT_STEP),
            };
            if let Ok(output) = timeout(delay, &mut waiting).await {
                return output;
            }
            self.last_heartbeat = Some(progress);
            self.send(json!({"progress": progress, "message": "waiting for the user"}));
        }
    }

    /// Forwards the known fields of a server's progress notification, given its `params`. Progress
    /// that is not above our last heartbeat is dropped.
    pub fn forward(&self, params: &Value) {
        if params["progress"].as_f64() > self.last_heartbeat {
            let mut forwarded = json!({"progress": params["progress"]});
            if params["total"].is_number() {
                forwarded["total"] = params["total"].clone();
            }
            if params["message"].is_string() {
                forwarded["message"] = params["message"].clone();
            }
            self.send(forwarded);
        }
    }

    fn send(&self, mut params: Value) {
        if let Some(token) = &self.token {
            params["progressToken"] = token.clone();
            self.outbox.notify(notification("notifications/progress", params));
        }
    }
}
