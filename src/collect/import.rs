//! Takes values from a file that a person has picked: one bare value, or a `.env` file.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use secrets::{Name, Value, dotenv};

/// The value of `wanted`, and of the other `names` that the file sets.
pub fn import(file: &[u8], wanted: &Name, names: &[Name]) -> Result<BTreeMap<String, String>> {
    let text = String::from_utf8_lossy(file);
    let text = text.trim_start_matches('\u{feff}').trim();
    if !text.split(['\r', '\n']).any(|line| is_assignment(line, names)) {
        Value::new(file)?;
        return Ok([(wanted.to_string(), text.replace("\r\n", "\n"))].into());
    }
    let mut values = BTreeMap::new();
    for assignment in dotenv::parse(file)?.iter().filter(|own| !own.value.is_empty()) {
        let Some(name) = assignment.name.as_ref().filter(|name| names.contains(name)) else {
            continue;
        };
        ensure!(
            !assignment.refers_to_another(),
            "{name} on line {} refers to another variable; paste the value itself",
            assignment.line
        );
        values.insert(name.to_string(), assignment.value.to_string());
    }
    ensure!(values.contains_key(wanted.as_str()), "it has variables, but no value for {wanted}");
    Ok(values)
}

/// One that is commented out shows the kind of file too. The padding of base64 has nothing after it.
fn is_assignment(line: &str, names: &[Name]) -> bool {
    let Some((before, value)) = line.split_once('=') else { return false };
    let before = before.trim().trim_start_matches(['#', ' ']);
    let name = before.trim_start_matches("export").trim_start().parse::<Name>();
    let has_value = !value.trim().trim_end_matches('=').is_empty();
    name.is_ok_and(|name| names.contains(&name) || name.is_conventional() && has_value)
}
