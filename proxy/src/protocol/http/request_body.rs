//! A request's body on its way out: held whole where the vault needs that, and otherwise streamed.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{Method, Version, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Frame};
use secrets::{BodyNeed, Call, Filter, LeakCheck, LeakRefusal, WriteBackCheck};

use crate::credentials;
use crate::decision::Permit;
use crate::error::{BodyError, BodyKind, BoxError, Cause, Refusal, with_causes};
use crate::limits::{BodyMemory, MAX_SHORT_BODY_BYTES, Reservation};
use crate::message::{Payload, Producer, Upload, headers};

/// The most of a body that is held, to hash it or to swap in it. This is enough for AWS: S3 takes a
/// body's hash from a header, and no other service takes a body of this size.
const MAX_HELD_BYTES: u32 = 32 << 20;

/// A request's body, as far as it has been read.
pub(super) struct RequestBody {
    /// All of the body, if it was needed before the head could be sent.
    pub whole: Option<Bytes>,
    /// Otherwise, the frames that have been read from `upload` already.
    prefix: VecDeque<Frame<Bytes>>,
    upload: Upload,
    reservation: Option<Reservation>,
    /// Checks a body that streams. See [`RequestBody::check_write_back`].
    write_back: Option<WriteBackCheck>,
    /// Searches a body that streams for real values.
    leaks: Option<Box<LeakCheck>>,
}

/// A body that is checked, and has its placeholders swapped, as it is sent.
struct StreamedBody {
    body: RequestBody,
    permit: Arc<Permit>,
    call: Call,
    filter: Option<Box<dyn Filter>>,
    has_ended: bool,
    trailers: Option<Frame<Bytes>>,
}

impl RequestBody {
    fn new(upload: Upload, reservation: Option<Reservation>) -> Self {
        Self {
            whole: None,
            prefix: VecDeque::new(),
            upload,
            reservation,
            write_back: None,
            leaks: None,
        }
    }

    /// Reads as much as `call` needs before the head can be sent.
    pub async fn read(
        memory: &BodyMemory,
        call: &Call,
        head: &Parts,
        upload: Upload,
    ) -> Result<Self, BodyError> {
        // A body with trailers is treated as one of unknown length, as a whole body would lose
        // them.
        let length =
            upload.size_hint().exact().filter(|_| !head.headers.contains_key(header::TRAILER));
        let fits = |max_bytes: u32| length.is_some_and(|length| length <= max_bytes.into());
        match call.body_need(head) {
            BodyNeed::Whole => {
                Self::read_whole(memory, upload, MAX_HELD_BYTES, BodyKind::Signed).await
            }
            BodyNeed::WholeToCheck | BodyNeed::WholeToResize if fits(MAX_HELD_BYTES) => {
                Self::read_whole(memory, upload, MAX_HELD_BYTES, BodyKind::Rewritten).await
            }
            BodyNeed::WholeToCheck if length.is_none() => {
                Ok(Self::read_prefix(memory, upload, MAX_HELD_BYTES).await?.0)
            }
            // A client sends such a body at once, so waiting for its end holds up nothing.
            BodyNeed::TokenRequest if upload.size_hint().exact().is_none() => {
                Self::read_if_short(memory, upload).await
            }
            BodyNeed::WholeIfShort | BodyNeed::TokenRequest if fits(MAX_SHORT_BODY_BYTES) => {
                Self::read_whole(memory, upload, MAX_SHORT_BODY_BYTES, BodyKind::Rewritten).await
            }
            BodyNeed::Chunks => Ok(Self::new(upload, memory.reserve(MAX_SHORT_BODY_BYTES).await)),
            _ => Ok(Self::new(upload, None)),
        }
    }

    /// Reads the whole body, or fails if it has more than `max_bytes`.
    pub async fn read_whole(
        memory: &BodyMemory,
        mut upload: Upload,
        max_bytes: u32,
        kind: BodyKind,
    ) -> Result<Self, BodyError> {
        let length = upload.size_hint().exact().unwrap_or(max_bytes.into());
        if length > max_bytes.into() {
            return Err(BodyError::TooLarge { kind, max_bytes });
        }
        let reservation = memory.reserve(length as u32).await;
        match Limited::new(&mut upload, max_bytes as usize).collect().await {
            Ok(body) => Ok(Self { whole: Some(body.to_bytes()), ..Self::new(upload, reservation) }),
            Err(error) if error.is::<LengthLimitError>() => {
                Err(BodyError::TooLarge { kind, max_bytes })
            }
            Err(error) => Err(incomplete(error)),
        }
    }

    /// Reads a body of unknown length whole if it is short, and otherwise only its start.
    async fn read_if_short(memory: &BodyMemory, upload: Upload) -> Result<Self, BodyError> {
        let (mut body, has_ended) = Self::read_prefix(memory, upload, MAX_SHORT_BODY_BYTES).await?;
        if has_ended && body.prefix.len() == 1 {
            body.whole = body.prefix.pop_front().and_then(|frame| frame.into_data().ok());
        }
        Ok(body)
    }

    /// Reads a body of unknown length to its end, or as far as `max_bytes`. Also returns whether it has
    /// ended.
    async fn read_prefix(
        memory: &BodyMemory,
        mut upload: Upload,
        max_bytes: u32,
    ) -> Result<(Self, bool), BodyError> {
        let reservation = memory.reserve(max_bytes).await;
        let (mut data, mut trailers) = (Vec::new(), None);
        while data.len() < max_bytes as usize
            && let Some(frame) = upload.frame().await
        {
            match frame.map_err(incomplete)?.into_data() {
                Ok(chunk) => data.extend_from_slice(&chunk),
                Err(last) => trailers = Some(last),
            }
        }
        let has_ended = data.len() < max_bytes as usize;
        let prefix = [Frame::data(data.into())].into_iter().chain(trailers).collect();
        Ok((Self { prefix, ..Self::new(upload, reservation) }, has_ended))
    }

