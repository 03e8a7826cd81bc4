//! Caps the memory that all connections hold together.
//!
//! Nothing waits for room, as those who hold it may never let go. Past the cap, the connections that
//! have sat on the most for the longest are cut, so a flood costs the calls beside it nothing.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use common::lock;
use netpolicy::Refusal;
use tokio::sync::watch;

const MOST_BUFFERED: usize = 1 << 30;
/// Among connections that hold this much or more, only the time counts.
const LARGE: usize = 128 << 10;

#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Mutex<Books>>);

#[derive(Default)]
struct Books {
    entries: HashMap<u64, Entry>,
    total: usize,
    /// Counts changes, and so orders them.
    clock: u64,
    /// How often connections have been cut.
    rounds: u64,
}

struct Entry {
    held: usize,
    changed: u64,
    /// Dropping it cuts the connection.
    _line: watch::Sender<()>,
}

/// What one connection holds. Each request has its connection's among its extensions.
#[derive(Clone)]
pub struct Account(Arc<Holder>);

struct Holder {
    budget: Budget,
    id: u64,
    line: watch::Receiver<()>,
}

/// Bytes that count against an account until this is dropped.
pub struct Share {
    account: Account,
    bytes: usize,
}

impl Budget {
    pub fn open(&self) -> Account {
        let ((sender, line), mut books) = (watch::channel(()), lock(&self.0));
        books.clock += 1;
        let id = books.clock;
        books.entries.insert(id, Entry { held: 0, changed: id, _line: sender });
        Account(Arc::new(Holder { budget: self.clone(), id, line }))
    }

    pub fn rounds(&self) -> u64 {
        lock(&self.0).rounds
    }
}

impl Books {
    fn change(&mut self, id: u64, from: usize, to: usize) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        self.clock += 1;
        (entry.held, entry.changed) = (entry.held - from + to, self.clock);
        self.total = self.total - from + to;
        if self.total > MOST_BUFFERED {
            self.make_room();
        }
    }

    /// Makes more than is needed, so that a flood pays for the sorting only now and then.
    fn make_room(&mut self) {
        let rank = |(&id, entry): (&u64, &Entry)| {
            (Reverse(entry.held.min(LARGE).checked_ilog2()), entry.changed, id)
        };
        let mut ranks: Vec<_> = self.entries.iter().map(rank).collect();
        ranks.sort_unstable();
        for (.., id) in ranks {
            if self.total > MOST_BUFFERED / 16 * 15 {
                self.close(id);
            }
        }
        self.rounds += 1;
    }

    fn close(&mut self, id: u64) {
        self.total -= self.entries.remove(&id).map_or(0, |entry| entry.held);
    }
}

impl Account {
    pub fn hold(&self, bytes: usize) -> Share {
        let mut share = Share { account: self.clone(), bytes: 0 };
        share.set(bytes);
        share
    }

    /// Waits until the connection must let go of all that it holds.
    pub async fn cut(&self) -> Refusal {
        let _ = self.0.line.clone().changed().await;
        refusal()
    }

    pub(crate) fn was_cut(&self) -> Option<Refusal> {
        self.0.line.has_changed().is_err().then(refusal)
    }

    /// Does `work`, which holds at most `bytes` for as long as it has to wait.
    pub(crate) async fn during<T>(
        &self,
        bytes: usize,
        work: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            refusal = async { let _share = self.hold(bytes); self.cut().await } => Err(refusal),
        }
    }
}

/// For a request that has come over no connection.
impl Default for Account {
    fn default() -> Self {
        Budget::default().open()
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        lock(&self.budget.0).close(self.id);
    }
}

impl Share {
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let Holder { budget, id, .. } = &*self.account.0;
            lock(&budget.0).change(*id, std::mem::replace(&mut self.bytes, bytes), bytes);
        }
    }

    /// Says that the connection is moving, though it holds the same.
    pub(crate) fn touch(&self) {
        lock(&self.account.0.budget.0).change(self.account.0.id, 0, 0);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn account(&self) -> &Account {
        &self.account
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

fn refusal() -> Refusal {
    Refusal::new(format!(
        "closed, as the run's connections hold {} GB of memory, and this one was not moving",
        MOST_BUFFERED >> 30
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_large_holders_that_have_rested_longest_are_cut_and_no_more() {
        let budget = Budget::default();
        let (small, mut busy) = (budget.open().hold(1000), budget.open().hold(LARGE));
        let mut hoards: Vec<_> = (0..31).map(|_| budget.open().hold(MOST_BUFFERED / 32)).collect();
        busy.set(2 * LARGE);
        assert_eq!(budget.rounds(), 0);
        hoards.push(budget.open().hold(MOST_BUFFERED / 32));
        let is_cut = |share: &Share| share.account.was_cut().is_some();
        assert!(hoards[..3].iter().all(is_cut));
        assert!(!hoards[3..].iter().chain([&small, &busy]).any(is_cut));
        drop((small, busy, hoards));
        let books = lock(&budget.0);
        assert_eq!((books.total, books.entries.len()), (0, 0));
    }
}
