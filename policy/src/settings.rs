//! Decodes and parses settings files, ours and other programs'. No error quotes a file, because it
//! may hold keys.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use common::paths;
use common::text::escape_path;
use serde_json::Value;

/// The language that a file is written in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    /// JSON, in which comments and trailing commas are allowed.
    Json,
    /// TOML.
    Toml,
    /// YAML.
    Yaml,
}

/// A text is not valid in its [`Format`].
#[derive(Debug, thiserror::Error)]
pub struct SyntaxError {
    format: Format,
    line: Option<usize>,
}

/// Why a file gives no text.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ReadError {
    #[error("cannot read {}: {cause}", escape_path(.path))]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is not UTF-8 text: save it as UTF-8", escape_path(.0))]
    NotText(PathBuf),
}

impl Format {
    /// Parses a file's text. An empty text gives null or an empty table.
    pub fn parse(self, text: &str) -> Result<Value, SyntaxError> {
        let text = text.trim_start_matches('\u{feff}');
        let line_at = |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let parsed = match self {
            Self::Json => jsonc_parser::parse_to_serde_value(text, &Default::default())
                .map_err(|error| Some(error.line_display())),
            Self::Toml => {
                toml::from_str(text).map_err(|error| error.span().map(|span| line_at(span.start)))
            }
            Self::Yaml => serde_saphyr::from_str(text)
                .map_err(|error| error.location().map(|location| location.line() as usize)),
        };
        parsed.map_err(|line| SyntaxError { format: self, line })
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.format {
            Format::Json => "it is not valid JSON",
            Format::Toml => "it is not valid TOML",
            Format::Yaml => "it is not valid YAML",
        })?;
        self.line.map_or(Ok(()), |line| write!(f, " at line {line}"))
    }
}

/// Returns the bytes of the file at `path` as text, without a byte-order mark.
pub fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str, ReadError> {
    // UTF-16 can be valid UTF-8 too, with a NUL beside each letter.
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains('\0') => Ok(text.trim_start_matches('\u{feff}')),
        _ => Err(ReadError::NotText(path.into())),
    }
}

/// Reads and decodes the file at `real`. An error calls the file `path`, as the user knows it.
pub(crate) fn read_text(path: &Path, real: &Path, max_megabytes: u64) -> Result<String, ReadError> {
    let bytes = paths::read(real, max_megabytes)
        .map_err(|cause| ReadError::Io { path: path.into(), cause })?;
    Ok(decode(path, &bytes)?.into())
}