    /// Refuses a real value that is not for this host. The head and a whole body are checked now, and
    /// a body that streams as it is sent.
    pub fn check_leaks(&mut self, call: &Call, head: &Parts) -> Result<(), LeakRefusal> {
        let Some(check) = call.leak_check() else { return Ok(()) };
        check.check_head(head)?;
        match &self.whole {
            Some(body) => check.check(body)?,
            None => self.leaks = Some(Box::new(check)),
        }
        Ok(())
    }

    /// Refuses a *write-back*: a body that would store scrubbed content on the origin, and so
    /// replace a real value there by its placeholder. What has been read is checked now. A body
    /// that streams is also checked as it is sent.
    pub fn check_write_back(&mut self, call: &mut Call, head: &Parts) -> Result<(), Refusal> {
        if let Some(held) = self.whole.as_ref().or(self.prefix.front().and_then(Frame::data_ref))
            && let Some(mut check) = call.write_back_check(head)
        {
            let checked = check.push(held).inspect_err(|_| call.note_overwritten(&check));
            checked.map_err(secrets::Refusal::from)?;
        }
        if self.whole.is_none() {
            self.write_back = call.write_back_check(head);
        }
        Ok(())
    }

    /// The body for hyper to send. `head` is changed to agree with it.
    pub fn into_payload(self, head: &mut Parts, call: &Call, permit: Arc<Permit>) -> Payload {
        let has_no_stream = self.prefix.is_empty() && self.upload.is_end_stream();
        // An empty body needs no length in HTTP/2, but an HTTP/1.1 origin may answer 411 without
        // one.
        if self.whole.as_ref().map_or(has_no_stream, Bytes::is_empty)
            && head.version == Version::HTTP_2
            && matches!(head.method, Method::POST | Method::PUT | Method::PATCH)
        {
            head.headers.insert(header::CONTENT_LENGTH, 0.into());
        }
        match self.whole {
            Some(bytes) => {
                permit.outcome().bytes_sent = bytes.len() as u64;
                Payload::whole(bytes, self.reservation)
            }
            None if has_no_stream => Payload::default(),
            None => Payload::produced_by(StreamedBody {
                body: self,
                permit,
                filter: call.body_filter(head),
                call: call.clone(),
                has_ended: false,
                trailers: None,
            }),
        }
    }
}

impl StreamedBody {
    /// The client's next data, or `None` at the end of the body.
    async fn read(&mut self) -> Result<Option<Bytes>, BoxError> {
        let frame = match self.body.prefix.pop_front() {
            Some(frame) => Ok(Some(frame)),
            None => self.body.upload.frame().await.transpose(),
        };
        credentials::check_still_valid(&mut self.call, &self.permit).await?;
        let frame = frame.inspect_err(|error| self.permit.fail_upload(with_causes(error)))?;
        match frame.map(Frame::into_data) {
            Some(Ok(data)) => return Ok(Some(data)),
            // An exclusive host gets no trailers: only the head is searched for foreign
            // credentials.
            Some(Err(last)) if !self.call.is_exclusive() => {
                self.trailers = headers::cleaned_trailers(last).map(Frame::trailers);
            }
            _ => {}
        }
        self.has_ended = true;
        Ok(None)
    }

    fn check_write_back(&mut self, data: &Bytes) -> Result<(), BoxError> {
        let Some(check) = &mut self.body.write_back else { return Ok(()) };
        let Err(refusal) = check.push(data) else { return Ok(()) };
        self.call.note_overwritten(check);
        Err(self.stop(refusal.into()))
    }

    fn check_leaks(&mut self, data: &Bytes) -> Result<(), BoxError> {
        let Some(check) = &mut self.body.leaks else { return Ok(()) };
        check.push(data).map_err(|refusal| self.stop(refusal.into()))
    }

    /// Logs that the rest of the body is blocked, and returns the error that cuts it off.
    fn stop(&self, refusal: secrets::Refusal) -> BoxError {
        let mut refusal = Refusal::Secret(refusal);
        if self.permit.outcome().bytes_sent > 0 {
            refusal = Refusal::MidBody(Box::new(refusal));
        }
        self.permit.stop_with_unswapped(self.call.unswapped(), &refusal).into()
    }
}

impl Producer for StreamedBody {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, BoxError> {
        loop {
            if let Some(filter) = &mut self.filter
                && let Some(data) =
                    credentials::next_filtered(&mut **filter, &mut self.call, &self.permit).await?
            {
                return Ok(Some(Frame::data(data)));
            }
            if self.has_ended {
                return Ok(self.trailers.take());
            }
            let data = self.read().await?;
            if let Some(data) = &data {
                self.check_leaks(data)?;
                self.check_write_back(data)?;
                self.permit.outcome().bytes_sent += data.len() as u64;
            }
            match (&mut self.filter, data) {
                (Some(filter), data) => filter.feed(data),
                (None, Some(data)) if !data.is_empty() => return Ok(Some(Frame::data(data))),
                _ => {}
            }
        }
    }
}

fn incomplete(error: impl Into<BoxError>) -> BodyError {
    BodyError::Incomplete { cause: Cause::new(error) }
}
