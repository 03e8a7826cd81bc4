//! Takes the keys out of a conversation.

use std::path::Path;
use std::sync::Arc;

use common::paths;
use policy::RunSpec;
use secrets::keyfile;
use serde_json::{Value, json};

use crate::key_files::KeyFiles;
use crate::setup::masking::Masking;
use crate::view::View;

/// A shorter key of the project's would be replaced in too many places where it is none.
const MIN_KEY_LEN: usize = 6;

/// The keys in the project's key files are masked wherever they stand, whatever stands beside them.
pub fn with_project_keys<'a>(
    spec: &RunSpec,
    view: &Arc<View>,
    masking: &Masking<'a>,
) -> std::io::Result<Masking<'a>> {
    let mut keys = Vec::new();
    for (file, found) in KeyFiles::new(spec, view.clone(), &[])?.all() {
        let bytes = paths::read(&file, 1).unwrap_or_default();
        for (name, value) in keyfile::keys_in(found.kind, &bytes).unwrap_or_default() {
            let is_word = value.bytes().all(|byte| byte.is_ascii_lowercase());
            if keyfile::has_token(&value)
                || keyfile::is_secret_name(&name) && value.len() >= MIN_KEY_LEN && !is_word
            {
                let placeholder =
                    masking.vault().note_masked(&file, &name, &value, found.kind.is_dotenv());
                keys.push((value, placeholder));
            }
        }
    }
    masking.with_keys(keys).map_err(std::io::Error::other)
}

/// Masks a file of JSON, of JSON lines or of text. A line with no key stays byte for byte.
pub fn mask(masking: &Masking<'_>, file: &Path, text: &str) -> String {
    let mask_part = |part: &str| match serde_json::from_str::<Value>(part) {
        Ok(mut value) => {
            let original = value.clone();
            masking.value(file, "", &mut value).then(|| {
                unsign_changed_thoughts(&original, &mut value);
                format!("{value}\n")
            })
        }
        Err(_) => masking.text(file, "", part),
    };
    match file.extension().is_some_and(|ending| ending == "jsonl") {
        true => text
            .split_inclusive('\n')
            .map(|line| mask_part(line).unwrap_or_else(|| line.into()))
            .collect(),
        false => mask_part(text).unwrap_or_else(|| text.into()),
    }
}

/// Anthropic refuses a thought that does not match its signature, so a masked one becomes plain text.
fn unsign_changed_thoughts(original: &Value, masked: &mut Value) {
    let blocks = masked.pointer_mut("/message/content").and_then(Value::as_array_mut);
    for (index, block) in blocks.into_iter().flatten().enumerate() {
        if block["type"] == "thinking" && *block != original["message"]["content"][index] {
            *block = json!({ "type": "text", "text": block["thinking"] });
        }
    }
}
