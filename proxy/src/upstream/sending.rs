//! Sends a request to its origin, and finishes sending it even if the client leaves first.
//!
//! A client may write a whole request and exit while the origin has got only a part of it.

use std::pin::Pin;
use std::sync::Arc;

use http::{Method, Response};
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;

use super::pool::{OutgoingRequest, Pool};
use crate::decision::Permit;
use crate::delivery::{Deliveries, Delivery, DeliveryStage, UnsentBodyGuard};
use crate::error::Failure;
use crate::limits::MemoryAccount;

/// Caps how many requests go on without their clients at one time.
static DETACHED_REQUESTS: Semaphore = Semaphore::const_new(64);

type Sent = Result<Response<Incoming>, Failure>;

/// A request that has no response yet. If the client leaves, this is dropped, and then moves the
/// rest of the work to a task of its own.
struct InFlight {
    sending: Option<Pin<Box<dyn Future<Output = Sent> + Send>>>,
    delivery: Arc<Delivery>,
    permit: Arc<Permit>,
    account: MemoryAccount,
}

/// Sends `request` on a connection of the pool, and waits for the response's head.
pub(crate) async fn send(
    pool: &Arc<Pool>,
    deliveries: &Arc<Deliveries>,
    permit: &Arc<Permit>,
    request: OutgoingRequest,
) -> Sent {
    // Such a request is made only for its response, so it may end with its client.
    if matches!(request.head.method, Method::GET | Method::HEAD) && request.body.is_end_stream() {
        return pool.send(permit, request, None).await;
    }
    let delivery = Arc::new(deliveries.begin(permit.target(), DeliveryStage::Dialling));
    let unwritten = UnsentBodyGuard(delivery.clone());
    let account = request.head.extensions.get().cloned().unwrap_or_default();
    let mut in_flight = InFlight { sending: None, delivery, permit: permit.clone(), account };
    let (pool, permit) = (pool.clone(), permit.clone());
    let sending = async move { pool.send(&permit, request, Some(unwritten)).await };
    let sent = in_flight.sending.insert(Box::pin(sending)).await;
    in_flight.sending = None;
    // The origin has turned the request down, or the client is told of the failure. Either way, the
    // rest of the body need not be delivered.
    if !sent.as_ref().is_ok_and(|response| response.status().is_success()) {
        in_flight.delivery.cancel();
    }
    sent
}

impl Drop for InFlight {
    fn drop(&mut self) {
        let Some(mut sending) = self.sending.take() else { return };
        if !(self.delivery.is_pending() || self.delivery.is_awaited()) {
            return;
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (delivery, permit, account) =
            (self.delivery.clone(), self.permit.clone(), self.account.clone());
        runtime.spawn(async move {
            let slot = DETACHED_REQUESTS.try_acquire();
            let is_lost = tokio::select! {
                biased;
                sent = &mut sending => sent.is_err(),
                _ = account.unless_evicted(0, delivery.stalled()), if slot.is_ok() => {
                    delivery.is_pending()
                }
                () = async {}, if slot.is_err() => true,
            };
            if is_lost {
                permit.count_undelivered();
            }
        });
    }
}
