//! Holds file events back while a refusal among them may still turn out to be harmless.
//!
//! Many programs first try to create a file. Only when that fails do they make its directory and
//! try again. In the private home and in `/tmp` the second try works, so nothing was really
//! blocked. The first refusal is therefore *provisional*, and is dropped if the directory appears.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use lens::{Action, FileEvent};
use workspace::verdict::Verdict;

use super::findings::Verb;

/// The rough size of an event in the log, without its paths and arguments.
pub const EVENT_BYTES: u64 = 256;

/// An event, the verb for the summary, and the verdict.
type JudgedEvent = (FileEvent, Verb, Verdict);

/// A queue of file events, in the order of their system calls.
#[derive(Default)]
pub struct DelayedEvents {
    events: VecDeque<(Instant, JudgedEvent)>,
    provisional_count: usize,
}

impl DelayedEvents {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Queues an event. If it creates a path, the provisional refusals at and under that path are
    /// dropped.
    pub fn add(&mut self, event: FileEvent, verb: Verb, verdict: Verdict) {
        if self.provisional_count > 0
            && event.action == Action::Allowed
            && matches!(verb, Verb::Create | Verb::Replace)
        {
            let is_cancelled = |(earlier, _, verdict): &JudgedEvent| {
                verdict.is_provisional() && Path::new(&earlier.path).starts_with(&event.path)
            };
            let before = self.events.len();
            self.events.retain(|(_, earlier)| !is_cancelled(earlier));
            self.provisional_count -= before - self.events.len();
        }
        self.provisional_count += usize::from(verdict.is_provisional());
        self.events.push_back((Instant::now(), (event, verb, verdict)));
    }

    /// Takes the oldest event, if it is due. A provisional refusal is due only once it is
    /// `retry_window` old, or once the queue holds more than `max_bytes`.
    pub fn take(&mut self, retry_window: Duration, max_bytes: u64) -> Option<JudgedEvent> {
        let is_full = self.events.len() as u64 * EVENT_BYTES > max_bytes;
        let is_due = |(time, (.., verdict)): &mut (Instant, JudgedEvent)| {
            !verdict.is_provisional() || is_full || time.elapsed() >= retry_window
        };
        let (_, judged) = self.events.pop_front_if(is_due)?;
        self.provisional_count -= usize::from(judged.2.is_provisional());
        Some(judged)
    }
}
