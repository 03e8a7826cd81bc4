//! A request on its way out: decided on, and made the one that the origin will get.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::uri::Scheme;
use http::{HeaderMap, Method, Uri, Version};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Frame};
use netpolicy::{Grant, Policy, Refusal, Target};
use secrets::{Call, Filter, Need, Purpose, WriteBackCheck};

use crate::body::{Fault, Payload, Producer, Room, Upload};
use crate::failure::describe;
use crate::permit::Permit;
use crate::response::decode;
use crate::{Proxy, SHORT_BODY, draw, headers};

/// The most that is held of a body, to hash it or to swap in it. S3 takes a body's hash from a
/// header, and no other service of AWS takes a body of this size.
const MAX_HELD: u32 = 32 << 20;

/// A request's body, as far as it has been read.
pub(crate) struct Content {
    /// All of it, if it was needed before the head could go.
    pub whole: Option<Bytes>,
    upload: Upload,
    /// The frames that have been read from `upload`, of a body that is not had whole.
    start: VecDeque<Frame<Bytes>>,
    room: Option<Room>,
    /// For a body that is not had whole.
    write_back: Option<WriteBackCheck>,
}

struct Streamed {
    start: VecDeque<Frame<Bytes>>,
    upload: Upload,
    permit: Arc<Permit>,
    call: Call,
    filter: Option<Box<dyn Filter>>,
    write_back: Option<WriteBackCheck>,
    _room: Option<Room>,
    /// The frame after the last data, once that has come.
    last: Option<Option<Frame<Bytes>>>,
}

pub(crate) fn call(proxy: &Proxy, target: Option<Target>, tls: bool, head: &Parts) -> Call {
    let (methods, path) = (headers::methods(head), head.uri.path().to_owned());
    Call::new(proxy.vault.clone(), Purpose { target, tls, methods, path })
}

/// The network policy's decision.
pub(crate) fn decide(
    policy: &Policy,
    target: &Target,
    head: &Parts,
    call: &Call,
) -> Result<Grant, Refusal> {
    if head.method == Method::CONNECT {
        return Err(Refusal::new("CONNECT would open a tunnel to a host that no rule has checked"));
    }
    if headers::has_other_token(&head.headers, "transfer-encoding", "chunked") {
        return Err(Refusal::new("the only transfer coding understood is chunked"));
    }
    let Purpose { methods, path, tls, .. } = &**call.purpose();
    if !(path.starts_with('/') || path == "*" && head.method == Method::OPTIONS) {
        return Err(Refusal::new("the request's target is neither a path nor a URL"));
    }
    if !tls && head.version != Version::HTTP_2 && head.uri.scheme() == Some(&Scheme::HTTPS) {
        return Err(Refusal::new("a request for an https:// URL is not sent over plain HTTP"));
    }
    if call.is_guarded() && methods.iter().any(|own| own.eq_ignore_ascii_case("TRACE")) {
        return Err(Refusal::new("TRACE would have a secret's host repeat what it is sent"));
    }
    let decide = |method| policy.decide_request(target, netpolicy::Request { method, path });
    let grant = decide(head.method.as_str())?;
    methods[1..].iter().try_for_each(|method| decide(method).map(drop)).map(|()| grant)
}

/// Leaves the head as the origin will get it, but for its placeholders.
pub(crate) fn tidy(head: &mut Parts, call: &Call) {
    let (takes_trailers, is_websocket) =
        (headers::has_token(&head.headers, "te", "trailers"), headers::asks_for_websocket(head));
    // The length of a compressed answer to HEAD would show how much of a value a guess beside it
    // has, and a range of a compressed stream cannot be searched.
    let may_compress = head.method != Method::HEAD && !head.headers.contains_key(header::RANGE);
    let headers = &mut head.headers;
    headers::strip_hop_by_hop(headers);
    headers::normalise(headers);
    if takes_trailers {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        headers::ask_for_websocket(headers);
    }
    // hyper tells an HTTP/1.1 client to continue as soon as the body is wanted.
    headers.remove(header::EXPECT);
    if call.is_guarded() {
        offer_only(headers, |coding| {
            decode::is_known(coding) && (may_compress || coding == "identity")
        });
        headers::remove_where(headers, |name| {
            matches!(name, "accept-charset" | "grpc-accept-encoding" | "sec-websocket-extensions")
        });
    }
    head.uri = match head.uri.path_and_query() {
        // As in `http://example.org?a`. HTTP/2 would get that without the slash.
        Some(target) if target.as_str().starts_with('?') => {
            format!("/{}", target.as_str()).parse().unwrap_or_else(|_| target.clone().into())
        }
        target => target.cloned().map(Uri::from).unwrap_or_default(),
    };
}

