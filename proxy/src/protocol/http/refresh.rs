//! Sends a request that spends a refresh token.
//!
//! Its issuer may accept that token only once. So runs take turns, and a helper process makes the
//! exchange, which stores the new token even if the client leaves or the supervisor is killed.

use std::fs::{File, TryLockError};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_LENGTH, HOST};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Response};
use secrets::{Call, store};
use tokio::time::{Instant, sleep};

use crate::context::Context;
use crate::decision::Permit;
use crate::error::{Cause, Failure, Refusal, RequestRefusal, UpstreamError};
use crate::message::{Payload, headers};
use crate::refresh::{self, EXCHANGE_TIMEOUT, Job, Reply};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Waits until no other run is refreshing these tokens, and then reads what such a run has stored.
pub(super) async fn wait_for_turn(context: &Context, call: &Call) -> Result<Option<File>, Refusal> {
    let Some(keeper) = call.keeper() else { return Ok(None) };
    let opened = tokio::task::spawn_blocking(move || keeper.refresh_lock()).await;
    let lock = opened.or(Err(Refusal::SecretTaskFailed))?.map_err(secrets::Refusal::from)?;
    let deadline = Instant::now() + 2 * EXCHANGE_TIMEOUT;
    loop {
        match lock.try_lock() {
            Ok(()) => break,
            Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                sleep(LOCK_POLL_INTERVAL).await
            }
            Err(TryLockError::WouldBlock) => return Err(RequestRefusal::RefreshBusy.into()),
            Err(TryLockError::Error(error)) => {
                return Err(secrets::Refusal::from(store::Error::from(error)).into());
            }
        }
    }
    context.read_tokens().await?;
    Ok(Some(lock))
}

/// `head` and `body` have the real token, and `lock` is from [`wait_for_turn`].
pub(super) async fn exchange(
    context: &Context,
    permit: &Arc<Permit>,
    call: &Call,
    (mut head, authority, body): (Parts, String, Bytes),
    lock: File,
) -> Result<Response<Payload>, Failure> {
    let failed = |error| UpstreamError::NoResponse(Cause::new(error));
    let keeper = call.keeper().ok_or(Refusal::SecretTaskFailed)?;
    let name = keeper.name().clone();
    head.headers.remove(ACCEPT_ENCODING);
    head.headers.insert(
        HOST,
        HeaderValue::try_from(authority).map_err(|error| failed(std::io::Error::other(error)))?,
    );
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    headers::join_cookies(&mut head.headers);
    permit.outcome().bytes_sent = body.len() as u64;
    let tls = call.request().tls.then(|| context.roots.portable(permit.target()));
    let job = Job::new(keeper, tls, &head, &body);

    let server = context.dialler.dial(permit).await?;
    let reply =
        refresh::run_helper(context.refresh_helper, &job, server, lock).await.map_err(failed)?;
    let Reply { status, headers: fields, body, kept, has_login_ended } = reply?;
    (permit.outcome().status, permit.outcome().bytes_received) = (Some(status), body.len() as u64);
    if let Some(kept) = &kept {
        context.note_issued(permit, kept).await?;
    } else if has_login_ended {
        context.journal.count_ended_login(name.as_str());
    }

    let mut response = Response::new(Payload::default());
    *response.status_mut() = status.try_into().unwrap_or_default();
    let field = |(name, value): (String, Vec<u8>)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    let mut fields = http::HeaderMap::from_iter(fields.into_iter().filter_map(field));
    headers::strip_hop_by_hop(&mut fields);
    fields.remove(http::header::SET_COOKIE);
    let mut body = Bytes::from(kept.map_or(body, |kept| kept.body));
    if let Some(mut scrubber) = call.scrubber() {
        scrubber.scrub_headers(&mut fields);
        body = scrubber.scrub_whole(&body);
        permit.set_scrub_count(scrubber.count());
    }
    fields.insert(CONTENT_LENGTH, body.len().into());
    (*response.headers_mut(), *response.body_mut()) = (fields, Payload::whole(body, None));
    Ok(response)
}
