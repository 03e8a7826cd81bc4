//! Caps the memory that all connections hold together.
//!
//! Each connection has a [`MemoryAccount`], and each of its buffers a [`MemoryShare`] of it.
//! Nothing waits for memory, because the connections that hold it may never release it. Instead,
//! when the total passes the cap, the connections that have held the most for the longest without
//! moving are *evicted*: they must close. So a flood costs the calls beside it nothing.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use common::lock;
use tokio::sync::watch;

use super::exceeded::LimitExceeded;

const MAX_TOTAL_BYTES: usize = 1 << 30;
/// Eviction goes on down to this total, so that a flood pays for the sorting only now and then.
const BYTES_AFTER_EVICTION: usize = MAX_TOTAL_BYTES / 16 * 15;
/// Connections that hold this much or more are ranked only by how long they have been idle.
const LARGE_BYTES: usize = 128 << 10;
const EVICTED: LimitExceeded = LimitExceeded::Memory { max_bytes: MAX_TOTAL_BYTES };

/// The accounts of all of a run's connections.
#[derive(Clone, Default)]
pub(crate) struct MemoryBudget(Arc<Mutex<Accounts>>);

#[derive(Default)]
struct Accounts {
    balances: HashMap<u64, Balance>,
    total_bytes: usize,
    /// A logical clock, which ticks at each change. Its readings also serve as account IDs.
    clock: u64,
    /// How often the total has passed the cap.
    eviction_rounds: u64,
}

struct Balance {
    bytes: usize,
    changed_at: u64,
    /// Dropping this sender evicts the connection.
    _alive: watch::Sender<()>,
}

/// The memory that one connection holds. Each HTTP request carries its connection's account in its
/// extensions.
#[derive(Clone)]
pub struct MemoryAccount(Arc<AccountHandle>);

struct AccountHandle {
    budget: MemoryBudget,
    id: u64,
    alive: watch::Receiver<()>,
}

/// Bytes that count against an account until this is dropped.
pub struct MemoryShare {
    account: MemoryAccount,
    bytes: usize,
}

impl MemoryBudget {
    pub fn open_account(&self) -> MemoryAccount {
        let ((sender, alive), mut accounts) = (watch::channel(()), lock(&self.0));
        accounts.clock += 1;
        let id = accounts.clock;
        accounts.balances.insert(id, Balance { bytes: 0, changed_at: id, _alive: sender });
        MemoryAccount(Arc::new(AccountHandle { budget: self.clone(), id, alive }))
    }
}

impl Accounts {
    /// Notes that one share of account `id` has gone from `old_bytes` to `new_bytes`.
    fn change(&mut self, id: u64, old_bytes: usize, new_bytes: usize) {
        let Some(balance) = self.balances.get_mut(&id) else { return };
        self.clock += 1;
        balance.bytes = balance.bytes - old_bytes + new_bytes;
        balance.changed_at = self.clock;
        self.total_bytes = self.total_bytes - old_bytes + new_bytes;
        if self.total_bytes > MAX_TOTAL_BYTES {
            self.evict();
        }
    }

    /// Evicts the largest size class first, and within a class the longest idle first.
    fn evict(&mut self) {
        let rank = |(&id, balance): (&u64, &Balance)| {
            (Reverse(balance.bytes.min(LARGE_BYTES).checked_ilog2()), balance.changed_at, id)
        };
        let mut ranks: Vec<_> = self.balances.iter().map(rank).collect();
        ranks.sort_unstable();
        for (.., id) in ranks {
            if self.total_bytes > BYTES_AFTER_EVICTION {
                self.close(id);
            }
        }
        self.eviction_rounds += 1;
    }

    fn close(&mut self, id: u64) {
        self.total_bytes -= self.balances.remove(&id).map_or(0, |balance| balance.bytes);
    }
}

impl MemoryAccount {
    /// Counts `bytes` against this account, until the share is dropped.
    pub fn hold(&self, bytes: usize) -> MemoryShare {
        let mut share = MemoryShare { account: self.clone(), bytes: 0 };
        share.set(bytes);
        share
    }

    /// Waits until the connection is evicted. It must then release all that it holds.
    pub async fn evicted(&self) -> LimitExceeded {
        let _ = self.0.alive.clone().changed().await;
        EVICTED
    }

    /// The refusal to log, if the connection has been evicted.
    pub(crate) fn eviction(&self) -> Option<LimitExceeded> {
        self.0.alive.has_changed().is_err().then_some(EVICTED)
    }

    /// How often any connections of the run have been evicted.
    pub(crate) fn eviction_rounds(&self) -> u64 {
        lock(&self.0.budget.0).eviction_rounds
    }

    /// Runs `work`, and abandons it if the connection is evicted. `bytes` is the most memory that
    /// the work takes. It is counted only if the work has to wait.
    pub(crate) async fn unless_evicted<T>(
        &self,
        bytes: usize,
        work: impl Future<Output = T>,
    ) -> Result<T, LimitExceeded> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            refusal = async { let _share = self.hold(bytes); self.evicted().await } => Err(refusal),
        }
    }
}

/// An account with a budget of its own, for a request that came over no connection.
impl Default for MemoryAccount {
    fn default() -> Self {
        MemoryBudget::default().open_account()
    }
}

impl Drop for AccountHandle {
    fn drop(&mut self) {
        lock(&self.budget.0).close(self.id);
    }
}

impl MemoryShare {
    /// Changes how many bytes this share counts.
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let AccountHandle { budget, id, .. } = &*self.account.0;
            lock(&budget.0).change(*id, std::mem::replace(&mut self.bytes, bytes), bytes);
        }
    }

    /// Notes that the connection is not idle, although it holds as much as before.
    pub(crate) fn touch(&self) {
        lock(&self.account.0.budget.0).change(self.account.0.id, 0, 0);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn account(&self) -> &MemoryAccount {
        &self.account
    }
}

impl Drop for MemoryShare {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_large_holders_that_have_been_idle_longest_are_evicted_and_no_more() {
        let budget = MemoryBudget::default();
        let hold = |bytes| budget.open_account().hold(bytes);
        let (small, mut busy) = (hold(1000), hold(LARGE_BYTES));
        let mut hoards: Vec<_> = (0..31).map(|_| hold(MAX_TOTAL_BYTES / 32)).collect();
        busy.set(2 * LARGE_BYTES);
        assert_eq!(busy.account.eviction_rounds(), 0);
        hoards.push(hold(MAX_TOTAL_BYTES / 32));
        let is_evicted = |share: &MemoryShare| share.account.eviction().is_some();
        assert!(hoards[..3].iter().all(is_evicted));
        assert!(!hoards[3..].iter().chain([&small, &busy]).any(is_evicted));
        drop((small, busy, hoards));
        let accounts = lock(&budget.0);
        assert_eq!((accounts.total_bytes, accounts.balances.len()), (0, 0));
    }
}
