//! Reads a dotenv file. Unlike [`crate::dotenv`], it keeps the place of each value, and takes what
//! any common loader takes.

use std::ops::Range;

use common::text::place_in;

use super::lines::{line_end, skip_space};
use crate::dotenv::{is_key, parse_quoted, strip_comment, strip_export};
use crate::keyfile::kind::Strictness;
use crate::keyfile::masker::{Masker, Setting};
use crate::keyfile::values::{Dollar, Role, looks, pem};

/// A file that is also read by a shell may have these commands in it.
const COMMANDS: [&str; 4] = ["set -", "set +", "source ", "unset "];
/// A longer word by itself is a name only if it has an underscore.
const MAX_BARE_WORD_LEN: usize = 12;

struct Reader<'a, 'text> {
    masker: &'a mut Masker<'text>,
    /// Set once a quote has stayed open. Any later line may then be a part of that value.
    has_open_quote: bool,
    /// Whether the line before was a stray one, or a secret's name whose value may be on this line.
    may_continue_key: bool,
    has_setting: bool,
    has_stray_line: bool,
}

pub(super) fn read(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut at) = (masker.text, 0);
    let mut reader = Reader {
        masker,
        has_open_quote: false,
        may_continue_key: false,
        has_setting: false,
        has_stray_line: false,
    };
    while let Some(start) = skip_space(text, at) {
        at = line_end(text, start);
        let line = &text[start..at];
        if line.starts_with(['#', ';']) || line.starts_with("//") {
            reader.masker.comment(start + 1..at);
        } else if COMMANDS.iter().any(|command| line.starts_with(command)) {
            reader.masker.other_text("", start..at, Strictness::RandomValues);
        } else {
            at = reader.read_statement(line)?;
        }
    }
    // With nothing but stray lines, this is no dotenv file.
    (reader.has_setting || !reader.has_stray_line).then_some(())
}

impl Reader<'_, '_> {
    /// Returns where the statement ends, which is on a later line if its quotes do.
    fn read_statement(&mut self, line: &str) -> Option<usize> {
        let (range, statement) = (place_in(self.masker.text, line), strip_export(line));
        let is_suspect = std::mem::take(&mut self.may_continue_key) || self.has_open_quote;
        let may_be_in_key = |name: &str| is_suspect && name.contains(char::is_lowercase);
        match statement.split_once(['=', ':']) {
            // A name alone takes its value from the environment.
            None if is_bare_name(statement.trim_end()) => {
                self.masker.other_text("", range.clone(), Strictness::RandomValues);
                return Some(range.end);
            }
            Some((name, rest)) if is_key(name.trim_end()) => {
                // A line of base64 that ends in `=` is no assignment, and neither is `user:password`.
                let is_login = statement[name.len()..].starts_with(':') && !rest.starts_with(' ');
                let is_padding = rest.trim_end().bytes().all(|byte| byte == b'=');
                let is_base64 = !name.contains('_')
                    && (looks::has_random(name) || is_padding && may_be_in_key(name));
                if !is_login && !is_base64 {
                    self.has_setting = true;
                    return self.read_value(name.trim_end(), rest);
                }
            }
            _ => {}
        }
        // Loaders skip such a line. It may be a stray key.
        self.masker.comment_out(range.clone());
        (self.may_continue_key, self.has_stray_line) = (true, true);
        Some(range.end)
    }

    fn read_value(&mut self, name: &str, rest: &str) -> Option<usize> {
        let (text, masker) = (self.masker.text, &mut *self.masker);
        let Range { start, end } = place_in(text, rest.trim_start());
        if let Some(quote) = rest.trim_start().chars().next().filter(|c| "\"'`".contains(*c)) {
            let quoted = parse_quoted(&text[start..], quote);
            if let Some((value, len)) = &quoted {
                let tail_end = line_end(text, start + len);
                let tail = text[start + len..tail_end].trim_start();
                if tail.is_empty() || tail.starts_with('#') {
                    let dollar = if quote == '\'' { Dollar::Literal } else { Dollar::UpperCase };
                    let inner = start + 1..start + len - 1;
                    masker.setting(Setting { dollar, ..Setting::new(name, inner, value) });
                    masker.comment(place_in(text, tail));
                    return Some(tail_end);
                }
            }
            // As in `A="{"b": 1}"` and `A='it`. Loaders disagree on these, so all the rest of the line
            // is the value.
            self.has_open_quote |= quoted.is_none_or(|(_, len)| start + len > end);
            masker.setting(Setting::new(name, place_in(text, rest.trim()), rest.trim()));
            return Some(end);
        }
        let uncommented = strip_comment(rest);
        let value = if uncommented.trim().is_empty() { &rest[..0] } else { uncommented.trim() };
        // The next lines of such a value could pass for assignments.
        if value.starts_with("-----BEGIN") && !pem::has_end(value) {
            let end = start + pem::complete_len(&text[start..])?;
            masker.setting(Setting::new(name, start..end, &text[start..end]));
            return Some(end);
        }
        masker.setting(Setting::new(name, place_in(text, value), value));
        masker.comment(place_in(text, &rest[uncommented.len()..]));
        self.may_continue_key =
            value.ends_with('\\') || value.is_empty() && Role::of(name).is_secret();
        Some(end)
    }
}

fn is_bare_name(word: &str) -> bool {
    let is_variable = word.contains('_');
    let is_word = word.len() <= MAX_BARE_WORD_LEN && !word.contains(|c: char| c.is_ascii_digit());
    // A word in lower case could as well be a password that was pasted on a line of its own.
    is_key(word)
        && !word.contains(char::is_lowercase)
        && (is_variable || is_word)
        && !looks::has_random(word)
}
