//! The signal that the sandbox has ended, and a cheap way to wait for such rare events.

use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::watch;

/// Set once no process is left in the sandbox. All clones share the signal.
#[derive(Clone, Default)]
pub(crate) struct Shutdown(watch::Sender<bool>);

impl Shutdown {
    pub fn begin(&self) {
        self.0.send_replace(true);
    }

    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    /// Waits until the sandbox has ended.
    pub async fn begun(&self) {
        let _ = self.0.subscribe().wait_for(|&has_begun| has_begun).await;
    }
}

/// Wraps a rare event that is awaited in a `select!` beside traffic. The event gets a waker of its
/// own, so it is not polled again each time that traffic wakes the task.
pub(crate) async fn with_own_waker<T>(event: impl Future<Output = T>) -> T {
    let mut with_own_waker = FuturesUnordered::from_iter([event]);
    with_own_waker.select_next_some().await
}
