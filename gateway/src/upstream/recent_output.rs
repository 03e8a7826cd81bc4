//! Keeps the last lines that a server's process has printed, to explain a failure with.

use std::collections::VecDeque;
use std::fmt;

use crate::framing::{Line, is_blank};

const MAX_LINES: usize = 20;
/// A longer line is left out whole. Cutting it could split a secret's value, and the scrubber,
/// which runs later, would not recognize the half that is left.
pub(super) const MAX_LINE_BYTES: usize = 1000;

/// Lines of standard error, and those of standard output that were not messages.
///
/// Its `Display` is a suffix for an error message, and is empty if there are no lines.
#[derive(Clone, Debug, Default)]
pub(crate) struct RecentOutput(VecDeque<String>);

impl RecentOutput {
    pub fn push(&mut self, line: Line) {
        let text = match line {
            Ok(line) if line.len() <= MAX_LINE_BYTES => {
                if is_blank(&line) {
                    return;
                }
                String::from_utf8_lossy(&line).trim_end().into()
            }
            _ => "(a long line)".into(),
        };
        if self.0.len() == MAX_LINES {
            self.0.pop_front();
        }
        self.0.push_back(text);
    }
}

impl fmt::Display for RecentOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.0.is_empty() {
            f.write_str("; its last words:")?;
        }
        self.0.iter().try_for_each(|line| write!(f, "\n{line}"))
    }
}
