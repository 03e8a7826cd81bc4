//! Where a setting was written, so that an error can point at it.

use std::fmt::Display;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use common::text::shown;

/// How much of a long line is shown on each side of the fault.
const CONTEXT: usize = 60;

pub struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

#[derive(Clone)]
pub enum Origin {
    /// A flag with its argument.
    Flag(String),
    File(Arc<SourceFile>, Range<usize>),
}

#[derive(Clone)]
pub struct Located<T> {
    pub value: T,
    pub origin: Origin,
}

impl Origin {
    /// The message with its place, and the line up to the end of the fault. What follows the fault
    /// is left out: after a wrong key, that is where a pasted secret would be.
    pub fn error(&self, message: impl Display) -> anyhow::Error {
        let text = format!("{}: {message:#}", self.place());
        match self {
            Self::File(file, span) if file.path.extension().is_some_and(|kind| kind == "toml") => {
                let (number, before) = file.line_before(span.start);
                let before = before.trim_start();
                let skipped = before.chars().count().saturating_sub(CONTEXT);
                let before =
                    common::text::escape(&before.chars().skip(skipped).collect::<String>());
                let fault = file.text.get(span.clone()).and_then(|fault| fault.lines().next());
                let fault = common::text::escape(
                    &fault.unwrap_or_default().chars().take(2 * CONTEXT).collect::<String>(),
                );
                let (margin, indent) =
                    (" ".repeat(number.to_string().len()), " ".repeat(before.chars().count()));
                let carets = "^".repeat(fault.chars().count().max(1));
                anyhow!("{text}\n{number} | {before}{fault}\n{margin} | {indent}{carets}")
            }
            _ => anyhow!(text),
        }
    }

    /// The message with its place, and no quote. For a line that may be a secret as a whole.
    pub fn unquoted_error(&self, message: impl Display) -> anyhow::Error {
        anyhow!("{}: {message:#}", self.place())
    }

    /// `file:line:column`, or the flag.
    pub fn place(&self) -> String {
        match self {
            Self::Flag(flag) => common::text::escape(flag),
            Self::File(file, span) => {
                let (number, before) = file.line_before(span.start);
                format!("{}:{number}:{}", shown(&file.path), before.chars().count() + 1)
            }
        }
    }

    pub fn holding<T>(&self, value: T) -> Located<T> {
        Located { value, origin: self.clone() }
    }
}

impl SourceFile {
    /// The number of the line that holds `offset`, and its text up to there.
    fn line_before(&self, offset: usize) -> (usize, &str) {
        let before = &self.text[..self.text.floor_char_boundary(offset)];
        (before.matches('\n').count() + 1, before.rsplit('\n').next().unwrap_or_default())
    }
}

impl<T> Located<T> {
    /// Converts the value, and blames a failure on its place.
    pub fn try_map<U, E: Display>(
        &self,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> anyhow::Result<Located<U>> {
        match convert(&self.value) {
            Ok(value) => Ok(self.origin.holding(value)),
            Err(error) => Err(self.origin.error(error)),
        }
    }
}
