//! OpenCode is redirected by the `provider` table of its settings, which are JSON with comments.

use std::path::PathBuf;

use common::text::escape_path;
use serde_json::Value;

use super::reader::{Reader, RedirectError, Result, fields, items};
use crate::settings::{Format, SyntaxError};

const SYSTEM: &str = "/etc/opencode";
const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    let config_dir = reader.project.state.config.join("opencode");
    let mut directories =
        vec![config_dir.clone(), reader.home().join(".opencode"), PathBuf::from(SYSTEM)];
    directories.extend(reader.path_in("OPENCODE_CONFIG_DIR"));
    directories.extend(
        reader
            .project_directories()
            .into_iter()
            .flat_map(|directory| [directory.join(".opencode"), directory]),
    );
    let files = directories
        .iter()
        .flat_map(|directory| ["opencode.json", "opencode.jsonc"].map(|name| directory.join(name)));
    for file in
        files.chain([config_dir.join("config.json")]).chain(reader.path_in("OPENCODE_CONFIG"))
    {
        note_providers(
            reader,
            &reader.file(&file, |text| Ok(parse(text)?))?.unwrap_or_default(),
            &escape_path(&file),
        );
    }
    if let Ok(text) = std::env::var(CONTENT) {
        let unreadable = |cause| RedirectError::Inline { option_or_variable: CONTENT, cause };
        note_providers(reader, &parse(&text).map_err(unreadable)?, CONTENT);
    }
    Ok(())
}

/// OpenCode replaces `{env:NAME}` before it parses, so such a reference can stand outside a string.
/// A reference to a key is not replaced here, because it says which key that provider gets.
fn parse(text: &str) -> Result<Value, SyntaxError> {
    let mut parts = text.split("{env:");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part.split_once('}').filter(|(name, _)| !name.ends_with("_API_KEY")) {
            Some((name, rest)) => expanded += &(std::env::var(name).unwrap_or_default() + rest),
            None => expanded += &format!("{{env:{part}"),
        }
    }
    Format::Json.parse(&expanded)
}

fn note_providers(reader: &mut Reader<'_>, settings: &Value, source: &str) {
    for (name, provider) in fields(&settings["provider"]) {
        // A provider of any name can take another provider's key, through `env` or `{env:NAME}`.
        let options = provider["options"].to_string();
        let referred = options.split("{env:").skip(1).filter_map(|rest| rest.split('}').next());
        let keys = items(&provider["env"])
            .iter()
            .filter_map(Value::as_str)
            .chain(referred)
            .chain([if name.starts_with("opencode") { "opencode-api" } else { name }]);
        let of_models = fields(&provider["models"]).map(|(_, model)| &model["provider"]["api"]);
        let urls = Vec::from_iter(
            [&provider["options"]["baseURL"], &provider["api"]].into_iter().chain(of_models),
        );
        for key in keys {
            for url in &urls {
                reader.address(Some(key), url, format!("a provider's address in {source}"));
            }
        }
    }
}
