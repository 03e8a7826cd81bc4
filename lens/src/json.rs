//! Finds and edits the strings in JSON text, where escapes would hide a key from a plain search.

use serde_json::Value;

/// How many levels of JSON within a JSON string are searched. A tool's result often has such
/// levels.
const MAX_DEPTH: usize = 4;

/// Has `edit` change each string, in its unescaped form. All that `edit` leaves alone stays byte
/// for byte, and `json` need not be valid.
pub(crate) fn edit_strings(json: &mut String, edit: &impl Fn(&mut String)) {
    edit_to_depth(json, edit, MAX_DEPTH);
}

/// Returns the first `text` value in a tool's result, with its quotes. If the result was cut short,
/// the value may be too.
pub(crate) fn first_text(result: &str) -> Option<&str> {
    let rest = result
        .split_once(r#""text":"#)
        .map(|(_, rest)| rest)
        .filter(|rest| rest.starts_with('"'))?;
    Some(next_string(rest).map_or(rest, |(_, literal, _)| literal))
}

fn edit_to_depth(json: &mut String, edit: &impl Fn(&mut String), depth: usize) {
    let (mut edited, mut rest) = (String::with_capacity(json.len()), json.as_str());
    while let Some((before, literal, after)) = next_string(rest) {
        edited.push_str(before);
        let changed = serde_json::from_str(literal).ok().and_then(|plain: String| {
            let mut text = plain.clone();
            if depth > 1 && text.contains('\\') {
                edit_to_depth(&mut text, edit, depth - 1);
            }
            edit(&mut text);
            (text != plain).then(|| Value::from(text).to_string())
        });
        edited.push_str(changed.as_deref().unwrap_or(literal));
        rest = after;
    }
    *json = edited + rest;
}

/// Splits text into what precedes its first JSON string, that string with its quotes, and what
/// follows.
fn next_string(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_at(text.find('"')?);
    let mut is_escaped = false;
    let length = rest.bytes().skip(1).position(|byte| {
        let ends = byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        ends
    })?;
    let (literal, after) = rest.split_at(length + 2);
    Some((before, literal, after))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(json: &str) -> String {
        let mut json = json.to_owned();
        edit_strings(&mut json, &|text| *text = text.replace("k\"e/y", "X"));
        json
    }

    #[test]
    fn a_text_is_found_in_names_values_and_json_within_json() {
        assert_eq!(edited(r#"{"k\"e\/y": ["a \u006b\"e/y"]}"#), r#"{"X": ["a X"]}"#);
        let quoted = |text: String| Value::from(text).to_string();
        let nested = |text: &str| quoted(quoted(quoted(text.into())));
        assert_eq!(edited(&nested("k\"e/y")), nested("X"));
    }

    #[test]
    fn what_is_not_changed_keeps_its_spelling() {
        for json in [r#"{"b": 1e400, "a": "\u00e9\\", "c": "\ud800"}"#, "\"open é\\", "", "\""] {
            assert_eq!(edited(json), json);
        }
    }
}
