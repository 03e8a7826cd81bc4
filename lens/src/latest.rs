//! The latest Blocked events of a run, for an agent that asks what has stopped it.

use std::collections::VecDeque;

use crate::{Action, Body};

const MOST_KEPT: usize = 200;

/// Calls are kept apart from files and programs, so that a flood of one leaves the other.
#[derive(Default)]
pub(crate) struct Latest([VecDeque<Body>; 2]);

impl Latest {
    pub fn note(&mut self, body: &Body) {
        if body.action() == Some(Action::Blocked) {
            let own = &mut self.0[usize::from(matches!(body, Body::File(_) | Body::Process(_)))];
            own.truncate(MOST_KEPT - 1);
            own.push_front(body.clone());
        }
    }

    /// Calls first, and of each sort the newest first.
    pub fn all(&self) -> Vec<Body> {
        self.0.iter().flatten().cloned().collect()
    }
}
