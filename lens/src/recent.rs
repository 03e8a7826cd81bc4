//! Keeps a run's latest Blocked events in memory, for an agent that asks what has stopped it.

use std::collections::VecDeque;

use crate::event::{Action, Body};

/// How many events each of the two lists holds.
const MAX_EVENTS: usize = 200;

/// There are two lists, so that a flood of blocked files cannot push out a blocked call, or the
/// reverse.
#[derive(Default)]
pub(crate) struct RecentlyBlocked {
    calls: VecDeque<Body>,
    files_and_programs: VecDeque<Body>,
}

impl RecentlyBlocked {
    /// Keeps a copy of the event if it is Blocked.
    pub fn note(&mut self, body: &Body) {
        if body.action() != Some(Action::Blocked) {
            return;
        }
        let list = match body {
            Body::File(_) | Body::Process(_) => &mut self.files_and_programs,
            _ => &mut self.calls,
        };
        list.truncate(MAX_EVENTS - 1);
        list.push_front(body.clone());
    }

    /// Returns the calls and then the rest, each with the newest first.
    pub fn all(&self) -> Vec<Body> {
        self.calls.iter().chain(&self.files_and_programs).cloned().collect()
    }
}
