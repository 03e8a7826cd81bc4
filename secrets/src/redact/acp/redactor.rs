//! Splits an ACP stream into lines, and redacts each as a message or as plain text.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::fields::FieldRedactor;
use super::json::{Edits, Object};
use super::topics::Topics;
use crate::Vault;
use crate::redact::stream::Redactor;

/// The official SDK reads no longer line either.
pub(super) const MAX_LINE_BYTES: usize = 32 << 20;

/// Redacts the stream from an agent to its ACP client, and keeps each message valid.
pub struct AcpRedactor {
    vault: Arc<Vault>,
    /// The start of a line whose end has not come yet.
    partial_line: Vec<u8>,
    /// Redacts the lines that are not JSON messages.
    plain: Redactor,
    /// True if the plain text so far does not end in a newline, as when a match has swallowed it.
    /// The next message must still start on a line of its own.
    needs_newline: bool,
    topics: Topics,
}

/// A line is too long to redact, so the stream ends before it.
#[derive(Debug, thiserror::Error)]
#[error(
    "a line of the ACP stream is longer than 32 MB, so it and all after it are withheld: have the agent send less in one message"
)]
pub struct LineTooLong;

impl AcpRedactor {
    /// Starts a stream that is redacted with the values and the rules of `vault`.
    pub fn new(vault: Arc<Vault>) -> Self {
        Self {
            partial_line: Vec::new(),
            plain: Redactor::new(vault.clone()),
            needs_newline: false,
            topics: Topics::new(vault.clone()),
            vault,
        }
    }

    /// Takes the stream's next bytes, and appends the lines that they complete to `out`. After an
    /// error, pass nothing more on.
    pub fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), LineTooLong> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.partial_line.len() + part.len() > MAX_LINE_BYTES {
                return Err(LineTooLong);
            }
            self.partial_line.extend(part);
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.partial_line);
                self.redact_line(&line, out);
            }
        }
        Ok(())
    }

    /// Ends the stream, and returns all that was held back.
    pub fn finish(&mut self) -> Vec<u8> {
        let last_line = std::mem::take(&mut self.partial_line);
        let mut out = Vec::new();
        self.redact_line(&last_line, &mut out);
        out.extend(self.plain.release());
        let last_chunks = self.topics.finish();
        let is_mid_line = out.last().map_or(self.needs_newline, |&last| last != b'\n');
        if is_mid_line && !last_chunks.is_empty() {
            out.push(b'\n');
        }
        out.extend(last_chunks);
        out
    }

    fn redact_line(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        // Clients tolerate invalid UTF-8 and a byte-order mark. A line with those must therefore
        // still be read as a message, or an escaped key in it would get through.
        let line = String::from_utf8_lossy(bytes);
        let trimmed = line
            .trim_matches(|character: char| character.is_whitespace() || character == '\u{feff}');
        let message = serde_json::from_str::<&RawValue>(trimmed).ok();
        let Some(message) = message.filter(|_| trimmed.starts_with(['{', '['])) else {
            let text = self.plain.push(bytes);
            return self.write_plain(&text, out);
        };
        let text = self.plain.release();
        self.write_plain(&text, out);
        if std::mem::take(&mut self.needs_newline) {
            out.push(b'\n');
        }

        let mut edits = Edits::new(&line);
        let chunk_text = self.topics.follow(&Object::of(message), &mut edits, out);
        FieldRedactor { vault: &self.vault, edits: &mut edits, chunk_text }.redact(message);
        out.extend(edits.apply().as_ref().map_or(bytes, String::as_bytes));
    }

    fn write_plain(&mut self, text: &[u8], out: &mut Vec<u8>) {
        if let Some(&last) = text.last() {
            self.needs_newline = last != b'\n';
        }
        out.extend(text);
    }
}
