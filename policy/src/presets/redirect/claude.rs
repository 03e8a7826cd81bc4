//! Claude Code is redirected by variables, which each of its settings files can set under `env`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use common::paths;
use common::text::shown;
use serde_json::Value;

use super::reader::{Reader, fields};
use crate::settings::Format;

const MANAGED: &str = "/etc/claude-code";

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    let chosen = reader.path_in("CLAUDE_CONFIG_DIR");
    let own = chosen.clone().unwrap_or(reader.home().join(".claude"));
    let mut files = Vec::from(["settings.json", ".config.json"].map(|name| own.join(name)));
    files.push(chosen.unwrap_or(reader.home().into()).join(".claude.json"));
    for directory in reader.project_directories() {
        files.extend(
            ["settings.json", "settings.local.json"]
                .map(|name| directory.join(".claude").join(name)),
        );
    }
    let is_json = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "json");
    files.push(Path::new(MANAGED).join("managed-settings.json"));
    files.extend(paths::entries(Path::new(MANAGED).join("managed-settings.d")).filter(is_json));
    for given in reader.option(&["--settings"]) {
        match given.trim_start().starts_with('{') {
            true => take(
                reader,
                &Format::Json.parse(&given).context("--settings cannot be read")?,
                "--settings",
            ),
            false => files.push(reader.path(given)),
        }
    }
    for file in files {
        take(reader, &reader.settings(&file, Format::Json)?, &shown(&file));
    }
    Ok(())
}

fn take(reader: &mut Reader<'_>, settings: &Value, place: &str) {
    for (name, value) in fields(&settings["env"]).filter(|(_, value)| !value.is_null()) {
        reader.variable(name, &value.as_str().map_or_else(|| value.to_string(), Into::into), place);
    }
}
