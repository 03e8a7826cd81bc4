//! Gets secrets from the vault for a call, without holding up other calls.
//!
//! The vault may wait for a disk or for a command, and the proxy has only one thread. So such work
//! runs on tokio's blocking pool.

use std::io;

use bytes::Bytes;
use secrets::{Call, Filter, Next};

use crate::decision::Permit;
use crate::error::Refusal;

/// Spends one use of each secret that the call wants, and gives the call their values.
pub(crate) async fn acquire(call: &mut Call) -> Result<(), Refusal> {
    run_blocking(call, |call| Ok(call.acquire_secrets()?)).await
}

/// Checks that [`acquire`] would succeed, and spends nothing.
pub(crate) async fn check_available(call: &mut Call) -> Result<(), Refusal> {
    run_blocking(call, |call| Ok(call.check_secrets()?)).await
}

/// Loads the stored secrets of the call's host that the call does not use. The response must be
/// scrubbed of their values too.
pub(crate) async fn load_for_scrubbing(call: &mut Call) {
    if call.may_have_stale_values() {
        run_best_effort(call, |call| call.reload_stored_values()).await;
    }
}

/// Adds a refusal to the history of each stored secret that the call wanted.
pub(crate) async fn record_refusal(call: &mut Call, refusal: &Refusal) {
    if call.wants_secrets() {
        let refusal = refusal.clone();
        run_best_effort(call, move |call| call.record_refusal(&refusal)).await;
    }
}

/// Ends a call under way if a secret that it has used has been revoked or has expired. Whatever the
/// call sent from then on would amount to a new request with that secret.
pub(crate) async fn check_still_valid(call: &mut Call, permit: &Permit) -> io::Result<()> {
    if !call.uses_limited_secret() {
        return Ok(());
    }
    let checked = run_blocking(call, |call| Ok(call.check_still_valid()?)).await;
    checked.map_err(|refusal| permit.stop(&refusal))
}

/// The next output of a filter that swaps placeholders in a stream, or `None` when the filter needs
/// more input. Secrets are acquired as the filter meets them. A refusal is logged, and ends the
/// call.
pub(crate) async fn next_filtered(
    filter: &mut dyn Filter,
    call: &mut Call,
    permit: &Permit,
) -> io::Result<Option<Bytes>> {
    loop {
        let step = match filter.next(call).map_err(Refusal::from) {
            Ok(Next::Send(bytes)) if bytes.is_empty() => Ok(()),
            Ok(Next::Send(bytes)) => return Ok(Some(bytes)),
            Ok(Next::AcquireSecrets) => {
                acquire(call).await.map(|()| permit.note_swapped(call.secret_names()))
            }
            Ok(Next::Feed) => return Ok(None),
            Err(refusal) => Err(refusal),
        };
        if let Err(refusal) = step {
            let error = permit.stop(&refusal);
            record_refusal(call, &refusal).await;
            return Err(error);
        }
    }
}

/// Runs `work` on the blocking pool if this run's vault can block, and at once if it cannot.
async fn run_blocking(
    call: &mut Call,
    work: impl FnOnce(&mut Call) -> Result<(), Refusal> + Send + 'static,
) -> Result<(), Refusal> {
    if !call.may_block() {
        return work(call);
    }
    let mut copy = Box::new(call.clone());
    let done = tokio::task::spawn_blocking(move || work(&mut copy).map(|()| copy)).await;
    *call = *done.map_err(|_| Refusal::SecretTaskFailed)??;
    Ok(())
}

/// Like [`run_blocking`], for work whose failure does not affect the call.
async fn run_best_effort(call: &mut Call, work: impl FnOnce(&Call) + Send + 'static) {
    let work = |call: &mut Call| {
        work(call);
        Ok(())
    };
    let _ = run_blocking(call, work).await;
}
