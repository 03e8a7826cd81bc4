//! Extracts values from a file that the user has picked or pasted on the form.
//!
//! Such a file often holds other keys too. So it is taken whole only if it is clearly a single value.
//! Otherwise only the values of the names on the form are taken from it.

use std::collections::{BTreeMap, BTreeSet};

use policy::settings::{Format, SyntaxError};
use secrets::{Name, SourceError, Value, dotenv};
use serde_json::Value as Json;

/// Why no value was taken from a file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ImportError {
    #[error("it has other text beside its PEM blocks; give the key alone")]
    TextBesidePem,
    #[error(
        "it is no single value, no PEM key and no table of settings in .env, JSON, YAML or TOML; give the value alone"
    )]
    UnknownFormat,
    #[error(
        "it has settings, but no value for {0}; give the value alone, or store the whole file with: sandbox secret set {0} --in body < FILE"
    )]
    NoValue(Name),
    #[error("{name} on line {line} refers to another variable; paste the value itself")]
    RefersToVariable { name: Name, line: usize },
    #[error("it has {count} different values for {name}; paste the one that you mean")]
    SeveralValues { name: Name, count: usize },
    #[error(transparent)]
    Value(#[from] SourceError),
    #[error(transparent)]
    Settings(#[from] SyntaxError),
    #[error(transparent)]
    Dotenv(#[from] dotenv::Error),
}

/// Values by the names of their keys.
type Values = BTreeMap<String, String>;

/// The `type` fields of Google's credential files. Such a JSON file is one key as a whole.
const CREDENTIAL_FILES: [&str; 4] =
    ["authorized_user", "external_account", "impersonated_service_account", "service_account"];

/// Returns the value of `wanted`, and the values of any other `names` that `file` sets, by name.
///
/// The file can be a single value, a PEM key, or settings in `.env`, JSON, YAML or TOML format. It is
/// an error if the file has no value for `wanted`.
pub fn import(file: &[u8], wanted: &Name, names: &[Name]) -> Result<Values, ImportError> {
    let text = str::from_utf8(file)
        .ok()
        .filter(|text| !text.contains('\0'))
        .ok_or(SourceError::NotText)?;
    let text = text.trim_start_matches('\u{feff}').trim();
    let lines = Vec::from_iter(text.split(['\r', '\n']));
    let whole_file = || -> Result<Values, ImportError> {
        Value::of_any_length(file)?;
        Ok([(wanted.to_string(), text.replace("\r\n", "\n"))].into())
    };
    let parse_table = |format: Format| {
        format
            .parse(text)
            .ok()
            .filter(|table| table.as_object().is_some_and(|fields| !fields.is_empty()))
    };
    let values = if text.starts_with('{')
        || text.starts_with('[') && Format::Json.parse(text).is_ok()
    {
        match Format::Json.parse(text)? {
            json if CREDENTIAL_FILES.iter().any(|kind| json["type"] == *kind) => whole_file()?,
            settings => from_settings(&settings, names)?,
        }
    } else if lines.iter().any(|line| is_assignment(line, names)) {
        let as_toml = |error| {
            parse_table(Format::Toml).map_or(Err(error), |toml| from_settings(&toml, names))
        };
        from_dotenv(file, names).or_else(as_toml)?
    } else if text.starts_with("-----BEGIN ") {
        if !is_only_pem(&lines) {
            return Err(ImportError::TextBesidePem);
        }
        whole_file()?
    } else if let Some(settings) = parse_table(Format::Yaml).or_else(|| parse_table(Format::Toml)) {
        from_settings(&settings, names)?
    } else if lines.len() == 1 && !text.starts_with("- ") {
        whole_file()?
    } else {
        return Err(ImportError::UnknownFormat);
    };
    if !values.contains_key(wanted.as_str()) {
        return Err(ImportError::NoValue(wanted.clone()));
    }
    Ok(values)
}

/// Whether the lines are complete PEM blocks, with nothing but blank lines between them.
fn is_only_pem(lines: &[&str]) -> bool {
    let mut is_in_block = false;
    for line in lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty()) {
        if !is_in_block && !line.starts_with("-----BEGIN ") {
            return false;
        }
        is_in_block = !line.contains("-----END ");
    }
    lines.last().is_some_and(|last| last.ends_with("-----"))
}

fn from_dotenv(file: &[u8], names: &[Name]) -> Result<Values, ImportError> {
    let mut values = Values::new();
    for assignment in dotenv::parse(file)?.iter().filter(|assignment| !assignment.value.is_empty())
    {
        let Some(name) = assignment.name.as_ref().filter(|name| names.contains(name)) else {
            continue;
        };
        if assignment.refers_to_another() {
            return Err(ImportError::RefersToVariable {
                name: name.clone(),
                line: assignment.line,
            });
        }
        values.insert(name.to_string(), assignment.value.to_string());
    }
    Ok(values)
}

/// Takes the values of `names` from parsed JSON, YAML or TOML.
fn from_settings(settings: &Json, names: &[Name]) -> Result<Values, ImportError> {
    let mut values = Values::new();
    for name in names {
        let found = strings_named(settings, name.as_str());
        if found.len() > 1 {
            return Err(ImportError::SeveralValues { name: name.clone(), count: found.len() });
        }
        values.extend(found.first().map(|text| (name.to_string(), text.trim().into())));
    }
    Ok(values)
}

/// The non-empty strings of all fields called `name`, in upper or lower case and at any depth.
fn strings_named<'a>(settings: &'a Json, name: &str) -> BTreeSet<&'a str> {
    let in_field = |(key, value): (&String, &'a Json)| match value.as_str() {
        Some(text) if key.eq_ignore_ascii_case(name) && !text.is_empty() => [text].into(),
        _ => strings_named(value, name),
    };
    match settings {
        Json::Object(fields) => fields.iter().flat_map(in_field).collect(),
        Json::Array(items) => items.iter().flat_map(|item| strings_named(item, name)).collect(),
        _ => BTreeSet::new(),
    }
}

/// Whether a line looks like `NAME=value`. A line that is commented out counts, as it still shows that
/// this is a `.env` file. A line of base64 does not count, as nothing follows its `=` padding.
fn is_assignment(line: &str, names: &[Name]) -> bool {
    let Some((before, value)) = line.split_once('=') else { return false };
    let before = before.trim().trim_start_matches(['#', ' ']);
    let name = before.trim_start_matches("export").trim_start().parse::<Name>();
    let has_value = !value.trim().trim_end_matches('=').is_empty();
    name.is_ok_and(|name| names.contains(&name) || name.is_conventional() && has_value)
}
