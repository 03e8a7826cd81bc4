//! A form that is being served. The server itself is in the `web` crate.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use secrets::Name;
use secrets::store::Fingerprint;
use serde_json::{Value, json};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;

use super::form::Form;
use super::review::Submission;

/// How long the last answers may take to reach the browser.
const FAREWELL: Duration = Duration::from_secs(2);

/// Starts to serve a form until the given time. It is called within a Tokio runtime.
pub type ServeForm = fn(Arc<Form>, Timestamp) -> Result<FormPage>;

/// The handle on a form that is being served.
pub struct FormPage {
    /// The link to show to the user.
    pub link: String,
    /// The link to pass to a browser as an argument, where other users can read it. It works for a
    /// minute, and only for a program of this user's.
    pub launch_link: String,
    /// Gets the user's answer.
    pub verdict: oneshot::Receiver<Verdict>,
    /// Takes the JSON that tells open pages how it ended. The server then stops.
    pub ending: watch::Sender<Option<Value>>,
    /// The server's task.
    pub task: JoinHandle<std::io::Result<()>>,
}

pub enum Verdict {
    Approved(Box<Submission>),
    Declined(String),
}

pub enum Ending {
    Saved(Saved),
    Declined,
    /// With the reason.
    Closed(String),
    Failed(String),
}

/// What an submission has done.
pub struct Saved {
    pub keys: Vec<(Name, Fingerprint)>,
    /// Sentences for the person.
    pub notes: Vec<String>,
    /// For the agent: where and for how long it can use the keys.
    pub scope: Option<Value>,
}

impl FormPage {
    /// Tells the open pages, and stops listening.
    pub async fn end(self, ending: &Ending) {
        self.ending.send_replace(Some(match ending {
            Ending::Saved(Saved { keys, notes, scope }) => {
                let key = |(name, print): &(Name, Fingerprint)| json!({ "name": name.as_str(), "fingerprint": print.0 });
                let is_for_this_run = scope.as_ref().is_some_and(|scope| scope["kept"] == false);
                json!({ "status": "saved", "for_this_run": is_for_this_run, "keys": Vec::from_iter(keys.iter().map(key)), "notes": notes })
            }
            Ending::Declined => json!({ "status": "declined" }),
            Ending::Closed(reason) => json!({ "status": "closed", "notes": [reason] }),
            Ending::Failed(reason) => json!({ "status": "failed", "notes": [reason] }),
        }));
        let _ = tokio::time::timeout(FAREWELL, self.task).await;
    }
}
