//! Takes values from a file that a person has picked or pasted.
//!
//! A file often holds other keys too. So it is taken whole only if it is plainly one value, and
//! otherwise only the values of the names that are asked for are taken from it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use policy::settings::Format;
use secrets::{Name, SourceError, Value, dotenv};
use serde_json::Value as Json;

type Values = BTreeMap<String, String>;

/// The `type` of Google's credential files, each of which is one key as a whole.
const CREDENTIAL_FILES: [&str; 4] =
    ["authorized_user", "external_account", "impersonated_service_account", "service_account"];

/// The value of `wanted`, and of the other `names` that the file sets.
pub fn import(file: &[u8], wanted: &Name, names: &[Name]) -> Result<Values> {
    let text = str::from_utf8(file)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or(SourceError::NotText)?;
    let text = text.trim_start_matches('\u{feff}').trim();
    let lines = Vec::from_iter(text.split(['\r', '\n']));
    let whole = || -> Result<Values> {
        Value::of_any_length(file)?;
        Ok([(wanted.to_string(), text.replace("\r\n", "\n"))].into())
    };
    let table = |format: Format| {
        format
            .parse(text)
            .ok()
            .filter(|table| table.as_object().is_some_and(|fields| !fields.is_empty()))
    };
    let values = if text.starts_with('{')
        || text.starts_with('[') && Format::Json.parse(text).is_ok()
    {
        match Format::Json.parse(text)? {
            key if CREDENTIAL_FILES.iter().any(|kind| key["type"] == *kind) => whole()?,
            settings => from_settings(&settings, names)?,
        }
    } else if lines.iter().any(|line| is_assignment(line, names)) {
        let as_toml =
            |error| table(Format::Toml).map_or(Err(error), |toml| from_settings(&toml, names));
        from_dotenv(file, names).or_else(as_toml)?
    } else if text.starts_with("-----BEGIN ") {
        ensure!(is_only_pem(&lines), "it has other text beside its PEM blocks; give the key alone");
        whole()?
    } else if let Some(settings) = table(Format::Yaml).or_else(|| table(Format::Toml)) {
        from_settings(&settings, names)?
    } else if lines.len() == 1 && !text.starts_with("- ") {
        whole()?
    } else {
        bail!(
            "it is no single value, no PEM key and no table of settings in .env, JSON, YAML or TOML; give the value alone"
        )
    };
    ensure!(
        values.contains_key(wanted.as_str()),
        "it has settings, but no value for {wanted}; give the value alone, or store the whole file with: sandbox secret set {wanted} --in body < FILE"
    );
    Ok(values)
}

fn is_only_pem(lines: &[&str]) -> bool {
    let mut is_in_block = false;
    let mut fits = |line: &str| {
        let fits = is_in_block || line.is_empty() || line.starts_with("-----BEGIN ");
        is_in_block =
            !line.is_empty() && !line.contains("-----END ") || line.is_empty() && is_in_block;
        fits
    };
    lines.iter().all(|line| fits(line.trim()))
        && lines.last().is_some_and(|last| last.ends_with("-----"))
}

fn from_dotenv(file: &[u8], names: &[Name]) -> Result<Values> {
    let mut values = Values::new();
    for assignment in dotenv::parse(file)?.iter().filter(|assignment| !assignment.value.is_empty())
    {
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
    Ok(values)
}

fn from_settings(settings: &Json, names: &[Name]) -> Result<Values> {
    let mut values = Values::new();
    for name in names {
        let found = texts_under(settings, name.as_str());
        ensure!(
            found.len() < 2,
            "it has {} different values for {name}; paste the one that you mean",
            found.len()
        );
        values.extend(found.first().map(|text| (name.to_string(), text.trim().into())));
    }
    Ok(values)
}

/// The strings of all fields with this name, in any case and at any depth.
fn texts_under<'a>(settings: &'a Json, name: &str) -> BTreeSet<&'a str> {
    let of_field = |(key, value): (&String, &'a Json)| match value.as_str() {
        Some(text) if key.eq_ignore_ascii_case(name) && !text.is_empty() => [text].into(),
        _ => texts_under(value, name),
    };
    let in_items =
        settings.as_array().into_iter().flatten().flat_map(|item| texts_under(item, name));
    settings.as_object().into_iter().flatten().flat_map(of_field).chain(in_items).collect()
}

/// One that is commented out shows the kind of file too. The padding of base64 has nothing after it.
fn is_assignment(line: &str, names: &[Name]) -> bool {
    let Some((before, value)) = line.split_once('=') else { return false };
    let before = before.trim().trim_start_matches(['#', ' ']);
    let name = before.trim_start_matches("export").trim_start().parse::<Name>();
    let has_value = !value.trim().trim_end_matches('=').is_empty();
    name.is_ok_and(|name| names.contains(&name) || name.is_conventional() && has_value)
}
