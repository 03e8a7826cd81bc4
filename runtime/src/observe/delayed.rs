//! Holds file events back while one of them may still turn out to be no refusal.
//!
//! Many programs first try to create a file, and only when that fails make its directory and try
//! again. In the private home and in `/tmp` the second try works, so nothing was blocked.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use lens::{Action, FileEvent};
use workspace::verdict::Verdict;

/// Roughly, in bytes.
const EVENT_SIZE: u64 = 256;

/// An event, the verb for the summary, and the verdict.
type Judged = (FileEvent, &'static str, Verdict);

/// In the order of the calls.
#[derive(Default)]
pub struct Delayed {
    events: VecDeque<(Instant, Judged)>,
    provisional: usize,
}

impl Delayed {
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// A path that is made takes back the provisional refusals at it and under it.
    pub fn add(&mut self, event: FileEvent, verb: &'static str, verdict: Verdict) {
        if self.provisional > 0
            && event.action == Action::Allowed
            && ["create", "replace"].contains(&verb)
        {
            let is_mended = |(earlier, _, verdict): &Judged| {
                verdict.is_provisional && Path::new(&earlier.path).starts_with(&event.path)
            };
            let before = self.events.len();
            self.events.retain(|(_, earlier)| !is_mended(earlier));
            self.provisional -= before - self.events.len();
        }
        self.provisional += usize::from(verdict.is_provisional);
        self.events.push_back((Instant::now(), (event, verb, verdict)));
    }

    /// The oldest event, unless it is provisional, younger than `patience`, and has fewer than
    /// `room` bytes waiting behind it.
    pub fn take(&mut self, patience: Duration, room: u64) -> Option<Judged> {
        let is_full = self.events.len() as u64 * EVENT_SIZE > room;
        let is_due = |(time, (.., verdict)): &mut (Instant, Judged)| {
            !verdict.is_provisional || is_full || time.elapsed() >= patience
        };
        let (_, judged) = self.events.pop_front_if(is_due)?;
        self.provisional -= usize::from(judged.2.is_provisional);
        Some(judged)
    }
}