/// Takes the other codings out of `Accept-Encoding`.
fn offer_only(headers: &mut HeaderMap, is_wanted: impl Fn(&str) -> bool) {
    let is_kept = |offer: &String| is_wanted(offer.split(';').next().unwrap_or_default().trim());
    let (kept, others): (Vec<_>, Vec<_>) =
        headers::tokens(headers, "accept-encoding").partition(is_kept);
    if !others.is_empty() {
        let kept = HeaderValue::try_from(kept.join(", ")).ok().filter(|kept| !kept.is_empty());
        headers
            .insert(header::ACCEPT_ENCODING, kept.unwrap_or(HeaderValue::from_static("identity")));
    }
}

impl Content {
    fn new(upload: Upload, room: Option<Room>) -> Self {
        Self { whole: None, upload, start: VecDeque::new(), room, write_back: None }
    }

    /// Reads as much as the call needs.
    pub async fn read(
        proxy: &Proxy,
        call: &Call,
        head: &Parts,
        upload: Upload,
    ) -> Result<Self, Refusal> {
        let length =
            upload.size_hint().exact().filter(|_| !head.headers.contains_key(header::TRAILER));
        let is_within = |most: u32| length.is_some_and(|length| length <= most.into());
        match call.need(head) {
            Need::Whole => {
                Self::whole(proxy, upload, MAX_HELD, "a signed body with no x-amz-content-sha256")
                    .await
            }
            Need::WholeToCheck | Need::NewLength if is_within(MAX_HELD) => {
                Self::whole(proxy, upload, MAX_HELD, "this body").await
            }
            Need::WholeToCheck if length.is_none() => Self::with_start(proxy, upload).await,
            Need::WholeIfShort if is_within(SHORT_BODY) => {
                Self::whole(proxy, upload, SHORT_BODY, "this body").await
            }
            Need::Chunks => {
                let room = proxy.memory.clone().acquire_many_owned(SHORT_BODY).await.ok();
                Ok(Self::new(upload, room))
            }
            _ => Ok(Self::new(upload, None)),
        }
    }

    /// Reads a body of unknown length to its end, or as far as can be held.
    async fn with_start(proxy: &Proxy, mut upload: Upload) -> Result<Self, Refusal> {
        let room = proxy.memory.clone().acquire_many_owned(MAX_HELD).await.ok();
        let (mut data, mut trailers) = (Vec::new(), None);
        while data.len() < MAX_HELD as usize
            && let Some(frame) = upload.frame().await
        {
            match frame.map_err(|error| broken_off(&error))?.into_data() {
                Ok(chunk) => data.extend_from_slice(&chunk),
                Err(last) => trailers = Some(last),
            }
        }
        let start = [Frame::data(data.into())].into_iter().chain(trailers).collect();
        Ok(Self { start, ..Self::new(upload, room) })
    }

    /// `what` names the body in a refusal.
    pub async fn whole(
        proxy: &Proxy,
        mut upload: Upload,
        most: u32,
        what: &str,
    ) -> Result<Self, Refusal> {
        let too_long = || Refusal::new(format!("{what} may have at most {} MB", most >> 20));
        let length = upload.size_hint().exact().map_or(Ok(most), u32::try_from);
        let length = length.ok().filter(|&length| length <= most).ok_or_else(too_long)?;
        let room = proxy.memory.clone().acquire_many_owned(length).await.ok();
        match Limited::new(&mut upload, most as usize).collect().await {
            Ok(body) => Ok(Self { whole: Some(body.to_bytes()), ..Self::new(upload, room) }),
            Err(error) if error.is::<LengthLimitError>() => Err(too_long()),
            Err(error) => Err(broken_off(&*error)),
        }
    }

