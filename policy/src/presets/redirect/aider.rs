//! Aider is redirected by variables, which its options, its YAML files and `.env` files can set.

use std::path::{Path, PathBuf};

use common::text::escape_path;
use serde_json::Value;

use super::reader::{Reader, Result, Variable, items};
use crate::settings::Format;

/// An option of Aider's that can send a key elsewhere.
#[derive(Clone, Copy)]
enum Setting {
    OpenaiApiBase,
    SetEnv,
    EnvFile,
    ModelSettingsFile,
}

const SETTINGS: [(Setting, &str); 4] = [
    (Setting::OpenaiApiBase, "openai-api-base"),
    (Setting::SetEnv, "set-env"),
    (Setting::EnvFile, "env-file"),
    (Setting::ModelSettingsFile, "model-settings-file"),
];

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    reader.redirecting.extend(SETTINGS.map(|(_, option)| variable_of(option)));
    let directories = [reader.project_directories(), vec![reader.home().into()]].concat();
    let files_named =
        |name| Vec::from_iter(directories.iter().map(|directory| directory.join(name)));

    let mut configs: Vec<PathBuf> = files_named(".aider.conf.yml");
    configs.extend(reader.option(&["--config", "-c"]).iter().map(|file| reader.path(file)));
    for file in configs {
        let config = reader.settings(&file, Format::Yaml)?;
        for (setting, option) in SETTINGS {
            for value in items(&config[option]).iter().filter_map(Value::as_str) {
                note(reader, setting, value, &escape_path(&file))?;
            }
        }
    }
    files_named(".env").iter().try_for_each(|file| reader.dotenv(file))?;
    for (setting, option) in SETTINGS {
        let (flag, variable) = (format!("--{option}"), variable_of(option));
        for value in reader.option(&[&flag]) {
            note(reader, setting, &value, &flag)?;
        }
        if let Ok(value) = std::env::var(&variable) {
            note(reader, setting, &value, &variable)?;
        }
    }
    // A .env file can set an option too.
    for Variable { name, value, source } in reader.found.variables.clone() {
        if let Some((setting, _)) = SETTINGS.iter().find(|(_, option)| variable_of(option) == name)
        {
            note(reader, *setting, &value, &source)?;
        }
    }
    files_named(".aider.model.settings.yml").iter().try_for_each(|file| read_models(reader, file))
}

/// The variable that sets an option.
fn variable_of(option: &str) -> String {
    format!("AIDER_{}", option.to_uppercase().replace('-', "_"))
}

/// `source` is the path of the file, the option or the variable that gives `value`.
fn note(reader: &mut Reader<'_>, setting: Setting, value: &str, source: &str) -> Result<()> {
    match setting {
        Setting::OpenaiApiBase => {
            let is_file = source.starts_with('/');
            let name = if is_file { format!("openai-api-base in {source}") } else { source.into() };
            reader.address(Some("openai"), &value.into(), name);
        }
        Setting::SetEnv => {
            if let Some((name, value)) = value.split_once('=') {
                reader.variable(name.trim(), value, source);
            }
        }
        Setting::EnvFile => reader.dotenv(&reader.path(value))?,
        Setting::ModelSettingsFile => read_models(reader, &reader.path(value))?,
    }
    Ok(())
}

/// Notes each model's `api_base`. A model's name usually starts with its provider's. If it does not,
/// Aider picks the provider, so the address counts for every key.
fn read_models(reader: &mut Reader<'_>, file: &Path) -> Result<()> {
    for model in items(&reader.settings(file, Format::Yaml)?) {
        let provider = match model["name"].as_str().unwrap_or_default().split_once('/') {
            None | Some(("aider", _)) => None,
            Some(("gemini", _)) => Some("google"),
            Some((provider, _)) => Some(provider),
        };
        reader.address(
            provider,
            &model["extra_params"]["api_base"],
            format!("api_base in {}", escape_path(file)),
        );
    }
    Ok(())
}
