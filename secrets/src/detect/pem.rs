//! Finds the body of a private key in PEM form. A built-in pattern finds its `BEGIN` line.
//!
//! The lines may be indented, numbered, quoted or escaped, and the `END` line may never come. So a
//! block is taken to last for as long as lines of base64 keep coming.

use super::spans::{Spans, Window};

/// At the start of a line, this much base64 is part of the key.
const MIN_RUN_AT_LINE_START: usize = 16;
/// Elsewhere in a line it takes this much, which is more than a commit's hash has.
const MIN_RUN_ELSEWHERE: usize = 48;
/// A block ends after more lines than this without base64. An encrypted key has a few headers and a
/// blank line before its base64.
const MAX_OTHER_LINES: usize = 5;
/// The longest `BEGIN` or `END` line that is recognised.
pub(super) const MAX_LABEL_LEN: usize = 80;

/// Follows the private keys in a stream.
#[derive(Default)]
pub(super) struct PemDetector {
    open: Option<Block>,
}

/// A private key that has begun.
struct Block {
    /// The position of the last byte that is known to be part of the key.
    last_key_byte: usize,
    /// How many bytes of base64 the text ends in.
    run_len: usize,
    run_starts_line: bool,
    /// How many lines have ended since `last_key_byte`.
    other_lines: usize,
}

impl PemDetector {
    /// Searches the window's new bytes, and adds what is part of a key to `spans`.
    pub fn advance(&mut self, window: Window<'_>, spans: &mut Spans) {
        let Window { text, base, new_from, .. } = window;
        for (at, &byte) in text.iter().enumerate().skip(new_from) {
            let label = if byte == b'-' { label(&text[..=at]) } else { None };
            if label.is_some_and(|label| label.starts_with(b"BEGIN ")) {
                self.open = Some(Block::new(base + at));
            } else if let Some(block) = &mut self.open {
                let is_end = label.is_some_and(|label| label.starts_with(b"END "));
                block.advance(byte, text[..at].last().copied());
                if is_end || block.run_is_key() {
                    spans.add(block.last_key_byte..base + at + 1);
                    block.last_key_byte = base + at;
                    block.other_lines = 0;
                }
                if is_end || block.other_lines > MAX_OTHER_LINES {
                    self.open = None;
                }
            }
        }
    }

    /// If a key is under way, returns the position from which text may still turn out to be part of
    /// it.
    pub fn undecided_from(&self) -> Option<usize> {
        self.open.as_ref().map(|block| block.last_key_byte)
    }
}

impl Block {
    fn new(last_key_byte: usize) -> Self {
        Self { last_key_byte, run_len: 0, run_starts_line: true, other_lines: 0 }
    }

    fn advance(&mut self, byte: u8, previous: Option<u8>) {
        match byte {
            b'n' | b'r' if previous == Some(b'\\') => self.start_line(),
            b'\n' => {
                self.start_line();
                self.other_lines += 1;
            }
            b' ' | b'\t' | b'\r' if self.run_len == 0 => {}
            b'+' | b'/' | b'=' => self.run_len += 1,
            _ if byte.is_ascii_alphanumeric() => self.run_len += 1,
            _ => {
                self.run_len = 0;
                self.run_starts_line = false;
            }
        }
    }

    fn start_line(&mut self) {
        self.run_len = 0;
        self.run_starts_line = true;
    }

    fn run_is_key(&self) -> bool {
        self.run_len >= if self.run_starts_line { MIN_RUN_AT_LINE_START } else { MIN_RUN_ELSEWHERE }
    }
}

/// If `text` ends in the first or last line of a private key, returns the words before
/// `PRIVATE KEY`, such as `BEGIN RSA `.
fn label(text: &[u8]) -> Option<&[u8]> {
    let text = text[text.len().saturating_sub(MAX_LABEL_LEN)..].strip_suffix(b"-----")?;
    let text = text.strip_suffix(b" BLOCK").unwrap_or(text).strip_suffix(b"PRIVATE KEY")?;
    let start =
        text.iter().rposition(|byte| !matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' '))? + 1;
    text[..start].ends_with(b"-----").then_some(&text[start..])
}
