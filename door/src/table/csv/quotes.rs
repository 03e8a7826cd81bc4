//! Refuses a quoted cell that is not closed where it ends.
//!
//! CSV readers accept such a cell, and read on to the next quote. The cell then contains its
//! neighbours, and one of those could belong to a hidden column.

use std::io::{self, Read};

use memchr::{memchr, memchr_iter};

use super::error::CsvError;
use crate::fault::Fault;

/// Passes its input through unchanged, and fails the read in which a quote turns out to be
/// unclosed.
pub struct QuoteChecker<R> {
    input: R,
    delimiter: u8,
    state: State,
    /// The last byte of the previous read.
    previous_byte: u8,
    /// The line feeds in all previous reads.
    previous_lines: usize,
    /// The line on which the latest quoted cell has started.
    opening_line: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unquoted,
    Quoted,
    /// After a quote within a quoted cell. This ends the cell, unless a second quote follows.
    AfterQuote,
}

impl<R> QuoteChecker<R> {
    pub fn new(input: R, delimiter: u8) -> Self {
        Self {
            input,
            delimiter,
            state: State::Unquoted,
            previous_byte: b'\n',
            previous_lines: 0,
            opening_line: 0,
        }
    }

    /// Checks the bytes of one read. No bytes mean the end of the file.
    fn check(&mut self, bytes: &[u8]) -> Result<(), CsvError> {
        let cell_ends = [self.delimiter, b'\n', b'\r'];
        let mut position = 0;
        let mut opening_quote = None;
        let has_text_after_quote = loop {
            if self.state == State::AfterQuote {
                match bytes.get(position) {
                    None => break false,
                    Some(b'"') => (self.state, position) = (State::Quoted, position + 1),
                    Some(byte) if cell_ends.contains(byte) => self.state = State::Unquoted,
                    Some(_) => break true,
                }
            }
            let Some(offset) = memchr(b'"', &bytes[position..]) else { break false };
            let quote = position + offset;
            let byte_before = if quote == 0 { self.previous_byte } else { bytes[quote - 1] };
            if self.state == State::Quoted {
                self.state = State::AfterQuote;
            } else if cell_ends.contains(&byte_before) {
                // A quote opens a cell only at its start. In `5" disk` it is an ordinary character.
                self.state = State::Quoted;
                opening_quote = Some(quote);
            }
            position = quote + 1;
        };
        let count_lines = |bytes| memchr_iter(b'\n', bytes).count();
        if let Some(quote) = opening_quote {
            self.opening_line = self.previous_lines + count_lines(&bytes[..quote]) + 1;
        }
        self.previous_lines += count_lines(bytes);
        self.previous_byte = bytes.last().copied().unwrap_or(self.previous_byte);
        let ends_in_quotes = bytes.is_empty() && self.state == State::Quoted;
        if has_text_after_quote || ends_in_quotes {
            return Err(CsvError::UnclosedQuote { line: self.opening_line });
        }
        Ok(())
    }
}

impl<R: Read> Read for QuoteChecker<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        self.check(&buffer[..count]).map_err(Fault::from)?;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refused_line(text: &str, step: usize) -> Option<String> {
        let (mut quotes, mut buffer) = (QuoteChecker::new(text.as_bytes(), b','), vec![0; step]);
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
            assert_eq!(refused_line("\"a\",\"b\"\"\n,c\"\r\n5\" disk,\"\"", step), None);
            assert_eq!(refused_line("a,b\n1,\"x,2\n3,\"y\",4\n", step).unwrap(), "line 2");
            assert_eq!(refused_line("\"a\"\n\n\"b\"\"", step).unwrap(), "line 3");
        }
    }
}
