//! Tracks the requests that an endpoint is serving, to limit their number and to cancel them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use common::lock;
use serde_json::Value;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::json::memory_bytes;
use crate::refusal::RequestError;

/// How many small requests an endpoint serves at a time.
const MAX_SLOTS: usize = 64;
/// A request takes one slot, and one more for each so many bytes of its memory. The largest request
/// that a client may send still fits into [`MAX_SLOTS`].
const BYTES_PER_SLOT: usize = 512 << 10;

pub(crate) struct InFlight {
    slots: Arc<Semaphore>,
    /// Cancelling takes the sender and leaves the key, so an id is in use until its request ends.
    cancellers: Mutex<HashMap<RequestKey, Option<oneshot::Sender<()>>>>,
}

/// Names a request among those of all clients.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct RequestKey {
    pub session: String,
    /// The request's id, as JSON.
    pub id: String,
}

/// A request's slots and its key. Dropping this frees both.
pub(crate) struct Registration {
    in_flight: Arc<InFlight>,
    key: Option<RequestKey>,
    _slots: OwnedSemaphorePermit,
}

impl InFlight {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { slots: Arc::new(Semaphore::new(MAX_SLOTS)), cancellers: Mutex::default() })
    }

    /// Registers a request. The receiver gets a value if the request is cancelled, which only a
    /// request with a `key` can be.
    pub fn register(
        self: &Arc<Self>,
        key: Option<RequestKey>,
        params: &Value,
    ) -> Result<(Registration, oneshot::Receiver<()>), RequestError> {
        let count = 1 + (memory_bytes(params) / BYTES_PER_SLOT) as u32;
        let slots = self.slots.clone().try_acquire_many_owned(count);
        let slots = slots.map_err(|_| RequestError::TooManyRequests)?;
        let (canceller, cancelled) = oneshot::channel();
        if let Some(key) = &key {
            match lock(&self.cancellers).entry(key.clone()) {
                Entry::Vacant(entry) => _ = entry.insert(Some(canceller)),
                Entry::Occupied(_) => return Err(RequestError::IdInUse),
            }
        }
        Ok((Registration { in_flight: self.clone(), key, _slots: slots }, cancelled))
    }

    /// Cancels a request, if it is still being served.
    pub fn cancel(&self, key: &RequestKey) {
        let canceller = lock(&self.cancellers).get_mut(key).and_then(Option::take);
        if let Some(canceller) = canceller {
            let _ = canceller.send(());
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(key) = &self.key {
            lock(&self.in_flight.cancellers).remove(key);
        }
    }
}
