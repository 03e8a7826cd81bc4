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

pub fn read(table: &Node<'_>, redaction: &mut Redaction) -> Result<()> {
    for field in table.fields(&["patterns", "replacement", "output"])? {
        match field.key {
            "patterns" => {
                for entry in field.strings()? {
                    let place = entry.origin.place();
                    let pattern = entry.value.parse().map_err(|error| anyhow!("{place}: {error}"));
                    redaction.rules.patterns.push(pattern?);
                    redaction.places.push(place);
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
