//! The interface to a form that is being served. The server itself is in the `web` crate.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use common::Interval;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::form::Form;
use super::review::Submission;
use super::save::{SaveError, Saved};
use crate::decision::Denial;

/// How long the server gets to send its last responses to the browser.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

/// A function that starts to serve a form until the given time. It is called within a Tokio runtime.
pub type ServeKeyForm = fn(Arc<Form>, Timestamp) -> Result<FormPage, ServeError>;

/// Why a form cannot be served.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ServeError {
    #[error("cannot listen on 127.0.0.1: {0}")]
    Listen(io::Error),
    #[error(transparent)]
    Token(io::Error),
}

/// The handle on a form that is being served.
pub struct FormPage {
    /// The link to show to the user.
    pub link: String,
    /// The link to pass to a browser as an argument, where other users can read it. It works for a
    /// minute, and only for a program of this user's.
    pub launch_link: String,
    /// Receives the user's answer.
    pub verdict: oneshot::Receiver<FormAnswer>,
    /// Sends the JSON that tells open pages how the form has ended. The server then stops.
    pub ending: watch::Sender<Option<Value>>,
    /// The server's task.
    pub task: JoinHandle<io::Result<()>>,
}

/// The user's answer on a form.
pub enum FormAnswer {
    /// The user has submitted values, and they have passed every check.
    Approved(Box<Submission>),
    /// The user has declined, with this reason for the agent. It may be empty.
    Declined(String),
}

/// How a form has ended, as the page tells the user.
pub enum Ending {
    /// The keys were saved.
    Saved(Saved),
    /// The user declined.
    Declined,
    /// The agent's question ended for this reason, such as a timeout, before an answer could count.
    Closed(Denial),
    /// Nothing was submitted in this time on a form with no agent behind it.
    TimedOut(Interval),
    /// The user approved, but saving failed with this error.
    Failed(SaveError),
}

impl FormPage {
    /// Tells the open pages how the form has ended, and waits briefly for the server to stop.
    pub async fn end(self, ending: &Ending) {
        self.ending.send_replace(Some(ending.to_json()));
        let _ = tokio::time::timeout(SHUTDOWN_TIMEOUT, self.task).await;
    }
}

impl Ending {
    /// The `Ending` of `web/page/collect-api.js`.
    fn to_json(&self) -> Value {
        match self {
            Self::Saved(Saved { keys, notes, scope }) => {
                let keys = Vec::from_iter(keys.iter().map(
                    |(name, fingerprint)| json!({ "name": name.as_str(), "fingerprint": fingerprint.0 }),
                ));
                let is_for_this_run = scope.as_ref().is_some_and(|scope| scope["kept"] == false);
                json!({ "status": "saved", "for_this_run": is_for_this_run, "keys": keys, "notes": notes })
            }
            Self::Declined => json!({ "status": "declined" }),
            Self::Closed(reason) => json!({ "status": "closed", "notes": [reason.to_string()] }),
            Self::TimedOut(timeout) => {
                json!({ "status": "closed", "notes": [format!("no value came in {timeout}")] })
            }
            Self::Failed(reason) => json!({ "status": "failed", "notes": [reason.to_string()] }),
        }
    }
}
