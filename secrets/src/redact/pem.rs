//! The lines of a private key. They may be indented, numbered, quoted or escaped, and the last
//! may never come, so the block lasts as long as lines of base64 keep coming.

use super::{Spans, Window};

/// This much base64 is part of the key at the start of a line.
const AT_LINE_START: usize = 16;
/// So is this much anywhere. A commit's hash has less.
const ANYWHERE: usize = 48;
/// An encrypted key has headers and a blank line before its base64.
const MOST_OTHER_LINES: usize = 5;
/// Of a first or a last line.
pub(super) const LONGEST_LABEL: usize = 80;

pub(super) struct Block {
    /// The place of the last byte that is known to be the key's.
    pub last: usize,
    /// How many bytes of base64 the text ends in.
    run: usize,
    is_line_start: bool,
    other_lines: usize,
}

impl Block {
    pub fn advance(
        open: &mut Option<Self>,
        Window { text, base, new }: Window<'_>,
        spans: &mut Spans,
    ) {
        for (at, &byte) in text.iter().enumerate().skip(new) {
            let label = if byte == b'-' { label(&text[..=at]) } else { None };
            if label.is_some_and(|label| label.starts_with(b"BEGIN ")) {
                *open = Some(Self { last: base + at, run: 0, is_line_start: true, other_lines: 0 });
            } else if let Some(block) = open {
                let ends = label.is_some_and(|label| label.starts_with(b"END "));
                if block.takes(byte, text[..at].ends_with(b"\\")) || ends {
                    spans.add(block.last, base + at + 1);
                    (block.last, block.other_lines) = (base + at, 0);
                }
                if ends || block.other_lines > MOST_OTHER_LINES {
                    *open = None;
                }
            }
        }
    }

    /// Whether all up to this byte is the key's.
    fn takes(&mut self, byte: u8, is_escaped: bool) -> bool {
        match byte {
            b'n' | b'r' if is_escaped => (self.run, self.is_line_start) = (0, true),
            b'\n' => {
                (self.run, self.is_line_start, self.other_lines) = (0, true, self.other_lines + 1)
            }
            b' ' | b'\t' | b'\r' if self.run == 0 => {}
            b'+' | b'/' | b'=' => self.run += 1,
            _ if byte.is_ascii_alphanumeric() => self.run += 1,
            _ => (self.run, self.is_line_start) = (0, false),
        }
        self.run >= if self.is_line_start { AT_LINE_START } else { ANYWHERE }
    }
}

/// What stands between the dashes, if `text` ends in the first or last line of a private key.
fn label(text: &[u8]) -> Option<&[u8]> {
    let text = text[text.len().saturating_sub(LONGEST_LABEL)..].strip_suffix(b"-----")?;
    let text = text.strip_suffix(b" BLOCK").unwrap_or(text).strip_suffix(b"PRIVATE KEY")?;
    let start =
        text.iter().rposition(|byte| !matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b' '))? + 1;
    text[..start].ends_with(b"-----").then_some(&text[start..])
}
