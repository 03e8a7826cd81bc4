//! OpenCode is redirected by the `provider` table of its settings, which are JSON with comments.

use std::path::PathBuf;

use anyhow::{Context, Result};
use common::text::shown;
use serde_json::Value;

use super::reader::{Reader, fields, items};
use crate::settings::Format;

const SYSTEM: &str = "/etc/opencode";
const CONTENT: &str = "OPENCODE_CONFIG_CONTENT";

pub fn read(reader: &mut Reader<'_>) -> Result<()> {
    let own = reader.project.state.config.join("opencode");
    let mut directories = vec![own.clone(), reader.home().join(".opencode"), PathBuf::from(SYSTEM)];
    directories.extend(reader.path_in("OPENCODE_CONFIG_DIR"));
    directories.extend(
        reader.project_directories().into_iter().flat_map(|place| [place.join(".opencode"), place]),
    );
    let files = directories
        .iter()
        .flat_map(|place| ["opencode.json", "opencode.jsonc"].map(|name| place.join(name)));
    for file in files.chain([own.join("config.json")]).chain(reader.path_in("OPENCODE_CONFIG")) {
        take(reader, &reader.file(&file, parse)?.unwrap_or_default(), &shown(&file));
    }
    if let Ok(text) = std::env::var(CONTENT) {
        take(reader, &parse(&text).with_context(|| format!("{CONTENT} cannot be read"))?, CONTENT);
    }
    Ok(())
}

/// OpenCode replaces `{env:NAME}` before it parses, so one can stand outside a string. One that
/// names a key is kept, since it says whose key that provider gets.
fn parse(text: &str) -> Result<Value> {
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

fn take(reader: &mut Reader<'_>, settings: &Value, place: &str) {
    for (name, provider) in fields(&settings["provider"]) {
        // A provider of any name can claim another's key.
        let options = provider["options"].to_string();
        let referred = options.split("{env:").skip(1).filter_map(|rest| rest.split('}').next());
        let keys = items(&provider["env"])
            .iter()
            .filter_map(Value::as_str)
            .chain(referred)
            .chain([&**name]);
        let of_models = fields(&provider["models"]).map(|(_, model)| &model["provider"]["api"]);
        let urls = Vec::from_iter(
            [&provider["options"]["baseURL"], &provider["api"]].into_iter().chain(of_models),
        );
        for key in keys {
            urls.iter().for_each(|url| {
                reader.address(Some(key), url, format!("a provider's address in {place}"))
            });
        }
    }
}
