//! A response's body as the origin sends it, with the part that has been read ahead.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use tokio::time::{Instant, timeout_at};

use crate::decision::Permit;
use crate::error::BoxError;
use crate::limits::Reservation;
use crate::message::headers;

pub(super) struct Source {
    pub permit: Arc<Permit>,
    /// The memory for the pieces in `ahead`. It is released once they have all been taken.
    pub reservation: Option<Reservation>,
    body: Incoming,
    ahead: VecDeque<Piece>,
}

pub(super) enum Piece {
    Data(Bytes),
    /// The end of the body, with its trailers.
    End(Option<HeaderMap>),
    Error(BoxError),
}

impl Source {
    pub fn new(body: Incoming, permit: Arc<Permit>) -> Self {
        Self { permit, reservation: None, body, ahead: VecDeque::new() }
    }

    /// The next piece, or `None` if the deadline comes first.
    pub async fn next(&mut self, deadline: Option<Instant>) -> Option<Piece> {
        if let Some(piece) = self.ahead.pop_front() {
            return Some(piece);
        }
        self.reservation = None;
        self.read(deadline).await
    }

    /// Reads one more piece ahead. [`Source::next`] will give it again.
    pub async fn peek(&mut self, deadline: Instant) -> Option<&Piece> {
        let piece = self.read(Some(deadline)).await?;
        self.ahead.push_back(piece);
        self.ahead.back()
    }

    /// Makes `error` the next piece, before any that were read ahead.
    pub fn fail(&mut self, error: BoxError) {
        self.ahead.push_front(Piece::Error(error));
    }

    /// Drops the data that have been read ahead.
    pub fn skip_data(&mut self) {
        self.ahead.retain(|piece| !matches!(piece, Piece::Data(_)));
    }

    async fn read(&mut self, deadline: Option<Instant>) -> Option<Piece> {
        let frame = match deadline {
            Some(deadline) => timeout_at(deadline, self.body.frame()).await.ok()?,
            None => self.body.frame().await,
        };
        Some(match frame.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => {
                self.permit.outcome().bytes_received += data.len() as u64;
                Piece::Data(data)
            }
            Some(Ok(Err(last))) => Piece::End(headers::cleaned_trailers(last)),
            Some(Err(error)) => Piece::Error(error.into()),
            None => Piece::End(None),
        })
    }
}
