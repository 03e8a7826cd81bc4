//! Parses a `.env` file into its assignments.

use std::collections::BTreeSet;

use zeroize::Zeroizing;

use crate::{Name, TypographicChar};

/// One `NAME=value`.
pub struct Assignment {
    /// The line on which the assignment starts, counted from 1.
    pub line: usize,
    /// `None` for a name that no variable can have, such as `app.port`.
    pub name: Option<Name>,
    /// The value, with its quotes removed and its escapes undone.
    pub value: Zeroizing<String>,
    /// The value as the file has it, with its quotes and without a comment.
    pub written: Zeroizing<String>,
}

/// Why a `.env` file cannot be read, or a value cannot be written to one.
#[derive(Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("it is not UTF-8 text; if it was saved as UTF-16, save it as UTF-8")]
    NotText,
    #[error("line {0} is not NAME=value; a value of several lines needs quotes around it")]
    NoAssignment(usize),
    #[error("line {0} has {1}, as text from a document or a chat can; remove that")]
    TypographicChar(usize, TypographicChar),
    #[error("the quote that opens on line {0} is never closed")]
    Unclosed(usize),
    #[error("the value that starts on line {0} goes on after its closing quote")]
    AfterQuote(usize),
    #[error(
        "loaders would not all read its quotes, $ or \\ alike; in a URL, percent-encode those, or else put it in the file by hand"
    )]
    Unquotable,
}

impl Assignment {
    /// True if a loader would expand another variable in this value, as in `${HOST}` or `$HOST`.
    pub fn refers_to_another(&self) -> bool {
        !self.written.starts_with('\'')
            && self.written.replace("\\$", "").split('$').skip(1).any(is_sure_reference)
    }
}

/// A `$` before anything but `{` or a conventional name is more often part of a password.
pub(super) fn is_sure_reference(after_dollar: &str) -> bool {
    let name = leading_name(after_dollar);
    after_dollar.starts_with('{') || name.len() > 2 && is_conventional_name(name)
}

pub(super) fn leading_name(text: &str) -> &str {
    let ends_name = |character: char| !character.is_ascii_alphanumeric() && character != '_';
    text.split(ends_name).next().unwrap_or_default()
}

/// Returns a file's assignments in order. Of several assignments to one name, only the last is
/// kept.
pub fn parse(bytes: &[u8]) -> Result<Vec<Assignment>, Error> {
    let mut assignments = parse_with_repeats(bytes)?;
    let mut seen = BTreeSet::new();
    assignments.reverse();
    assignments.retain(|assignment| assignment.name.clone().is_none_or(|name| seen.insert(name)));
    assignments.reverse();
    Ok(assignments)
}

pub(super) fn parse_with_repeats(bytes: &[u8]) -> Result<Vec<Assignment>, Error> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or(Error::NotText)?.trim_start_matches('\u{feff}');
    let text = Zeroizing::new(text.replace("\r\n", "\n").replace('\r', "\n"));
    let (mut rest, mut line, mut assignments) = (text.as_str(), 1, Vec::new());
    while !rest.is_empty() {
        let (assignment, after) = parse_statement(rest, line)?;
        assignments.extend(assignment);
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(assignments)
}

/// Parses the first line of `text`, or more lines for a quoted value. Also returns the rest of
/// `text`.
fn parse_statement(text: &str, line: usize) -> Result<(Option<Assignment>, &str), Error> {
    let (first_line, after) = split_line(text);
    let statement = strip_export(first_line.trim_start());
    if is_blank_or_comment(statement) || is_conventional_name(statement.trim_end()) {
        return Ok((None, after));
    }
    // A curly quote or an invisible character explains a fault better than the syntax error does.
    let explain = |text, error| {
        TypographicChar::find(text).map_or(error, |found| Error::TypographicChar(line, found))
    };
    let (key, rest) = match statement.split_once('=') {
        Some((key, rest)) if is_key(key.trim_end()) => (key.trim_end(), rest),
        _ => return Err(explain(statement, Error::NoAssignment(line))),
    };
    let (value, written, after) = match rest.trim_start().chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => {
            let from_quote = &text[first_line.len() - rest.trim_start().len()..];
            let (value, length) = parse_quoted(from_quote, quote)
                .ok_or_else(|| explain(statement, Error::Unclosed(line)))?;
            let (tail, after) = split_line(&from_quote[length..]);
            if !is_blank_or_comment(tail) {
                return Err(explain(tail, Error::AfterQuote(line)));
            }
            (value, &from_quote[..length], after)
        }
        _ => {
            let value = strip_comment(rest).trim();
            // This is the first line of a PEM block that lacks its quotes.
            if value.starts_with("-----BEGIN") && !value.contains("-----END") {
                return Err(Error::NoAssignment(line + 1));
            }
            (value.to_owned().into(), value, after)
        }
    };
    let written = written.to_owned().into();
    Ok((Some(Assignment { line, name: key.parse().ok(), value, written }), after))
}

