//! Reads other programs' settings files. No error quotes a file, since it may hold keys.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use common::text::shown;
use serde_json::Value;

/// The language that a file is written in.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// Comments and trailing commas are allowed.
    Json,
    Toml,
    Yaml,
}

impl Format {
    /// A file with nothing in it gives null, or an empty table.
    pub fn parse(self, text: &str) -> Result<Value> {
        let text = text.trim_start_matches('\u{feff}');
        let (name, parsed) = match self {
            Self::Json => {
                let parsed = jsonc_parser::parse_to_serde_value(text, &Default::default());
                ("JSON", parsed.map_err(|error| Some(error.line_display())))
            }
            Self::Toml => {
                let line = |at: std::ops::Range<usize>| {
                    text.bytes().take(at.start).filter(|&byte| byte == b'\n').count() + 1
                };
                ("TOML", toml::from_str(text).map_err(|error| error.span().map(line)))
            }
            Self::Yaml => {
                let parsed = serde_saphyr::from_str(text);
                ("YAML", parsed.map_err(|error| error.location().map(|at| at.line() as usize)))
            }
        };
        let place =
            |line: Option<usize>| line.map(|line| format!(" at line {line}")).unwrap_or_default();
        parsed.map_err(|line| anyhow!("it is not valid {name}{}", place(line)))
    }
}

/// A policy file's text, without a byte-order mark.
pub fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("{} is not UTF-8 text: save it as UTF-8", shown(path)))?;
    Ok(text.trim_start_matches('\u{feff}'))
}
