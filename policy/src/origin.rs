//! Where a setting was written, and errors that point there.

use std::fmt::{self, Debug, Display};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use common::text::{escape, escape_path};

/// How many characters of a long line are quoted in front of the fault.
const MAX_CONTEXT_LEN: usize = 60;
/// How many characters of the fault itself are quoted.
const MAX_FAULT_LEN: usize = 120;

/// A policy file and its text. It has no `Debug`, because the text may hold a pasted secret.
pub struct SourceFile {
    pub(crate) path: PathBuf,
    pub(crate) text: String,
    /// Whether it is the personal policy, or a file that this extends.
    is_personal: bool,
    /// The offset of each line. `sandbox policy show` asks for the line of every rule.
    line_starts: OnceLock<Vec<usize>>,
}

/// Where a setting came from. It is displayed as `file:line:column`, as the flag, or as
/// `preset NAME`.
#[derive(Clone)]
pub enum Origin {
    /// A command-line flag with its argument.
    Flag(String),
    /// The preset of this name.
    Preset(&'static str),
    /// A range of bytes in a policy file.
    File(Arc<SourceFile>, Range<usize>),
}

/// A setting together with where it was written.
#[derive(Clone)]
pub struct Located<T> {
    /// The setting.
    pub value: T,
    /// Where it was written.
    pub origin: Origin,
}

/// An error that points at a setting:
///
/// ```text
/// /home/me/app/sandbox.toml:2:1: unknown key "alow": did you mean allow?
/// 2 | alow
///   | ^^^^
/// ```
///
/// The line is quoted only up to the end of the fault. After a wrong key, the rest of the line is
/// where a pasted secret would be.
#[derive(Debug)]
pub struct ErrorAt<E> {
    /// The setting that is wrong.
    pub origin: Origin,
    /// What is wrong with it.
    pub fault: Arc<E>,
    quotes_line: bool,
}

impl Origin {
    /// An error that points here, and quotes the line up to the end of this origin.
    pub fn error<E>(&self, fault: E) -> ErrorAt<E> {
        ErrorAt { origin: self.clone(), fault: Arc::new(fault), quotes_line: true }
    }

    /// An error that points here and quotes nothing, for a line of which any part may be a secret.
    pub(crate) fn unquoted_error<E>(&self, fault: E) -> ErrorAt<E> {
        ErrorAt { quotes_line: false, ..self.error(fault) }
    }

    /// Whether the setting is in the personal policy, or in a file that this extends.
    pub fn is_personal(&self) -> bool {
        matches!(self, Self::File(file, _) if file.is_personal)
    }

    pub(crate) fn holding<T>(&self, value: T) -> Located<T> {
        Located { value, origin: self.clone() }
    }
}

impl Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag(flag) => f.write_str(&escape(flag)),
            Self::Preset(name) => write!(f, "preset {name}"),
            Self::File(file, span) => {
                let (line, before) = file.line_before(span.start);
                write!(f, "{}:{line}:{}", escape_path(&file.path), before.chars().count() + 1)
            }
        }
    }
}

/// Prints the location only, and never the file's text.
impl Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl SourceFile {
    pub(crate) fn new(path: &Path, text: &str, is_personal: bool) -> Arc<Self> {
        let (path, text) = (path.into(), text.into());
        Arc::new(Self { path, text, is_personal, line_starts: OnceLock::new() })
    }

    /// The number of the line that holds `offset`, and that line's text up to `offset`.
    fn line_before(&self, offset: usize) -> (usize, &str) {
        let starts = self.line_starts.get_or_init(|| {
            let after_newlines = self.text.match_indices('\n').map(|(at, _)| at + 1);
            [0].into_iter().chain(after_newlines).collect()
        });
        let offset = self.text.floor_char_boundary(offset);
        let line = starts.partition_point(|&start| start <= offset);
        (line, &self.text[starts[line - 1]..offset])
    }

    /// `--policy` can name any file by mistake, such as a `.env` file. Only a TOML file is quoted.
    fn may_be_quoted(&self) -> bool {
        self.path.extension().is_some_and(|extension| extension == "toml")
    }

    /// Writes the line up to the end of `span`, with carets under `span`.
    fn quote(&self, span: &Range<usize>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, before) = self.line_before(span.start);
        let before = before.trim_start();
        // The earlier values of an inline table, as in `set = { TOKEN = "…", N = 1 }`, may be secrets.
        let before = match before.rsplit_once(',') {
            Some((earlier, last)) if earlier.contains('{') => last.trim_start(),
            _ => before,
        };
        let skipped = before.chars().count().saturating_sub(MAX_CONTEXT_LEN);
        let before = escape(&String::from_iter(before.chars().skip(skipped)));
        let fault = self.text.get(span.clone()).and_then(|fault| fault.lines().next());
        let fault = String::from_iter(fault.unwrap_or_default().chars().take(MAX_FAULT_LEN));
        let fault = escape(&fault);

        let margin = " ".repeat(line.to_string().len());
        let indent = " ".repeat(before.chars().count());
        let carets = "^".repeat(fault.chars().count().max(1));
        write!(f, "\n{line} | {before}{fault}\n{margin} | {indent}{carets}")
    }
}

impl<T> Located<T> {
    /// Converts the value. A failure becomes an error that points at the value's origin.
    pub fn try_map<U, E>(
        &self,
        convert: impl FnOnce(&T) -> Result<U, E>,
    ) -> Result<Located<U>, ErrorAt<E>> {
        match convert(&self.value) {
            Ok(value) => Ok(self.origin.holding(value)),
            Err(fault) => Err(self.origin.error(fault)),
        }
    }
}

impl<E: Display> Display for ErrorAt<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The alternate form makes an error that has a chain of causes print the whole chain.
        write!(f, "{}: {:#}", self.origin, self.fault)?;
        match &self.origin {
            Origin::File(file, span) if self.quotes_line && file.may_be_quoted() => {
                file.quote(span, f)
            }
            _ => Ok(()),
        }
    }
}

impl<E: Debug + Display> std::error::Error for ErrorAt<E> {}

/// A derived `Clone` would require `E: Clone`, which an I/O error is not.
impl<E> Clone for ErrorAt<E> {
    fn clone(&self) -> Self {
        let Self { origin, fault, quotes_line } = self;
        Self { origin: origin.clone(), fault: fault.clone(), quotes_line: *quotes_line }
    }
}
