//! Splits a stream into lines of a bounded length, and those into server-sent events.

use std::mem::take;

use tokio::io::{AsyncRead, AsyncReadExt};

#[derive(Debug, PartialEq)]
pub(crate) struct TooLong;

pub(crate) type Line = Result<Vec<u8>, TooLong>;

pub(crate) struct Lines {
    most: usize,
    /// `None` while the rest of a line that was too long is skipped.
    open: Option<Vec<u8>>,
}

/// Gives the `data` of each event.
pub(crate) struct Events {
    lines: Lines,
    data: Vec<u8>,
}

impl Lines {
    pub fn new(most: usize) -> Self {
        Self { most, open: Some(Vec::new()) }
    }

    /// The lines that `chunk` completes. One that is too long is reported as soon as it is.
    pub fn push(&mut self, chunk: &[u8]) -> Vec<Line> {
        let mut lines = Vec::new();
        for piece in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.open.iter_mut().for_each(|open| open.extend(piece));
            lines.extend(self.open.take_if(|open| open.len() > self.most).map(|_| Err(TooLong)));
            if piece.ends_with(b"\n") {
                lines.extend(self.open.replace(Vec::new()).map(Ok));
            }
        }
        lines
    }

    /// The bytes of a line whose end has not come.
    pub fn held(&self) -> usize {
        self.open.as_ref().map_or(0, Vec::len)
    }

    /// `None` at the end. Nothing is lost if the future is dropped.
    pub async fn read(&mut self, source: &mut (impl AsyncRead + Unpin)) -> Option<Vec<Line>> {
        let mut chunk = Vec::with_capacity(64 << 10);
        source.read_buf(&mut chunk).await.ok().filter(|&count| count > 0)?;
        Some(self.push(&chunk))
    }
}

impl Events {
    pub fn new(most: usize) -> Self {
        Self { lines: Lines::new(most), data: Vec::new() }
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<Vec<Vec<u8>>, TooLong> {
        let mut events = Vec::new();
        for line in self.lines.push(chunk) {
            let line = line?;
            if let Some(data) = without_mark(&line).strip_prefix(b"data:") {
                self.data.extend(data);
            } else if line.trim_ascii().is_empty() {
                events.extend(Some(take(&mut self.data)).filter(|data| !is_blank(data)));
            }
            if self.data.len() > self.lines.most {
                return Err(TooLong);
            }
        }
        Ok(events)
    }
}

pub(crate) fn is_blank(bytes: &[u8]) -> bool {
    bytes.trim_ascii().is_empty()
}

/// The error follows the word "is". Values are counted first, as a small one takes a hundred times
/// the memory of its text, and the supervisor is under no limit.
pub(crate) fn parse(bytes: &[u8], most_values: usize) -> Result<serde_json::Value, String> {
    if bytes.len() > most_values && count_values(bytes) > most_values {
        return Err(format!("made of over {most_values} values"));
    }
    serde_json::from_slice(without_mark(bytes)).map_err(|cause| format!("not JSON: {cause}"))
}

/// An empty array or object counts twice.
fn count_values(json: &[u8]) -> usize {
    let (mut count, mut is_quoted, mut bytes) = (1, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_quoted = !is_quoted,
            b',' | b'[' | b'{' if !is_quoted => count += 1,
            _ => {}
        }
    }
    count
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_are_the_same_wherever_the_stream_is_cut() {
        let stream = "\u{feff}data: 1\n\n: hi\r\n\r\nid: 4\ndata:\n\nevent: message\r\ndata:[2,\r\ndata: 3]\r\n\r\n";
        for size in 1..stream.len() {
            let mut events = Events::new(99);
            let all = stream.as_bytes().chunks(size).flat_map(|chunk| events.push(chunk).unwrap());
            let all: Vec<_> = all.map(|data| parse(&data, 9).unwrap().to_string()).collect();
            assert_eq!(all, ["1", "[2,3]"]);
        }
    }

    #[test]
    fn values_are_counted_outside_strings_only() {
        let json = br#"{"a,[": ["\",{\\", 2], "b": null}"#;
        assert!(parse(json, 5).is_ok());
        assert_eq!(parse(json, 4).unwrap_err(), "made of over 4 values");
    }

    #[test]
    fn a_line_that_is_too_long_costs_only_itself() {
        let mut lines = Lines::new(4);
        assert_eq!(lines.push(b"a\nbbbbb"), [Ok(b"a\n".into()), Err(TooLong)]);
        assert_eq!(lines.push(b"bbbbbbb\nc\n"), [Ok(b"c\n".into())]);
    }
}
