//! Reads the files that are lists of logins, each in a syntax of its own.

use common::text::place_in;

use super::lines::{closing_quote, filled_lines, line_end, skip_space};
use crate::keyfile::masker::{Escape, Masker, Quoting, Setting};
use crate::keyfile::values::{Dollar, Role};

/// `machine HOST login USER password PASSWORD`, with any white space between the words.
pub(super) fn read_netrc(masker: &mut Masker<'_>) -> Option<()> {
    let (text, mut at, mut keyword) = (masker.text, 0, None);
    while let Some(start) = skip_space(text, at) {
        let mut word =
            start..text[start..].find(char::is_whitespace).map_or(text.len(), |len| start + len);
        at = word.end;
        if text[start..].starts_with('"') {
            word = start + 1..closing_quote(text, start)?;
            at = word.end + 1;
        }
        match (keyword.take(), &text[word.clone()]) {
            (Some("password" | "account"), value) => masker.setting(password(masker.text, value)),
            (Some(name), value) => masker.setting(Setting::new(name, word, value)),
            (None, "default") => {}
            (None, name @ ("machine" | "login" | "user" | "password" | "account" | "port")) => {
                keyword = Some(name);
            }
            (None, comment) if comment.starts_with('#') => {
                at = line_end(text, start);
                // A commented-out entry has its password after the keyword.
                match text[start..at].split_once("password ") {
                    Some((before, rest)) => {
                        masker.comment(place_in(text, before));
                        masker.setting(password(text, rest.trim()));
                    }
                    None => masker.comment(start..at),
                }
            }
            // This may be the second word of a password, or a macro with one.
            (None, _) => return None,
        }
    }
    Some(())
}

/// `host:port:database:user:password`
pub(super) fn read_pgpass(masker: &mut Masker<'_>) -> Option<()> {
    read_last_fields(masker, 4, Quoting::Escaped(Escape::Pgpass))
}

/// `user:hash`
pub(super) fn read_htpasswd(masker: &mut Masker<'_>) -> Option<()> {
    read_last_fields(masker, 1, Quoting::Plain)
}

/// `https://user:password@host`
pub(super) fn read_urls(masker: &mut Masker<'_>) -> Option<()> {
    for line in filled_lines(masker.text) {
        let url = Some(line).filter(|line| line.contains("://") && line.contains('@'))?;
        let setting = Setting::new("password", place_in(masker.text, url), url);
        masker.setting(Setting { role: Role::Unknown, dollar: Dollar::Literal, ..setting });
    }
    Some(())
}

/// Reads lines in which all that follows the first `colons` colons is secret, in comments too.
fn read_last_fields(masker: &mut Masker<'_>, colons: usize, quoting: Quoting) -> Option<()> {
    for line in filled_lines(masker.text) {
        let mut separators = line.match_indices(':').filter(|(at, _)| !line[..*at].ends_with('\\'));
        match separators.nth(colons - 1) {
            Some((at, _)) => {
                masker.setting(Setting { quoting, ..password(masker.text, &line[at + 1..]) });
            }
            None if line.starts_with('#') => masker.comment(place_in(masker.text, line)),
            None => return None,
        }
    }
    Some(())
}

fn password<'a>(text: &str, value: &'a str) -> Setting<'a> {
    Setting { dollar: Dollar::Literal, ..Setting::new("password", place_in(text, value), value) }
}
