//! Reads files with a name and a value on each line: INI, Java's properties, `.npmrc` and `.yarnrc`.

use common::text::place_in;

use super::lines::{line_end, skip_space};
use crate::keyfile::kind::Strictness;
use crate::keyfile::masker::{Masker, Setting};

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut at) = (masker.text, 0);
    // The name and the indentation of the last setting. Lines that are indented more continue it.
    let mut last: Option<(&str, usize)> = None;
    while let Some(start) = skip_space(text, at) {
        let indentation = text[at..start].bytes().rev().take_while(|b| b" \t".contains(b)).count();
        at = line_end(text, start);
        if text[start..].starts_with(['#', ';', '!']) {
            masker.comment(start + 1..at);
            continue;
        }
        while text[..at].ends_with('\\') && at < text.len() {
            at = line_end(text, at + if text[at..].starts_with("\r\n") { 2 } else { 1 });
        }
        let line = text[start..at].trim_end();
        let (name, value) = split(line);
        match last {
            Some((name, above)) if indentation > above && !line.contains(" = ") => {
                report(masker, name, line);
            }
            _ if line.starts_with('[') || value.is_empty() => {
                // A word by itself may be a key, in a file that is there for keys.
                let is_stray = !line.starts_with('[') && !line.ends_with(['=', ':']);
                if is_stray && masker.strictness >= Strictness::AllButPlainValues {
                    return None;
                }
                masker.other_text("", place_in(text, line), Strictness::RandomValues);
                last = Some((name, indentation)).filter(|_| !line.starts_with('['));
            }
            _ => {
                masker.other_text("", place_in(text, name), Strictness::Tokens);
                // npm puts a registry before the name, as in `//example.com/:_authToken`.
                let name = name.trim_matches('"').rsplit(':').next().unwrap_or(name);
                report(masker, name, value);
                last = Some((name, indentation));
            }
        }
    }
    Some(())
}

fn split(line: &str) -> (&str, &str) {
    let has_registry = line.starts_with(['/', '@', '"']);
    let ends_name = |c: char| c == '=' || c.is_whitespace() || c == ':' && !has_registry;
    let (name, rest) = line.split_at(line.find(ends_name).unwrap_or(line.len()));
    let rest = rest.trim_start();
    (name, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn report(masker: &mut Masker<'_>, name: &str, value: &str) {
    let unquote = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    let value = unquote('"').or(unquote('\'')).unwrap_or(value);
    masker.setting(Setting::new(name, place_in(masker.text, value), value));
}
