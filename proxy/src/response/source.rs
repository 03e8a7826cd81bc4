//! A response's body as the origin sends it, with the part that has been read ahead.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use tokio::time::{Instant, timeout_at};

use crate::body::{Fault, Room};
use crate::headers;
use crate::permit::Permit;

pub(super) struct Source {
    pub permit: Arc<Permit>,
    /// The share of memory that reading ahead takes.
    pub room: Option<Room>,
    body: Incoming,
    ahead: VecDeque<Part>,
}

pub(super) enum Part {
    Data(Bytes),
    /// With the trailers.
    End(Option<HeaderMap>),
    Fault(Fault),
}

impl Source {
    pub fn new(body: Incoming, permit: Arc<Permit>) -> Self {
        Self { permit, room: None, body, ahead: VecDeque::new() }
    }

    /// The next part, or `None` if the deadline comes first.
    pub async fn next(&mut self, deadline: Option<Instant>) -> Option<Part> {
        if let Some(part) = self.ahead.pop_front() {
            return Some(part);
        }
        self.room = None;
        self.read(deadline).await
    }

    /// Reads a part that [`Source::next`] will give again.
    pub async fn peek(&mut self, deadline: Instant) -> Option<&Part> {
        let part = self.read(Some(deadline)).await?;
        self.ahead.push_back(part);
        self.ahead.back()
    }

    /// Has [`Source::next`] start with this fault.
    pub fn fail(&mut self, fault: Fault) {
        self.ahead.push_front(Part::Fault(fault));
    }

    /// Drops the data that have been read ahead.
    pub fn skip_data(&mut self) {
        self.ahead.retain(|part| !matches!(part, Part::Data(_)));
    }

    async fn read(&mut self, deadline: Option<Instant>) -> Option<Part> {
        let frame = match deadline {
            Some(deadline) => timeout_at(deadline, self.body.frame()).await.ok()?,
            None => self.body.frame().await,
        };
        Some(match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                self.permit.outcome().bytes_received += data.len() as u64;
                Part::Data(data)
            }
            Some(Ok(Err(last))) => {
                let mut trailers = last.into_trailers().ok();
                trailers.iter_mut().for_each(headers::tidy_trailers);
                Part::End(trailers)
            }
            Some(Err(error)) => Part::Fault(error.into()),
            None => Part::End(None),
        })
    }
}
