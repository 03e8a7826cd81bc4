//! Messages on their way to a client. Until it takes them, they count towards the run's cap on memory.

use proxy::{Account, Share};
use serde_json::Value;
use tokio::sync::mpsc;

/// How many notifications may wait for a client.
const BACKLOG: usize = 256;

#[derive(Clone)]
pub(crate) struct Outbox {
    /// That of the client's connection.
    pub account: Account,
    notifications: mpsc::Sender<Message>,
}

pub(crate) struct Message {
    pub value: Value,
    pub share: Share,
}

impl Outbox {
    /// With the other end, for its notifications.
    pub fn new(account: Account) -> (Self, mpsc::Receiver<Message>) {
        let (notifications, receiver) = mpsc::channel(BACKLOG);
        (Self { account, notifications }, receiver)
    }

    pub fn hold(&self, value: Value) -> Message {
        Message { share: self.account.hold(weight(&value)), value }
    }

    /// A client that does not keep up misses some.
    pub fn notify(&self, value: Value) {
        let _ = self.notifications.try_send(self.hold(value));
    }
}

impl Message {
    /// Its JSON between two texts, and the share to keep until that has been passed on.
    pub fn framed(self, before: &str, after: &str) -> (String, Share) {
        let Self { value, mut share } = self;
        let text = format!("{before}{value}{after}");
        share.set(text.len());
        (text, share)
    }
}

/// About the bytes of memory that it takes.
pub(crate) fn weight(value: &Value) -> usize {
    256 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(weight).sum(),
        Value::Object(fields) => fields.iter().map(|(key, own)| key.len() + weight(own)).sum(),
        _ => 0,
    }
}