    /// Refuses a body that would store a scrubbed response. One that streams is checked as it does.
    pub fn check_write_back(&mut self, call: &mut Call, head: &Parts) -> Result<(), Refusal> {
        if let Some(held) = self.whole.as_ref().or(self.start.front().and_then(Frame::data_ref))
            && let Some(mut check) = call.write_back_check(head)
        {
            check.push(held).inspect_err(|_| call.note_overwritten(&check))?;
        }
        self.write_back = self.whole.is_none().then(|| call.write_back_check(head)).flatten();
        Ok(())
    }

    pub fn into_payload(self, head: &mut Parts, call: &Call, permit: Arc<Permit>) -> Payload {
        let Self { whole, upload, start, room, write_back } = self;
        let has_no_stream = start.is_empty() && upload.is_end_stream();
        // HTTP/2 needs no length for this, where an HTTP/1.1 server may answer 411.
        if whole.as_ref().map_or(has_no_stream, Bytes::is_empty)
            && head.version == Version::HTTP_2
            && matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
        {
            head.headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        match whole {
            Some(bytes) => {
                permit.outcome().bytes_sent = bytes.len() as u64;
                Payload::whole(bytes, room)
            }
            None if has_no_stream => Payload::default(),
            None => {
                let (filter, call) = (call.body_filter(head), call.clone());
                Payload::produced_by(Streamed {
                    start,
                    upload,
                    permit,
                    call,
                    filter,
                    write_back,
                    _room: room,
                    last: None,
                })
            }
        }
    }
}

fn broken_off(error: &(dyn std::error::Error + 'static)) -> Refusal {
    Refusal::new(format!("the body did not come whole: {}", describe(error)))
}

impl Producer for Streamed {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Fault> {
        loop {
            if let Some(filter) = &mut self.filter
                && let Some(data) =
                    draw::filtered(&mut **filter, &mut self.call, &self.permit).await?
            {
                return Ok(Some(Frame::data(data)));
            } else if let Some(last) = &mut self.last {
                return Ok(last.take());
            }
            let frame = match self.start.pop_front() {
                Some(frame) => Ok(Some(frame)),
                None => self.upload.frame().await.transpose(),
            };
            draw::check_standing(&mut self.call, &self.permit).await?;
            let data = match frame
                .inspect_err(|error| self.permit.lose_upload(&describe(error)))?
                .map(Frame::into_data)
            {
                Some(Ok(data)) => Some(data),
                last => {
                    // Only the head is searched for other people's credentials.
                    let last = last.filter(|_| !self.call.is_exclusive());
                    let mut trailers = last.and_then(|last| last.err()?.into_trailers().ok());
                    trailers.iter_mut().for_each(headers::tidy_trailers);
                    self.last = Some(trailers.map(Frame::trailers));
                    None
                }
            };
            if let Some((check, data)) = self.write_back.as_mut().zip(data.as_ref()) {
                check.push(data).map_err(|mut refusal| {
                    if self.permit.outcome().bytes_sent > 0 {
                        refusal.reason +=
                            "; the start of the body had been sent, and the rest is cut off";
                    }
                    self.call.note_overwritten(check);
                    self.permit.stop_carrying(self.call.unswapped(), &refusal)
                })?;
            }
            self.permit.outcome().bytes_sent += data.as_ref().map_or(0, |data| data.len() as u64);
            match (&mut self.filter, data) {
                (Some(filter), data) => filter.feed(data),
                (None, Some(data)) if !data.is_empty() => return Ok(Some(Frame::data(data))),
                _ => {}
            }
        }
    }
}
