//! Finds where a value only refers to something that is kept elsewhere, as `${NPM_TOKEN}` does.

use std::borrow::Cow;

use super::looks::{self, BLANK};

const MAX_REFERENCE_LEN: usize = 160;

/// How template languages and tools open and close a reference.
const BRACKETS: [(&str, &str); 7] = [
    ("${{", "}}"),
    ("${", "}"),
    ("{{", "}}"),
    ("<%", "%>"),
    ("{env:", "}"),
    ("{file:", "}"),
    ("env(", ")"),
];
/// A placeholder from an earlier masking, or an entry in 1Password. The name after these is no secret.
const NAMED_STARTS: [&str; 4] =
    ["sandbox-masked-", "sandbox:resolve:env:", "sandbox%3Aresolve%3Aenv%3A", "op://"];

/// Which names after a bare `$` are variables.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::keyfile) enum Dollar {
    /// None is, as in single quotes.
    Literal,
    /// Only names such as `$HOME`. Another `$` is more often part of a password.
    UpperCase,
    /// All are, as in a shell.
    AnyName,
}

/// Returns `text` with each byte of each reference replaced by [`BLANK`], so positions stay the same.
pub(super) fn blank(text: &str, dollar: Dollar) -> Cow<'_, str> {
    let (mut blanked, mut copied, mut at) = (String::new(), 0, 0);
    while let Some(byte) = text.as_bytes().get(at) {
        let window = || &text[at..text.floor_char_boundary(at + MAX_REFERENCE_LEN)];
        let len = b"${<%eso".contains(byte).then(|| reference_len(window(), dollar)).flatten();
        at += len.unwrap_or(1);
        // What has a key or a login inside is left for the search to find.
        if let Some(start) = len.map(|len| at - len)
            && !looks::has_random(&text[start..at])
            && !text[start..at].contains('@')
        {
            blanked.push_str(&text[copied..start]);
            blanked.extend(std::iter::repeat_n(BLANK, at - start));
            copied = at;
        }
    }
    if copied == 0 { text.into() } else { (blanked + &text[copied..]).into() }
}

/// Whether a blanked text has nothing of its own.
pub(super) fn is_blank(text: &str) -> bool {
    text.chars().all(|c| c == BLANK || c.is_whitespace())
}

fn reference_len(text: &str, dollar: Dollar) -> Option<usize> {
    let name_len = |text: &str, others: &[u8]| {
        text.bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || others.contains(byte))
            .count()
    };
    if let Some(start) = NAMED_STARTS.iter().find(|start| text.starts_with(**start)) {
        return Some(start.len() + name_len(&text[start.len()..], b"_.-/"));
    }
    if let Some((open, close)) = BRACKETS.iter().find(|(open, _)| text.starts_with(open)) {
        let inner = &text[open.len()..];
        let inner = &inner[..inner.find(close)?];
        // In `${NAME:-default}`, the default is a value like any other.
        let after_name = inner[name_len(inner, b"_")..].trim_start_matches(':');
        let has_default =
            *open == "${" && after_name.len() > 1 && after_name.starts_with(['-', '=']);
        return Some(match has_default {
            true => open.len() + inner.len() - after_name.len() + 1,
            false => open.len() + inner.len() + close.len(),
        });
    }
    if text.starts_with("$(") {
        return command_len(text).filter(|_| dollar != Dollar::Literal);
    }
    let rest = text.strip_prefix(['$', '%'])?;
    let name = &rest[..name_len(rest, b"_")];
    let is_upper_case = name.len() > 2
        && name.starts_with(|c: char| c.is_ascii_uppercase())
        && !name.contains(|c: char| c.is_ascii_lowercase());
    match dollar {
        _ if text.starts_with('%') => {
            (is_upper_case && rest[name.len()..].starts_with('%')).then_some(name.len() + 2)
        }
        Dollar::Literal => None,
        Dollar::UpperCase => is_upper_case.then_some(name.len() + 1),
        Dollar::AnyName => (!name.is_empty()).then_some(name.len() + 1),
    }
}

/// The length of `$(command)`, unless the command only prints a value that is written out in it.
fn command_len(text: &str) -> Option<usize> {
    let mut depth = 0;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        byte == b')' && depth == 0
    })?;
    let is_literal = ["echo ", "printf "].iter().any(|program| text[2..].starts_with(program))
        && !text[2..end].contains('$');
    (!is_literal).then_some(end + 1)
}
