//! Prepares text that the agent has chosen for the user to read.
//!
//! The agent could use a long text to push the important part of a question off the screen. So each
//! part is shortened separately. Keys are redacted first, because half a key would not be recognised.

use lens::Journal;
use serde_json::Value;

/// The limit for one text, in characters.
const MAX_TEXT_LEN: usize = 1000;
/// The limit for one query parameter of a held request, in characters.
const MAX_PARAMETER_LEN: usize = 200;
const MAX_PARAMETERS: usize = 40;
/// An outline cuts each string that has at least this many characters.
const LONG_STRING_LEN: usize = 200;

/// Redacts `text`, and shortens it.
pub(crate) fn text(journal: &Journal, text: &mut String) {
    journal.redact(text);
    *text = with_ellipsis(text, MAX_TEXT_LEN);
}

/// Redacts the description of a call, and shortens its URL and each query parameter separately.
pub(crate) fn call(journal: &Journal, call: &mut String) {
    journal.redact(call);
    let (before_query, query) = call.split_at(call.find('?').unwrap_or(call.len()));
    let mut parameters =
        query.split('&').map(|parameter| with_ellipsis(parameter, MAX_PARAMETER_LEN));
    let shown = Vec::from_iter(parameters.by_ref().take(MAX_PARAMETERS)).join("&");
    let rest = match parameters.count() {
        0 => String::new(),
        count => format!(" and {count} more parameters that are not shown"),
    };
    *call = with_ellipsis(before_query, MAX_TEXT_LEN) + &shown + &rest;
}

/// Formats a tool's JSON arguments with a line for each value. Nothing is left out.
pub fn pretty_arguments(arguments: &str) -> serde_json::Result<String> {
    Ok(format!("{:#}", serde_json::from_str::<Value>(arguments)?))
}

/// Like [`pretty_arguments`], but cuts each long string short, so that all the fields can be seen
/// together. Returns `None` if no string is long.
pub fn outline_arguments(arguments: &str) -> serde_json::Result<Option<String>> {
    let whole: Value = serde_json::from_str(arguments)?;
    let mut outline = whole.clone();
    cut_long_strings(&mut outline);
    Ok((outline != whole).then(|| format!("{outline:#}")))
}

fn cut_long_strings(value: &mut Value) {
    match value {
        Value::String(text) => {
            let length = text.chars().count();
            if length >= LONG_STRING_LEN {
                *text = format!("{text:.80}… ({length} characters)");
            }
        }
        Value::Array(items) => items.iter_mut().for_each(cut_long_strings),
        Value::Object(fields) => fields.values_mut().for_each(cut_long_strings),
        _ => {}
    }
}

/// Questions mark a cut with `…`, where `common::text::truncate_chars` would write `...`.
fn with_ellipsis(text: &str, max_len: usize) -> String {
    if text.chars().count() > max_len { format!("{text:.max_len$}…") } else { text.into() }
}
