//! Reads a shell script such as `.envrc`, far enough to find its assignments.

use std::ops::Range;

use super::lines::{closing_quote, here_document, line_end};
use crate::Name;
use crate::keyfile::kind::Strictness;
use crate::keyfile::masker::{Masker, Setting};
use crate::keyfile::values::Dollar;

/// The arguments of these commands of direnv's have hashes and revisions, which look like keys.
const PINNING_COMMANDS: [&str; 4] = ["use ", "source_url ", "fetchurl ", "layout "];

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let text = masker.text;
    // The commands from `unread` on have not been reported yet.
    let (mut unread, mut at, mut here_document_end) = (0, 0, None);
    while let Some(byte) = text.as_bytes().get(at) {
        match byte {
            b'\n' => {
                report_commands(masker, unread..at);
                if let Some(last_line) = here_document_end.take() {
                    let body;
                    (body, at) = here_document(text, at, last_line)?;
                    masker.other_text("", body, Strictness::RandomValues);
                } else {
                    at += 1;
                }
                unread = at;
            }
            b'#' => {
                report_commands(masker, unread..at);
                unread = line_end(text, at);
                masker.comment(at..unread);
                at = unread;
            }
            b'<' if text[at..].starts_with("<<<") => at += 3,
            b'<' if text[at..].starts_with("<<") => {
                let start = text.len() - text[at + 2..].trim_start_matches(['-', ' ']).len();
                at = word_end(text, start)?;
                here_document_end = Some(text[start..at].trim_matches(['"', '\'', '\\']));
            }
            _ if ends_word(*byte) || *byte == b'(' => at += 1,
            _ => {
                let word = at..word_end(text, at)?;
                at = word.end;
                if let Some((name, value)) = text[word.clone()].split_once('=')
                    && name.trim_end_matches('+').parse::<Name>().is_ok()
                {
                    report_commands(masker, unread..word.start);
                    report_assignment(masker, name, at - value.len()..at);
                    unread = at;
                }
            }
        }
    }
    report_commands(masker, unread..text.len());
    Some(())
}

fn report_commands(masker: &mut Masker<'_>, range: Range<usize>) {
    let line = masker.text[range.clone()].trim_start();
    let has_hashes = PINNING_COMMANDS.iter().any(|command| line.starts_with(command));
    if !line.is_empty() {
        let strictness = if has_hashes { Strictness::Tokens } else { Strictness::RandomValues };
        masker.other_text("", range, strictness);
    }
}

fn report_assignment(masker: &mut Masker<'_>, name: &str, range: Range<usize>) {
    let word = &masker.text[range.clone()];
    let is_in = |quote: char| {
        let inner = word.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote));
        inner.is_some_and(|inner| !inner.contains(quote))
    };
    let dollar = if is_in('\'') { Dollar::Literal } else { Dollar::AnyName };
    let range = if is_in('\'') || is_in('"') { range.start + 1..range.end - 1 } else { range };
    masker.setting(Setting { dollar, ..Setting::new(name, range.clone(), &masker.text[range]) });
}

fn ends_word(byte: u8) -> bool {
    byte.is_ascii_whitespace() || b";&|<>)".contains(&byte)
}

/// The end of the word that starts at `at`, or `None` if a quote or a bracket in it is never closed.
fn word_end(text: &str, mut at: usize) -> Option<usize> {
    let bytes = text.as_bytes();
    // What must still be closed, with the innermost last.
    let mut open = Vec::new();
    while let Some(&byte) = bytes.get(at) {
        let follows = |wanted| at > 0 && bytes[at - 1] == wanted;
        match byte {
            b'\\' => at += 1,
            _ if open.last() == Some(&byte) => drop(open.pop()),
            b'(' if follows(b'$') => open.push(b')'),
            b'{' if follows(b'$') => open.push(b'}'),
            b'`' => open.push(byte),
            _ if open.last() == Some(&b'"') => {}
            b'"' => open.push(byte),
            b'(' => open.push(b')'),
            b'\'' if follows(b'$') => at = closing_quote(text, at)?,
            b'\'' => at += 1 + text[at + 1..].find('\'')?,
            _ if open.is_empty() && ends_word(byte) => return Some(at),
            _ => {}
        }
        at += 1;
    }
    open.is_empty().then_some(text.len())
}
