//! Sends a request to its host, and goes on with that if its client leaves too soon.

use std::pin::Pin;
use std::sync::Arc;

use http::{Method, Response};
use hyper::body::{Body, Incoming};
use tokio::time::timeout;

use crate::delivery::{Delivery, STALL_TIMEOUT, Unwritten};
use crate::failure::Failure;
use crate::journal::Permit;
use crate::pool::Outgoing;
use crate::{Account, Proxy};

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
    let delivery = Arc::new(proxy.deliveries.begin(permit.grant().target()));
    outgoing.unwritten = Some(Unwritten(delivery.clone()));
    let account = outgoing.head.extensions.get().cloned().unwrap_or_default();
    let mut sending =
        Sending { answer: None, delivery, proxy: proxy.clone(), permit: permit.clone(), account };
    let (proxy, permit) = (proxy.clone(), permit.clone());
    let answer = async move { proxy.pool.send(&proxy, &permit, outgoing).await };
    let answer = sending.answer.insert(Box::pin(answer)).await;
    sending.answer = None;
    answer
}

impl Drop for Sending {
    fn drop(&mut self) {
        let is_wanted = |_: &_| !self.delivery.is_written() || self.delivery.is_awaited();
        let Some(mut answer) = self.answer.take().filter(is_wanted) else { return };
        let (delivery, permit, account) =
            (self.delivery.clone(), self.permit.clone(), self.account.clone());
        let (journal, place) =
            (self.proxy.journal.clone(), self.proxy.requests.clone().try_acquire_owned());
        let finish = async move {
            if place.is_ok() {
                let _ = account.during(0, timeout(STALL_TIMEOUT, &mut answer)).await;
            }
            if !delivery.is_written() {
                journal.count_undelivered(permit.grant().target());
            }
        };
        let _ = tokio::runtime::Handle::try_current().map(|runtime| runtime.spawn(finish));
    }
}
