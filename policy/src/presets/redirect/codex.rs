//! Codex is redirected by its config, the profile in use and `--config`. A project's config cannot do so.

use std::path::PathBuf;

use common::paths;
use common::text::escape_path;
use serde_json::{Value, json};

use super::reader::{Reader, Result, fields};
use crate::settings::Format;

const SYSTEM: [&str; 2] = ["/etc/codex/config.toml", "/etc/codex/managed_config.toml"];

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    let home = reader.path_in("CODEX_HOME").unwrap_or(reader.home().join(".codex"));
    reader.dotenv(&home.join(".env"))?;
    // Each layer is a table of settings, with the file or the option that it comes from.
    let mut layers = Vec::from_iter(
        reader
            .option(&["--config", "-c"])
            .iter()
            .map(|text| (parse_override(text), "--config".to_owned())),
    );
    for file in SYSTEM.map(PathBuf::from).into_iter().chain([home.join("config.toml")]) {
        layers.push((reader.settings(&file, Format::Toml)?, escape_path(&file)));
    }

    let mut chosen = reader.option(&["--profile", "-p"]);
    chosen.extend(layers.iter().filter_map(|(layer, _)| layer["profile"].as_str().map(Into::into)));
    // If the arguments are unknown, any profile may be in use.
    let is_in_use =
        |name: &str| reader.arguments.is_none() || chosen.iter().any(|chosen| chosen == name);
    let mut profiles = Vec::new();
    for (layer, source) in &layers {
        let tables = fields(&layer["profiles"]).filter(|(name, _)| is_in_use(name));
        profiles.extend(tables.map(|(_, table)| (table.clone(), format!("a profile in {source}"))));
    }
    for file in paths::entries(&home) {
        let name = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".config.toml"));
        if name.is_some_and(is_in_use) {
            profiles.push((reader.settings(&file, Format::Toml)?, escape_path(&file)));
        }
    }
    layers.extend(profiles);

    for (layer, source) in &layers {
        reader.address(None, &layer["openai_base_url"], format!("openai_base_url in {source}"));
        let Some(provider) = layer["model_provider"].as_str().filter(|name| *name != "openai")
        else {
            continue;
        };
        let mut urls =
            layers.iter().map(|(layer, _)| &layer["model_providers"][provider]["base_url"]);
        match urls.find(|url| url.is_string()) {
            Some(url) => reader.address(None, url, format!("model_provider in {source}")),
            None => reader.other_service(format!("model_provider in {source}")),
        }
    }
    if reader.arguments.iter().flatten().any(|word| word == "--oss") {
        reader.other_service("--oss".into());
    }
    Ok(())
}

/// Parses the `KEY=VALUE` of `--config`. A value that is not TOML is a string.
fn parse_override(text: &str) -> Value {
    let (key, value) = text.split_once('=').unwrap_or_default();
    let as_string =
        || key.trim().rsplit('.').fold(json!(value.trim()), |inner, name| json!({ name: inner }));
    Format::Toml.parse(text).unwrap_or_else(|_| as_string())
}
