//! Claude Code is redirected by variables, which each of its settings files can set under `env`.

use std::path::{Path, PathBuf};

use common::paths;
use common::text::escape_path;
use serde_json::Value;

use super::reader::{Reader, RedirectError, Result, fields};
use crate::settings::Format;

const MANAGED: &str = "/etc/claude-code";

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    let config_dir = reader.path_in("CLAUDE_CONFIG_DIR");
    let directory = config_dir.clone().unwrap_or(reader.home().join(".claude"));
    let mut files = vec![
        directory.join("settings.json"),
        directory.join(".config.json"),
        config_dir.unwrap_or(reader.home().into()).join(".claude.json"),
    ];
    for directory in reader.project_directories() {
        files.extend(
            ["settings.json", "settings.local.json"]
                .map(|name| directory.join(".claude").join(name)),
        );
    }
    let is_json = |path: &PathBuf| path.extension().is_some_and(|kind| kind == "json");
    files.push(Path::new(MANAGED).join("managed-settings.json"));
    files.extend(paths::entries(Path::new(MANAGED).join("managed-settings.d")).filter(is_json));
    // --settings takes JSON itself, or the path of a file.
    for value in reader.option(&["--settings"]) {
        if value.trim_start().starts_with('{') {
            let unreadable =
                |cause| RedirectError::Inline { option_or_variable: "--settings", cause };
            note_variables(reader, &Format::Json.parse(&value).map_err(unreadable)?, "--settings");
        } else {
            files.push(reader.path(value));
        }
    }
    for file in files {
        note_variables(reader, &reader.settings(&file, Format::Json)?, &escape_path(&file));
    }
    Ok(())
}

fn note_variables(reader: &mut Reader<'_>, settings: &Value, source: &str) {
    for (name, value) in fields(&settings["env"]).filter(|(_, value)| !value.is_null()) {
        reader.variable(
            name,
            &value.as_str().map_or_else(|| value.to_string(), Into::into),
            source,
        );
    }
}
