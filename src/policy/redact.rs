//! Reads `[redact]`.

use anyhow::{Result, anyhow, bail};
use secrets::redact::Rules;

use super::document::Node;

#[derive(Default)]
pub struct Redaction {
    pub rules: Rules,
    /// Where each pattern was written. Its text is never shown, as it may be a secret itself.
    pub places: Vec<String>,
    /// How the command's output is redacted, if it is.
    pub output: Option<Format>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Acp,
}

/// An error gives its place, and does not quote the line, which may hold a pattern.
pub fn read(table: &Node<'_>, redaction: &mut Redaction) -> Result<()> {
    let unquoted =
        |error: anyhow::Error| anyhow!("{}", error.to_string().lines().next().unwrap_or_default());
    read_fields(table, redaction).map_err(unquoted)
}

fn read_fields(table: &Node<'_>, redaction: &mut Redaction) -> Result<()> {
    for field in table.fields(&["patterns", "replacement", "output"])? {
        match field.key {
            "patterns" => {
                for entry in field.strings()? {
                    redaction.rules.patterns.push(entry.try_map(|text| text.parse())?.value);
                    redaction.places.push(entry.origin.place());
                }
            }
            "replacement" => redaction.rules.replacement = field.string()?.value.into(),
            _ => {
                redaction.output = match (field.boolean(), field.string()) {
                    (Ok(is_on), _) => is_on.then_some(Format::Text),
                    (_, Ok(text)) if text.value == "acp" => Some(Format::Acp),
                    _ => bail!(field.origin.error("output is false, true or \"acp\"")),
                }
            }
        }
    }
    Ok(())
}
