//! Reads a dotenv file. Unlike [`crate::dotenv`], it keeps the place of each value, and takes what
//! any common loader takes.

use super::lines::{line_end, skip_space};
use crate::dotenv::{is_key, parse_quoted, strip_comment, strip_export};
use crate::keyfile::kind::Strictness;
use crate::keyfile::masker::{Masker, Setting, place_in};
use crate::keyfile::values::{Dollar, looks};

/// A file that is also read by a shell may have these commands in it.
const COMMANDS: [&str; 4] = ["set -", "set +", "source ", "unset "];

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut at) = (masker.text, 0);
    while let Some(start) = skip_space(text, at) {
        at = line_end(text, start);
        let line = &text[start..at];
        if line.starts_with(['#', ';']) || line.starts_with("//") {
            masker.comment(start + 1..at);
        } else if COMMANDS.iter().any(|command| line.starts_with(command)) {
            masker.other_text("", start..at, Strictness::RandomValues);
        } else {
            at = read_assignment(masker, strip_export(line))?;
        }
    }
    Some(())
}

/// Returns where the assignment ends, which is on a later line if its quotes do.
fn read_assignment(masker: &mut Masker<'_>, line: &str) -> Option<usize> {
    let (text, end) = (masker.text, place_in(masker.text, line).end);
    let Some((name, rest)) = line.split_once(['=', ':']) else {
        // A name alone takes its value from the environment. Any other word may be a stray key.
        let is_name = is_key(line.trim_end()) && !line.contains(char::is_lowercase);
        return (is_name && line.contains('_') && !looks::has_random(line)
            || line.trim_end().bytes().all(|byte| byte.is_ascii_uppercase()) && line.len() < 8)
            .then_some(end);
    };
    // A line of base64 that ends in `=` is no assignment, and neither is `user:password`.
    let is_colon = line[name.len()..].starts_with(':');
    let name = name.trim_end();
    let is_base64 = looks::has_random(name) && !name.contains('_');
    if !is_key(name) || is_base64 || is_colon && !rest.starts_with(' ') {
        return None;
    }
    let start = place_in(text, rest.trim_start()).start;
    if let Some(quote) = rest.trim_start().chars().next().filter(|c| "\"'`".contains(*c)) {
        let (value, len) = parse_quoted(&text[start..], quote)?;
        let tail_end = line_end(text, start + len);
        let tail = text[start + len..tail_end].trim_start();
        if tail.is_empty() || tail.starts_with('#') {
            let dollar = if quote == '\'' { Dollar::Literal } else { Dollar::UpperCase };
            masker.setting(Setting {
                dollar,
                ..Setting::new(name, start + 1..start + len - 1, &value)
            });
            masker.comment(place_in(text, tail));
            return Some(tail_end);
        }
        // As in `A="{"b": 1}"`. Loaders disagree on this, so all the rest of the line is the value.
        let value = Some(rest.trim()).filter(|_| tail_end == end)?;
        masker.setting(Setting::new(name, place_in(text, value), value));
        return Some(end);
    }
    let uncommented = strip_comment(rest);
    let value = if uncommented.trim().is_empty() { &rest[..0] } else { uncommented.trim() };
    // The next lines of such a value could pass for assignments.
    if value.starts_with("-----BEGIN") && !value.contains("-----END") {
        return None;
    }
    masker.setting(Setting::new(name, place_in(text, value), value));
    masker.comment(place_in(text, &rest[uncommented.len()..]));
    Some(end)
}
