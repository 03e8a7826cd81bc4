//! Reads files that are programs or templates, in which everything but a key must stay as it is.

use common::text::place_in;

use super::lines::{closing_quote, filled_lines, line_end};
use crate::keyfile::masker::{Masker, Setting};
use crate::keyfile::values::{Dollar, Role, looks, pem};

/// WordPress's keys have so much punctuation that they do not look random. They are this long at least.
const MIN_LONG_KEY_LEN: usize = 32;

/// Reads the strings and the comments of PHP or Python.
pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut at) = (masker.text, 0);
    // The last string, whether it was a call's first argument, and where the code after it starts.
    let (mut last, mut is_first_argument, mut code_start) = ("", false, 0);
    while let Some(start) = text[at..].find(['"', '\'', '#', '/']).map(|gap| at + gap) {
        let rest = &text[start..];
        if rest.starts_with('#') || rest.starts_with("//") {
            at = line_end(text, start);
            masker.comment(start + if rest.starts_with('#') { 1 } else { 2 }..at);
        } else if let Some(body) = rest.strip_prefix("/*") {
            let body = &body[..body.find("*/")?];
            filled_lines(body).for_each(|line| masker.comment(place_in(text, line)));
            at = place_in(text, body).end + 2;
        } else if rest.starts_with('/') {
            at = start + 1;
        } else {
            let inner;
            (inner, at) = match ["\"\"\"", "'''"].iter().find(|quotes| rest.starts_with(**quotes)) {
                Some(quotes) => {
                    let end = start + 3 + rest[3..].find(quotes)?;
                    (start + 3..end, end + 3)
                }
                None => closing_quote(text, start).map(|end| (start + 1..end, end + 1))?,
            };
            // Python marks raw strings, bytes and templates with a letter.
            let code = text[code_start..start].trim_end_matches(['r', 'b', 'f']).trim();
            let name = match code {
                ":" | "=>" | "] =" => last,
                "," if is_first_argument && !last.contains(char::is_lowercase) => last,
                _ => assigned_name(code),
            };
            let value = &text[inner.clone()];
            let role = match Role::of(name) {
                Role::LikelySecret if value.len() >= MIN_LONG_KEY_LEN && !looks::is_path(value) => {
                    Role::Secret
                }
                role => role,
            };
            masker.setting(Setting {
                role,
                dollar: Dollar::Literal,
                ..Setting::new(name, inner, value)
            });
            (last, is_first_argument, code_start) = (value, code.ends_with('('), at);
        }
    }
    Some(())
}

/// The `NAME` of code that ends in `NAME =`, or else nothing.
fn assigned_name(code: &str) -> &str {
    let target = code.strip_suffix('=').unwrap_or_default().trim_end();
    target.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default()
}

/// Searches each line by itself.
pub(super) fn read_text(masker: &mut Masker<'_>) -> Option<()> {
    // Its lines could not be told from the others.
    if pem::has_private_label(masker.text) {
        return None;
    }
    for line in filled_lines(masker.text) {
        masker.other_text("", place_in(masker.text, line), masker.strictness);
    }
    Some(())
}

/// Searches each line by itself, apart from those of a private key.
pub(super) fn read_code(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut at) = (masker.text, 0);
    let read_lines = |masker: &mut Masker<'_>, part: &str| {
        filled_lines(part).for_each(|line| masker.code(place_in(text, line)));
    };
    for block in pem::private_blocks(text) {
        read_lines(masker, &text[at..block.start]);
        at = block.end;
        masker.whole_key(block);
    }
    read_lines(masker, &text[at..]);
    Some(())
}
