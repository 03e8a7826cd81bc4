//! Takes the keys out of a conversation.

use std::path::Path;

use serde_json::{Value, json};

use crate::setup::masking::Masking;

/// Masks a file of JSON, of JSON lines or of text. A line with no key stays byte for byte.
pub fn mask(masking: &Masking<'_>, file: &Path, text: &str) -> String {
    let is_lines = file.extension().is_some_and(|ending| ending == "jsonl");
    // JavaScript escapes half of a surrogate pair when it cuts an emoji, and serde refuses that.
    let parse = |part: &str| {
        serde_json::from_str::<Value>(part)
            .or_else(|_| serde_json::from_str(&part.replace("\\ud", "\\ue")))
    };
    let mask_part = |part: &str| match parse(part) {
        Ok(mut value) => {
            let original = value.clone();
            masking.value(file, "", &mut value).then(|| {
                unsign_changed_thoughts(&original, &mut value);
                format!("{value}\n")
            })
        }
        // A key cannot be found among JSON's escapes, and the agent would skip this line too.
        Err(_) if is_lines => Some(String::new()),
        Err(_) => masking.text(file, "", part),
    };
    match is_lines {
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
