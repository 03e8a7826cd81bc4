//! Logs the lookup of a name that the policy refuses, unless a connection to that name follows.
//!
//! The connection's event says more, as it has the port. Logging both would count one call twice.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::lock;
use lens::{Actor, Journal, Network};
use netpolicy::{HostName, Refusal};

/// How long a refused lookup waits for a connection, before it is logged itself.
const DIAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Beyond this many waiting names, a refused lookup is logged at once.
const MAX_WAITING: usize = 4096;

pub(super) struct RefusedLookups {
    journal: Arc<Journal>,
    /// The names that were just refused. The value is `None` once the name has been dialled.
    waiting: Mutex<HashMap<HostName, Option<(Refusal, Actor)>>>,
}

impl RefusedLookups {
    pub fn new(journal: Arc<Journal>) -> Arc<Self> {
        Arc::new(Self { journal, waiting: Mutex::default() })
    }

    pub fn log_unless_dialled(self: &Arc<Self>, name: HostName, refusal: Refusal, caller: &Actor) {
        let mut waiting = lock(&self.waiting);
        if waiting.contains_key(&name) {
            return;
        }
        if waiting.len() >= MAX_WAITING {
            return self.log(&name, &refusal, caller);
        }
        waiting.insert(name.clone(), Some((refusal, caller.clone())));
        let lookups = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(DIAL_TIMEOUT).await;
            if let Some(Some((refusal, caller))) = lock(&lookups.waiting).remove(&name) {
                lookups.log(&name, &refusal, &caller);
            }
        });
    }

    pub fn note_dialled(&self, name: &HostName) {
        if let Some(lookup) = lock(&self.waiting).get_mut(name) {
            *lookup = None;
        }
    }

    /// Logs every lookup that is still waiting.
    pub fn flush(&self) {
        for (name, lookup) in lock(&self.waiting).drain() {
            if let Some((refusal, caller)) = lookup {
                self.log(&name, &refusal, &caller);
            }
        }
    }

    fn log(&self, name: &HostName, refusal: &Refusal, caller: &Actor) {
        self.journal.block(lookup_event(Some(name.as_str()), caller), refusal);
    }
}

/// The fields that every event about a DNS question has.
pub(crate) fn lookup_event(name: Option<&str>, caller: &Actor) -> Network {
    let (host, actor) = (name.map(Into::into), caller.clone());
    Network { protocol: "dns".into(), host, actor, ..Network::default() }
}
