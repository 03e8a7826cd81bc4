//! Aider is redirected by variables, which its options, its YAML files and `.env` files can set.

use std::path::{Path, PathBuf};

use anyhow::Result;
use common::text::shown;
use serde_json::Value;

use super::reader::{Reader, items};
use crate::settings::Format;

const OPTIONS: [&str; 4] = ["openai-api-base", "set-env", "env-file", "model-settings-file"];

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    reader.redirecting.extend(OPTIONS.map(variable_of));
    let directories = [reader.project_directories(), vec![reader.home().into()]].concat();
    let named = |name| Vec::from_iter(directories.iter().map(|place| place.join(name)));
    let mut configs: Vec<PathBuf> = named(".aider.conf.yml");
    configs.extend(reader.option(&["--config", "-c"]).iter().map(|file| reader.path(file)));
    for file in configs {
        let settings = reader.settings(&file, Format::Yaml)?;
        for option in OPTIONS {
            let mut values = items(&settings[option]).iter().filter_map(Value::as_str);
            values.try_for_each(|value| take(reader, option, value, &shown(&file)))?;
        }
    }
    named(".env").iter().try_for_each(|file| reader.dotenv(file))?;
    for option in OPTIONS {
        let (flag, variable) = (format!("--{option}"), variable_of(option));
        reader.option(&[&flag]).iter().try_for_each(|value| take(reader, option, value, &flag))?;
        std::env::var(&variable)
            .iter()
            .try_for_each(|value| take(reader, option, value, &variable))?;
    }
    // A .env file can set an option too.
    for (name, value, place) in reader.found.variables.clone() {
        let mut options = OPTIONS.iter().filter(|option| variable_of(option) == name);
        options.try_for_each(|option| take(reader, option, &value, &place))?;
    }
    named(".aider.model.settings.yml").iter().try_for_each(|file| models(reader, file))
}

fn variable_of(option: &str) -> String {
    format!("AIDER_{}", option.to_uppercase().replace('-', "_"))
}

fn take(reader: &mut Reader<'_>, option: &str, value: &str, place: &str) -> Result<()> {
    match option {
        "openai-api-base" => {
            let is_file = !place.starts_with("--") && !place.starts_with("AIDER_");
            let place = if is_file { format!("{option} in {place}") } else { place.into() };
            reader.address(Some("openai"), &value.into(), place)
        }
        "set-env" => value
            .split_once('=')
            .into_iter()
            .for_each(|(name, value)| reader.variable(name.trim(), value, place)),
        "env-file" => reader.dotenv(&reader.path(value))?,
        _ => models(reader, &reader.path(value))?,
    }
    Ok(())
}

/// A model's name starts with its provider's, or else is left to Aider to tell.
fn models(reader: &mut Reader<'_>, file: &Path) -> Result<()> {
    for model in items(&reader.settings(file, Format::Yaml)?) {
        let provider = match model["name"].as_str().unwrap_or_default().split_once('/') {
            None | Some(("aider", _)) => None,
            Some(("gemini", _)) => Some("google"),
            Some((provider, _)) => Some(provider),
        };
        reader.address(
            provider,
            &model["extra_params"]["api_base"],
            format!("api_base in {}", shown(file)),
        );
    }
    Ok(())
}
