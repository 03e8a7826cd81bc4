//! A body that passes on as it is, or with the values in it replaced.

use bytes::Bytes;
use http::HeaderMap;
use hyper::body::Frame;
use secrets::Scrubber;
use tokio::time::Instant;

use super::decode::Decoder;
use super::source::{Part, Source};
use super::{PAUSE, strip_digests, undecodable};
use crate::body::{Fault, Producer};
use crate::failure::describe;

pub(super) struct Download {
    source: Source,
    has_ended: bool,
    decoder: Option<Decoder>,
    scrubber: Option<Scrubber>,
    trailers: Option<HeaderMap>,
    /// When the scrubber is to let go of what it can, if it has not by then.
    deadline: Option<Instant>,
}

impl Download {
    /// With a decoder, the client gets the body decompressed.
    pub fn new(source: Source, decoder: Option<Decoder>, scrubber: Option<Scrubber>) -> Self {
        Self { source, has_ended: false, decoder, scrubber, trailers: None, deadline: None }
    }

    /// The next of the body that is safe to pass on, which may be nothing yet.
    async fn step(&mut self) -> Result<Bytes, Fault> {
        if let Some(data) =
            self.decoder.as_mut().map_or(Ok(None), Decoder::step).map_err(undecodable)?
        {
            // A few bytes can stand for gigabytes, which must not hold up other calls.
            tokio::task::coop::consume_budget().await;
            return Ok(self.scrub(data));
        }
        match self.source.next(self.deadline).await {
            None => {
                self.deadline = None;
                Ok(self.scrubber.as_mut().map(Scrubber::after_wait).unwrap_or_default())
            }
            Some(Part::Fault(fault)) => Err(fault),
            Some(Part::Data(data)) => {
                let Some(decoder) = &mut self.decoder else { return Ok(self.scrub(data)) };
                decoder.feed(&data);
                Ok(Bytes::new())
            }
            Some(Part::End(trailers)) => {
                (self.has_ended, self.trailers) = (true, trailers);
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
            _ => Some(Instant::now() + PAUSE),
        };
        safe
    }
}

impl Producer for Download {
    async fn next(&mut self) -> Result<Option<Frame<Bytes>>, Fault> {
        while !self.has_ended {
            let data = self
                .step()
                .await
                .inspect_err(|fault| self.source.permit.break_off(describe(&**fault)))?;
            if !data.is_empty() {
                return Ok(Some(Frame::data(data)));
            }
        }
        Ok(self.trailers.take().map(Frame::trailers))
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        self.source.permit.count_scrubs(self.scrubber.as_ref().map_or(0, Scrubber::count));
    }
}
