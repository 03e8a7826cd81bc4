//! Reads the part of HCL that files of variables use: names, literal values, lists, maps and blocks.

use super::lines::{closing_quote, here_document, line_end, skip_space};
use super::nesting::Nesting;
use crate::keyfile::masker::{Masker, Quoting};

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut nesting, mut at) = (masker.text, Nesting::new(), 0);
    while let Some(start) = skip_space(text, at) {
        let rest = &text[start..];
        at = start + 1;
        match rest.as_bytes() {
            [b'#', ..] | [b'/', b'/', ..] => {
                at = line_end(text, start);
                masker.comment(start + if rest.starts_with('#') { 1 } else { 2 }..at);
            }
            [b'/', b'*', ..] => {
                at = start + 2 + rest[2..].find("*/")? + 2;
                masker.comment(start + 2..at - 2);
            }
            [b'{' | b'[', ..] => nesting.open()?,
            [b'}' | b']', ..] => nesting.close()?,
            [b'=' | b':' | b',', ..] => {}
            [b'<', b'<', ..] => {
                let first_end = line_end(text, start);
                let last_line = text[start + 2..first_end].trim_start_matches('-').trim();
                let body;
                (body, at) = here_document(text, first_end, last_line)?;
                nesting.value(masker, body.clone(), &text[body], Quoting::Plain);
            }
            [b'"', ..] => {
                at = closing_quote(text, start)? + 1;
                let inner = start + 1..at - 1;
                // HCL's escapes are JSON's, apart from rare ones.
                let value = serde_json::from_str(&text[start..at]);
                let value: String = value.unwrap_or_else(|_| text[inner.clone()].into());
                if is_name_before(&text[at..]) {
                    nesting.name_at(masker, &value, inner);
                } else {
                    nesting.value(masker, inner, &value, Quoting::Plain);
                }
            }
            _ => {
                let is_in_word = |c: char| c.is_alphanumeric() || "_-.+".contains(c);
                let word = &rest[..rest.len() - rest.trim_start_matches(is_in_word).len()];
                at = start + word.len();
                match word {
                    "" => return None,
                    _ if is_name_before(&text[at..]) => nesting.name(word),
                    "true" | "false" | "null" => {}
                    _ => {
                        word.parse::<f64>().ok()?;
                        nesting.value(masker, start..at, word, Quoting::Number);
                    }
                }
            }
        }
    }
    nesting.is_at_top().then_some(())
}

/// Whether the word before `rest` names a value or a block.
fn is_name_before(rest: &str) -> bool {
    rest.trim_start_matches([' ', '\t']).starts_with(['=', ':', '{', '"'])
}
