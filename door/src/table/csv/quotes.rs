//! Refuses a quote that is left open.
//!
//! CSV readers forgive one, and read on to the next quote. The cell then holds its neighbours, and
//! a hidden one among them.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter};

use crate::fault::Fault;

pub struct Quotes<R> {
    input: R,
    delimiter: u8,
    state: State,
    /// The last byte of the last read.
    last: u8,
    lines_before: usize,
    opened_at: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Outside,
    Inside,
    /// After a quote that ends the cell, unless another follows.
    Closing,
}

impl<R> Quotes<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self { input, delimiter, state: State::Outside, last: b'\n', lines_before: 0, opened_at: 0 }
    }

    fn check(&mut self, bytes: &[u8]) -> Option<()> {
        let ends = [self.delimiter, b'\n', b'\r'];
        let (mut at, mut opened) = (0, None);
        let is_sound = loop {
            if self.state == State::Closing {
                match bytes.get(at) {
                    None => break true,
                    Some(b'"') => (self.state, at) = (State::Inside, at + 1),
                    Some(byte) if ends.contains(byte) => self.state = State::Outside,
                    Some(_) => break false,
                }
            }
            let Some(quote) = memchr(b'"', &bytes[at..]).map(|own| at + own) else { break true };
            let before = quote.checked_sub(1).map_or(self.last, |own| bytes[own]);
            if self.state == State::Inside {
                self.state = State::Closing;
            } else if ends.contains(&before) {
                (self.state, opened) = (State::Inside, Some(quote));
            }
            at = quote + 1;
        };
        let lines = |bytes| memchr_iter(b'\n', bytes).count();
        if let Some(quote) = opened {
            self.opened_at = self.lines_before + lines(&bytes[..quote]) + 1;
        }
        self.lines_before += lines(bytes);
        self.last = bytes.last().copied().unwrap_or(self.last);
        (is_sound && !(bytes.is_empty() && self.state == State::Inside)).then_some(())
    }
}

impl<R: Read> Read for Quotes<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.check(&buffer[..count]).map(|()| count).ok_or_else(|| {
            let words = "has a quote that does not end with its cell: within quotes, write \"\"";
            Fault::failed(format!("line {} {words}", self.opened_at)).into()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(text: &str, step: usize) -> Option<String> {
        let (mut quotes, mut buffer) = (Quotes::new(text.as_bytes(), b','), vec![0; step]);
        loop {
            match quotes.read(&mut buffer) {
                Ok(0) => return None,
                Ok(_) => {}
                Err(error) => return Some(error.to_string()[..6].into()),
            }
        }
    }

    #[test]
    fn the_verdict_is_the_same_wherever_the_stream_is_cut() {
        for step in 1..40 {
            assert_eq!(fault("\"a\",\"b\"\"\n,c\"\r\n5\" disk,\"\"", step), None);
            assert_eq!(fault("a,b\n1,\"x,2\n3,\"y\",4\n", step).unwrap(), "line 2");
            assert_eq!(fault("\"a\"\n\n\"b\"\"", step).unwrap(), "line 3");
        }
    }
}
