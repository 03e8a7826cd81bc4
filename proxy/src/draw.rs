//! Asks the vault for values without holding up other calls, as it may wait for a disk or a command.

use std::io;

use bytes::Bytes;
use netpolicy::Refusal;
use secrets::{Call, Filter, Next};

use crate::permit::Permit;

/// Does something with the call that may block.
pub(crate) async fn with(
    call: &mut Call,
    work: impl FnOnce(&mut Call) -> Result<(), Refusal> + Send + 'static,
) -> Result<(), Refusal> {
    if !call.may_block() {
        return work(call);
    }
    let mut copy = Box::new(call.clone());
    let done = tokio::task::spawn_blocking(move || work(&mut copy).map(|()| copy)).await;
    *call = *done.map_err(|_| Refusal::new("the secret could not be fetched"))??;
    Ok(())
}

/// The same for work that the call does not depend on.
pub(crate) async fn attempt(call: &mut Call, work: impl FnOnce(&Call) + Send + 'static) {
    let work = |call: &mut Call| {
        work(call);
        Ok(())
    };
    let _ = with(call, work).await;
}

/// Lists a refusal with the stored secrets that the call asked for.
pub(crate) async fn record(call: &mut Call, refusal: &Refusal) {
    if call.wants() {
        let refusal = refusal.clone();
        attempt(call, move |call| call.record(&refusal)).await;
    }
}

/// Ends a call under way if a secret that it has used is revoked or has expired. Whatever it sends
/// from then on would be as good as a new request with that secret.
pub(crate) async fn check_standing(call: &mut Call, permit: &Permit) -> io::Result<()> {
    match call.is_metered() {
        true => {
            with(call, |call| call.check_standing()).await.map_err(|refusal| permit.stop(&refusal))
        }
        false => Ok(()),
    }
}

/// The filter's next output, or `None` when it must be fed. A refusal is logged, and ends the call.
pub(crate) async fn filtered(
    filter: &mut dyn Filter,
    call: &mut Call,
    permit: &Permit,
) -> io::Result<Option<Bytes>> {
    loop {
        let step = match filter.next(call) {
            Ok(Next::Send(bytes)) if bytes.is_empty() => Ok(()),
            Ok(Next::Send(bytes)) => return Ok(Some(bytes)),
            Ok(Next::Draw) => {
                with(call, Call::draw).await.map(|()| permit.add_secrets(call.swapped()))
            }
            Ok(Next::Feed) => return Ok(None),
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = step {
            let error = permit.stop(&refusal);
            record(call, &refusal).await;
            return Err(error);
        }
    }
}
