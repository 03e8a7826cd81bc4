//! Caps how many connections and requests a run has open at one time.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::exceeded::LimitExceeded;
use super::memory::{MemoryAccount, MemoryBudget};
use super::timeouts::DRAIN_TIMEOUT;

const MAX_CONNECTIONS: u32 = 16_384;
const MAX_REQUESTS: usize = 16_384;

/// Hands out the slots. When none is free, the caller is refused and does not wait.
pub(crate) struct Slots {
    connections: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    budget: MemoryBudget,
}

/// Held for as long as a connection is open.
pub(crate) struct ConnectionSlot {
    /// The memory that the connection holds.
    pub account: MemoryAccount,
    _permit: OwnedSemaphorePermit,
}

/// Held until a request's response has been sent.
pub(crate) type RequestSlot = OwnedSemaphorePermit;

impl Slots {
    pub fn new() -> Self {
        Self {
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)),
            requests: Arc::new(Semaphore::new(MAX_REQUESTS)),
            budget: MemoryBudget::default(),
        }
    }

    pub fn connection(&self) -> Result<ConnectionSlot, LimitExceeded> {
        let permit = self.connections.clone().try_acquire_owned();
        let permit = permit.map_err(|_| LimitExceeded::Connections { max: MAX_CONNECTIONS })?;
        Ok(ConnectionSlot { account: self.budget.open_account(), _permit: permit })
    }

    pub fn request(&self) -> Result<RequestSlot, LimitExceeded> {
        let permit = self.requests.clone().try_acquire_owned();
        permit.map_err(|_| LimitExceeded::Requests { max: MAX_REQUESTS })
    }

    /// Waits until every connection has closed, for at most [`DRAIN_TIMEOUT`].
    pub async fn drain(&self) {
        // No timer starts when no connection is open, so that a run ends at once.
        if self.connections.available_permits() < MAX_CONNECTIONS as usize {
            let _ = timeout(DRAIN_TIMEOUT, self.connections.acquire_many(MAX_CONNECTIONS)).await;
        }
    }
}
