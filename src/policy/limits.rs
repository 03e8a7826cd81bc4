//! Reads `[limits]`.

use anyhow::{Result, ensure};
use launcher::Limits;
use secrets::Interval;

use super::document::Node;

/// With less, no program gets as far as an error message.
const LEAST_MEMORY: u64 = 16 << 20;

pub fn read(table: &Node<'_>, limits: &mut Limits) -> Result<()> {
    for field in table.fields(&["time", "memory", "processes"])? {
        ensure!(
            field.key == "processes" || field.count().is_err(),
            field.origin.error("give a unit, in quotes, as in time = \"2h\" or memory = \"512M\"")
        );
        match field.key {
            "time" => limits.time = Some(field.parsed::<Interval>()?.0),
            "memory" => {
                let expected = "expected a size of 16M or more, such as \"512M\" or \"4G\"";
                let bytes = field.string()?.try_map(|text| size(text).ok_or(expected))?;
                ensure!(bytes.value >= LEAST_MEMORY, bytes.origin.error(expected));
                limits.memory = Some(bytes.value);
            }
            _ => limits.processes = Some(field.count()?),
        }
    }
    Ok(())
}

/// Units are powers of 1,024, however they are spelt.
pub fn size(text: &str) -> Option<u64> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let shift = match &*unit.to_ascii_uppercase() {
        "M" | "MB" | "MIB" => 20,
        "G" | "GB" | "GIB" => 30,
        _ => return None,
    };
    let bytes = number.trim().parse::<f64>().ok()? * (1u64 << shift) as f64;
    (bytes < i64::MAX as f64).then_some(bytes as u64)
}
