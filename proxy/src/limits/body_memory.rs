//! Caps the memory of all the bodies that are held whole at one time.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_TOTAL_BYTES: usize = 256 << 20;

/// The pool of that memory, as a semaphore with one permit for each byte.
pub(crate) struct BodyMemory(Arc<Semaphore>);

/// Bytes that are taken from the pool until this is dropped.
pub(crate) type Reservation = OwnedSemaphorePermit;

impl BodyMemory {
    pub fn new() -> Self {
        Self(Arc::new(Semaphore::new(MAX_TOTAL_BYTES)))
    }

    /// Waits until `bytes` are free.
    pub async fn reserve(&self, bytes: u32) -> Option<Reservation> {
        self.0.clone().acquire_many_owned(bytes).await.ok()
    }

    /// `None` if `bytes` are not free now.
    pub fn try_reserve(&self, bytes: u32) -> Option<Reservation> {
        self.0.clone().try_acquire_many_owned(bytes).ok()
    }
}
