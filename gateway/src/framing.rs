//! Splits a byte stream into messages of a bounded length: lines for stdio, and server-sent events
//! for HTTP.

use std::mem::take;

use tokio::io::{AsyncRead, AsyncReadExt};

const READ_BYTES: usize = 64 << 10;

/// Stands in for a line or an event that was over the limit, and has been discarded.
#[derive(Debug, PartialEq)]
pub(crate) struct TooLong;

/// A line, with its line feed.
pub(crate) type Line = Result<Vec<u8>, TooLong>;

pub(crate) struct LineSplitter {
    max_bytes: usize,
    /// The line whose end has not come. `None` while the rest of an overlong line is skipped.
    partial: Option<Vec<u8>>,
}

/// Extracts the `data` of each server-sent event, and ignores the other fields.
pub(crate) struct EventSplitter {
    lines: LineSplitter,
    data: Vec<u8>,
}

impl LineSplitter {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, partial: Some(Vec::new()) }
    }

    /// Returns the lines that `chunk` completes. An overlong line is reported once, as soon as it
    /// passes the limit.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            if let Some(partial) = &mut self.partial {
                partial.extend(piece);
                if partial.len() > self.max_bytes {
                    self.partial = None;
                    lines.push(Err(TooLong));
                }
            }
            if piece.ends_with(b"\n")
                && let Some(line) = self.partial.replace(Vec::new())
            {
                lines.push(Ok(line));
            }
        }
        lines
    }

    /// The length of the line whose end has not come.
    pub fn buffered_bytes(&self) -> usize {
        self.partial.as_ref().map_or(0, Vec::len)
    }

    /// Reads once, and returns the lines that this completes, or `None` at the end of the stream or
    /// on an error. This is cancel-safe: dropping the future loses no bytes.
    pub async fn read(&mut self, source: &mut (impl AsyncRead + Unpin)) -> Option<Vec<Line>> {
        let mut chunk = Vec::with_capacity(READ_BYTES);
        source.read_buf(&mut chunk).await.ok().filter(|&count| count > 0)?;
        Some(self.push(&chunk))
    }
}

impl EventSplitter {
    pub fn new(max_bytes: usize) -> Self {
        Self { lines: LineSplitter::new(max_bytes), data: Vec::new() }
    }

    /// Returns the data of the events that `chunk` completes.
    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<Vec<u8>>, TooLong> {
        let mut events = Vec::new();
        for line in self.lines.push(chunk) {
            let line = line?;
            if let Some(data) = strip_byte_order_mark(&line).strip_prefix(b"data:") {
                self.data.extend(data);
            } else if is_blank(&line) {
                let data = take(&mut self.data);
                if !is_blank(&data) {
                    events.push(data);
                }
            }
            if self.data.len() > self.lines.max_bytes {
                return Err(TooLong);
            }
        }
        Ok(events)
    }
}

pub(crate) fn is_blank(bytes: &[u8]) -> bool {
    bytes.trim_ascii().is_empty()
}

pub(crate) fn strip_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::parse;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream = "\u{feff}data: 1\n\n: hi\r\n\r\nid: 4\ndata:\n\nevent: message\r\ndata:[2,\r\ndata: 3]\r\n\r\n";
        for size in 1..stream.len() {
            let mut splitter = EventSplitter::new(99);
            let chunks = stream.as_bytes().chunks(size);
            let events = chunks.flat_map(|chunk| splitter.push(chunk).unwrap());
            let events: Vec<_> = events.map(|data| parse(&data, 9).unwrap().to_string()).collect();
            assert_eq!(events, ["1", "[2,3]"]);
        }
    }

    #[test]
    fn a_line_that_is_too_long_costs_only_itself() {
        let mut lines = LineSplitter::new(4);
        assert_eq!(lines.push(b"a\nbbbbb"), [Ok(b"a\n".into()), Err(TooLong)]);
        assert_eq!(lines.push(b"bbbbbbb\nc\n"), [Ok(b"c\n".into())]);
    }
}
