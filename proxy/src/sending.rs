//! Sends a request to its host, and goes on with that if its client leaves too soon.

use std::pin::Pin;
use std::sync::Arc;

use http::{Method, Response};
use hyper::body::{Body, Incoming};
use tokio::sync::Semaphore;

use crate::delivery::{Delivery, Stage, Unwritten};
use crate::failure::Failure;
use crate::permit::Permit;
use crate::pool::Outgoing;
use crate::{Account, Proxy};

/// How many requests may go on without their clients at one time.
static DETACHED: Semaphore = Semaphore::const_new(64);

type Answer = Result<Response<Incoming>, Failure>;

/// A request that has yet to be answered. Its client may have written all of it and left, while
/// the host has got only a part. Dropping this then leaves the rest to a task of its own.
struct Sending {
    answer: Option<Pin<Box<dyn Future<Output = Answer> + Send>>>,
    delivery: Arc<Delivery>,
    proxy: Arc<Proxy>,
    permit: Arc<Permit>,
    account: Account,
}

pub(crate) async fn send(
    proxy: &Arc<Proxy>,
    permit: &Arc<Permit>,
    mut outgoing: Outgoing,
) -> Answer {
    // Such a request is only made for its answer.
    if matches!(outgoing.head.method, Method::GET | Method::HEAD) && outgoing.body.is_end_stream() {
        return proxy.pool.send(proxy, permit, outgoing).await;
    }
    let delivery = Arc::new(proxy.deliveries.begin(permit.grant().target(), Stage::Dialling));
    outgoing.unwritten = Some(Unwritten(delivery.clone()));
    let account = outgoing.head.extensions.get().cloned().unwrap_or_default();
    let mut sending =
        Sending { answer: None, delivery, proxy: proxy.clone(), permit: permit.clone(), account };
    let (proxy, permit) = (proxy.clone(), permit.clone());
    let answer = async move { proxy.pool.send(&proxy, &permit, outgoing).await };
    let answer = sending.answer.insert(Box::pin(answer)).await;
    sending.answer = None;
    // The host has turned the request down, or its client hears of the failure.
    if !answer.as_ref().is_ok_and(|response| response.status().is_success()) {
        sending.delivery.cancel();
    }
    answer
}

impl Drop for Sending {
    fn drop(&mut self) {
        let is_wanted = |_: &_| self.delivery.is_pending() || self.delivery.is_awaited();
        let Some(mut answer) = self.answer.take().filter(is_wanted) else { return };
        let (delivery, permit, account) =
            (self.delivery.clone(), self.permit.clone(), self.account.clone());
        let journal = self.proxy.journal.clone();
        let finish = async move {
            let place = DETACHED.try_acquire();
            let is_lost = tokio::select! {
                biased;
                answer = &mut answer => answer.is_err(),
                _ = account.during(0, delivery.stalled()), if place.is_ok() => delivery.is_pending(),
                () = async {}, if place.is_err() => true,
            };
            if is_lost {
                journal.count_undelivered(permit.grant().target());
            }
        };
        let _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(finish));
    }
}