/// Returns the value between the quotes at the start of `text`, and its length with the quotes.
pub(crate) fn parse_quoted(text: &str, quote: char) -> Option<(Zeroizing<String>, usize)> {
    let mut value = Zeroizing::new(String::new());
    let mut characters = text.char_indices().skip(1);
    loop {
        match characters.next()? {
            (at, character) if character == quote => return Some((value, at + 1)),
            (_, '\\') if quote == '"' => match characters.next()?.1 {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            (_, character) => value.push(character),
        }
    }
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

pub(crate) fn strip_export(statement: &str) -> &str {
    match statement.strip_prefix("export") {
        Some(rest) if rest.starts_with([' ', '\t']) => rest.trim_start(),
        _ => statement,
    }
}

/// In an unquoted value, a `#` starts a comment only after white space.
pub(crate) fn strip_comment(value: &str) -> &str {
    let comment = value.match_indices('#').find(|(at, _)| value[..*at].ends_with([' ', '\t']));
    comment.map_or(value, |(at, _)| &value[..at])
}

pub(crate) fn is_key(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

fn is_conventional_name(text: &str) -> bool {
    text.parse().is_ok_and(|name: Name| name.is_conventional())
}

fn is_blank_or_comment(text: &str) -> bool {
    matches!(text.trim_start().chars().next(), None | Some('#'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = r#"# A comment with a "quote
export PLAIN=one#two # a comment
  SPACED = three four

EMPTY= # nothing
export BARE
SINGLE='a\n "b" ${C} # d'
DOUBLE="a\n\"b\" \q \\" # it's done
LINES="first
# second"
app.port=80
PLAIN=last=wins
exported=`x'y`"#;

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let expected = [
            (3, "SPACED", "three four"),
            (5, "EMPTY", ""),
            (7, "SINGLE", r#"a\n "b" ${C} # d"#),
            (8, "DOUBLE", "a\n\"b\" \\q \\"),
            (9, "LINES", "first\n# second"),
            (11, "", "80"),
            (12, "PLAIN", "last=wins"),
            (13, "exported", "x'y"),
        ];
        for saved in [
            FILE.into(),
            format!("\u{feff}{FILE}\n\n").replace('\n', "\r\n"),
            FILE.replace('\n', "\r"),
        ] {
            let all = parse(saved.as_bytes()).unwrap();
            let read = all.iter().map(|assignment| {
                (
                    assignment.line,
                    assignment.name.as_ref().map_or("", Name::as_str),
                    assignment.value.as_str(),
                )
            });
            assert_eq!(read.collect::<Vec<_>>(), expected);
            assert!(!all.iter().any(Assignment::refers_to_another));
        }
        let first = &parse(b"A=one#two ${B} # three").unwrap()[0];
        assert!(*first.written == "one#two ${B}" && first.refers_to_another());
        let all = parse(b"A=$OTHER/path\nB=pa$$w0rd$A1").unwrap();
        assert_eq!(
            all.iter().map(Assignment::refers_to_another).collect::<Vec<_>>(),
            [true, false]
        );
    }

    #[test]
    fn a_fault_is_named_by_its_line() {
        for (text, error) in [
            ("A=1\nB=\"open\nC=2", Error::Unclosed(2)),
            ("A=\"open\nB=\"2\"", Error::AfterQuote(1)),
            ("A=-----BEGIN\nbW9yZQ=\n", Error::NoAssignment(2)),
            ("A: yaml", Error::NoAssignment(1)),
            ("A\0=\0", Error::NotText),
        ] {
            assert_eq!(parse(text.as_bytes()).err(), Some(error));
        }
    }
}
