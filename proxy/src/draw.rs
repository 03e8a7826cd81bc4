//! Asks the vault for values without holding up other calls, as it may wait for a disk or a command.

use std::io;

use bytes::Bytes;
use netpolicy::Refusal;
use secrets::{Call, Filter, Next};

use crate::journal::Permit;

/// Does something with the call that may block.
pub(crate) async fn with(
    call: &mut Call,
    work: impl FnOnce(&mut Call) -> Result<(), Refusal> + Send + 'static,
) -> Result<(), Refusal> {
    if !call.may_block() {
        return work(call);
    }
    let mut copy = call.clone();
    let done = tokio::task::spawn_blocking(move || work(&mut copy).map(|()| copy)).await;
    *call = done.map_err(|_| Refusal::new("the secret could not be fetched"))??;
    Ok(())
}

/// Lists a refusal with the stored secrets that the call asked for.
pub(crate) async fn record(call: &mut Call, refusal: &Refusal) {
    if call.wants() {
        let refusal = refusal.clone();
        let record = move |call: &mut Call| {
            call.record(&refusal);
            Ok(())
        };
        let _ = with(call, record).await;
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
