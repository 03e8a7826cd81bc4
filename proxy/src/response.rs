//! A response on its way in: counted, and scrubbed where a secret could be in it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE};
use http::response::Parts;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::ext::ReasonPhrase;
use secrets::Scrubber;
use tokio::time::{Instant, timeout, timeout_at};

use crate::body::{Fault, Payload, Producer};
use crate::decode::Decoder;
use crate::failure::{Failure, describe};
use crate::journal::Permit;
use crate::{Proxy, SHORT_BODY, headers};

/// How long the end of a chunk, or the head of a short response, may wait for what follows.
const PATIENCE: Duration = Duration::from_millis(50);
/// Headers that start so describe the body as it was compressed.
const DIGESTS: [&str; 6] =
    ["content-digest", "content-md5", "digest", "repr-digest", "x-amz-checksum-", "x-goog-hash"];

struct Download {
    /// `None` once it has ended.
    body: Option<Incoming>,
    permit: Arc<Permit>,
    decoder: Option<Decoder>,
    scrubber: Option<Scrubber>,
    trailers: Option<HeaderMap>,
    /// When the scrubber is to let go of what it can, if it has not by then.
    deadline: Option<Instant>,
}

pub(crate) fn scrub_head(head: &mut Parts, scrubber: &mut Scrubber, permit: &Permit) {
    scrubber.headers(&mut head.headers);
    if let Some(reason) = head.extensions.remove::<ReasonPhrase>()
        && let Ok(reason) = ReasonPhrase::try_from(scrubber.whole(reason.as_bytes()))
    {
        head.extensions.insert(reason);
    }
    permit.count_scrubs(scrubber.count());
}

pub(crate) fn passed(body: Incoming, permit: Arc<Permit>) -> Payload {
    match body.is_end_stream() {
        true => Payload::default(),
        false => Payload::produced_by(Download::new(body, permit, None, None)),
    }
}

/// Makes the head agree with the body that it returns. `needs_length` is for a client that cannot
/// do without a `Content-Length`.
pub(crate) async fn scrubbed(
    proxy: &Proxy,
    head: &mut Parts,
    body: Incoming,
    permit: Arc<Permit>,
    mut scrubber: Scrubber,
    needs_length: bool,
) -> Result<Payload, Failure> {
    let refuse = |what| {
        Failure::Upstream(format!("the response cannot be checked for secrets, as it has {what}"))
    };
    let decoder =
        Decoder::new(headers::tokens(&head.headers, "content-encoding")).map_err(refuse)?;
    let is_part = head.status == StatusCode::PARTIAL_CONTENT;
    if headers::has_other_token(&head.headers, "grpc-encoding", "identity") {
        return Err(refuse("compressed gRPC messages".into()));
    } else if decoder.is_some() && is_part {
        return Err(refuse("only a range of something compressed".into()));
    }
    let length = body.size_hint().exact().filter(|_| head.headers.contains_key(CONTENT_LENGTH));
    describe_decoded(&mut head.headers);
    // These have lengths inside them, or in other headers, that must stay true.
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let is_framed =
        content_type.is_some_and(|kind| ["grpc", "proto"].iter().any(|word| kind.contains(word)));
    let keeps_length = needs_length || is_part || is_framed;
    if keeps_length {
        scrubber.keep_length();
    } else {
        head.headers.remove(CONTENT_LENGTH);
    }
    let mut payload = Payload::produced_by(Download::new(body, permit, decoder, Some(scrubber)));
    if !head.headers.contains_key(CONTENT_LENGTH)
        && length.is_some_and(|length| length <= SHORT_BODY.into())
        && let Ok(room) = proxy.memory.clone().try_acquire_many_owned(SHORT_BODY)
    {
        let _ = timeout(PATIENCE, payload.gather(room)).await;
        if let Some(length) = payload.size_hint().exact() {
            head.headers.insert(CONTENT_LENGTH, length.into());
        }
    }
    Ok(payload)
}

/// For a response that has no body, but tells of one. Were that compressed, its length would show
/// how much of the value a guess beside it has.
pub(crate) fn bare(head: &mut Parts) -> Payload {
    describe_decoded(&mut head.headers);
    Payload::default()
}

fn describe_decoded(headers: &mut HeaderMap) {
    if headers::has_other_token(headers, "content-encoding", "identity") {
        strip_digests(headers);
        headers.remove(CONTENT_ENCODING);
        headers.remove(CONTENT_LENGTH);
    }
}

fn strip_digests(headers: &mut HeaderMap) {
    headers::remove_where(headers, |name| DIGESTS.iter().any(|own| name.starts_with(own)));
}

impl Download {
    fn new(
        body: Incoming,
        permit: Arc<Permit>,
        decoder: Option<Decoder>,
        scrubber: Option<Scrubber>,
    ) -> Self {
        Self { body: Some(body), permit, decoder, scrubber, trailers: None, deadline: None }
    }

    /// The next of the body that is safe to pass on, which may be nothing yet.
    async fn step(&mut self) -> Result<Bytes, Fault> {
        let undecodable = |error| format!("the compressed response cannot be read: {error}");
        if let Some(data) =
            self.decoder.as_mut().map_or(Ok(None), Decoder::step).map_err(undecodable)?
        {
            // A few bytes can stand for gigabytes, which must not hold up other calls.
            tokio::task::coop::consume_budget().await;
            return Ok(self.scrub(data));
        }
        let Some(body) = &mut self.body else { return Ok(Bytes::new()) };
        let frame = match self.scrubber.as_mut().zip(self.deadline) {
            None => body.frame().await,
            Some((scrubber, deadline)) => match timeout_at(deadline, body.frame()).await {
                Ok(frame) => frame,
                Err(_) => {
                    self.deadline = None;
                    return Ok(scrubber.after_wait());
                }
            },
        };
        match frame.transpose()?.map(Frame::into_data) {
            Some(Ok(data)) => {
                self.permit.outcome().bytes_received += data.len() as u64;
                let Some(decoder) = &mut self.decoder else { return Ok(self.scrub(data)) };
                decoder.feed(&data);
                Ok(Bytes::new())
            }
            last => {
                self.body = None;
                self.trailers = last.and_then(|last| last.err()?.into_trailers().ok());
                self.trailers.iter_mut().for_each(headers::tidy_trailers);
                if let Some(decoder) = &self.decoder {
                    decoder.finish().map_err(undecodable)?;
                    self.trailers.iter_mut().for_each(strip_digests);
                }
                let Some(scrubber) = &mut self.scrubber else { return Ok(Bytes::new()) };
                self.trailers.iter_mut().for_each(|trailers| scrubber.headers(trailers));
                Ok(scrubber.finish())
            }
        }
    }

    fn scrub(&mut self, data: Bytes) -> Bytes {
        let length = data.len();
        let Some(scrubber) = self.scrubber.as_mut().filter(|_| length > 0) else { return data };
        let safe = scrubber.push(data);
        // The time runs from the oldest byte that is held, so a steady trickle does not extend it.
        self.deadline = match (scrubber.held(), self.deadline) {
            (0, _) => None,
            (held, Some(deadline)) if held > length => Some(deadline),
            _ => Some(Instant::now() + PATIENCE),
        };
        safe
    }
}

impl Producer for Download {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Fault> {
        while self.body.is_some() {
            let data =
                self.step().await.inspect_err(|fault| self.permit.break_off(describe(&**fault)))?;
            if !data.is_empty() {
                return Ok(Some(Frame::data(data)));
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.permit.count_scrubs(self.scrubber.as_ref().map_or(0, Scrubber::count));
    }
}
