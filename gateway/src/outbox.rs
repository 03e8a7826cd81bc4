//! Messages on their way to a client.
//!
//! Until the client has read a message, the message counts towards the run's cap on memory. So a
//! client that never reads cannot fill the supervisor's memory.

use proxy::{MemoryAccount, MemoryShare};
use serde_json::Value;
use tokio::sync::mpsc;

use crate::json::memory_bytes;

const MAX_QUEUED_NOTIFICATIONS: usize = 256;

#[derive(Clone)]
pub(crate) struct Outbox {
    /// The memory account of the client's connection to the proxy.
    pub account: MemoryAccount,
    notifications: mpsc::Sender<Outgoing>,
}

/// A message for a client, whose memory is counted for as long as it lives.
pub(crate) struct Outgoing {
    pub message: Value,
    memory: MemoryShare,
}

impl Outbox {
    /// Returns the outbox, and the queue from which the transport takes its notifications.
    pub fn new(account: MemoryAccount) -> (Self, mpsc::Receiver<Outgoing>) {
        let (notifications, receiver) = mpsc::channel(MAX_QUEUED_NOTIFICATIONS);
        (Self { account, notifications }, receiver)
    }

    /// Charges a message's memory to the client's account.
    pub fn charge(&self, message: Value) -> Outgoing {
        Outgoing { memory: self.account.hold(memory_bytes(&message)), message }
    }

    /// Queues a notification, or drops it if the client has let the queue fill up.
    pub fn notify(&self, notification: Value) {
        let _ = self.notifications.try_send(self.charge(notification));
    }
}

impl Outgoing {
    /// Serializes the message between `prefix` and `suffix`. Keep the returned share until the text
    /// has been written, since the share now counts the text's memory.
    pub fn into_frame(self, prefix: &str, suffix: &str) -> (String, MemoryShare) {
        let Self { message, mut memory } = self;
        let frame = format!("{prefix}{message}{suffix}");
        memory.set(frame.len());
        (frame, memory)
    }
}
