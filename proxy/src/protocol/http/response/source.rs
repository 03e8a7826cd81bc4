//! A response's body as the origin sends it, with the part that has been read ahead.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use tokio::time::{Instant, timeout_at};

use super::tokens::{Release, TokenWatch};
use crate::decision::Permit;
use crate::error::{BoxError, UpstreamError};
use crate::limits::Reservation;
use crate::message::headers;

pub(super) struct Source {
    pub permit: Arc<Permit>,
    /// The memory for the pieces in `ahead`. It is released once they have all been taken.
    pub reservation: Option<Reservation>,
    body: Incoming,
    ahead: VecDeque<Piece>,
    /// Set while it is open whether the body issues tokens.
    watch: Option<Box<TokenWatch>>,
    /// What `watch` has let go, and has not been read yet.
    released: VecDeque<Piece>,
}

pub(super) enum Piece {
    Data(Bytes),
    /// The end of the body, with its trailers.
    End(Option<HeaderMap>),
    Error(BoxError),
}

impl Source {
    pub fn new(body: Incoming, permit: Arc<Permit>) -> Self {
        Self {
            permit,
            reservation: None,
            body,
            ahead: VecDeque::new(),
            watch: None,
            released: VecDeque::new(),
        }
    }

    /// Has the body's tokens replaced. If the head depends on that, this waits until `deadline`, or to the
    /// end of a body that has tokens. Returns the new length if the body is rewritten by then.
    pub async fn watch_for_tokens(
        &mut self,
        watch: Box<TokenWatch>,
        deadline: Instant,
    ) -> Result<Option<usize>, UpstreamError> {
        let (needs_head, mut new_length) = (watch.needs_head(), None);
        self.watch = Some(watch);
        while let Some(watch) = self.watch.as_ref().filter(|_| needs_head) {
            let deadline = Some(deadline).filter(|_| !watch.awaits_end());
            let Some(piece) = self.read_body(deadline).await else { break };
            new_length = self.show_to_watch(piece).await?;
        }
        self.watch.iter_mut().for_each(|watch| watch.has_head_gone = true);
        Ok(new_length)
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
        loop {
            if let Some(piece) = self.released.pop_front() {
                return Some(piece);
            }
            let piece = self.read_body(deadline).await?;
            if self.watch.is_none() {
                return Some(piece);
            } else if let Err(error) = Box::pin(self.show_to_watch(piece)).await {
                return Some(Piece::Error(error.into()));
            }
        }
    }

    /// Returns the body's new length if this piece has completed it, and it is rewritten.
    async fn show_to_watch(&mut self, piece: Piece) -> Result<Option<usize>, UpstreamError> {
        let Some(mut watch) = self.watch.take() else { return Ok(None) };
        let (data, new_length) = match &piece {
            Piece::Data(data) if watch.may_skip(data) => {
                self.watch = Some(watch);
                (data.clone(), None)
            }
            Piece::Data(data) => {
                let released = watch.push(data)?;
                self.watch = released.is_none().then_some(watch);
                (released.unwrap_or_default(), None)
            }
            Piece::End(_) => match watch.finish(&self.permit).await? {
                Release::Unchanged(body) => (body, None),
                Release::Rewritten(body) => (body.clone(), Some(body.len())),
            },
            Piece::Error(_) => (watch.salvage(), None),
        };
        self.released.extend((!data.is_empty()).then_some(Piece::Data(data)));
        self.released.extend((!matches!(piece, Piece::Data(_))).then_some(piece));
        Ok(new_length)
    }

    async fn read_body(&mut self, deadline: Option<Instant>) -> Option<Piece> {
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
