//! Reads and edits `.env` files. No error quotes anything from one.

mod write;

use zeroize::Zeroizing;

use crate::Name;
use crate::typeset::Typeset;

pub use write::{quote, set};

/// One `NAME=value`.
pub struct Assignment {
    pub line: usize,
    /// `None` for one that no variable can have, such as `app.port`.
    pub name: Option<Name>,
    pub value: Zeroizing<String>,
    /// The value as the file has it, with its quotes and without a comment.
    pub written: Zeroizing<String>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("it is not UTF-8 text; if it was saved as UTF-16, save it as UTF-8")]
    NotText,
    #[error("line {0} is not NAME=value; a value of several lines needs quotes around it")]
    NoAssignment(usize),
    #[error("line {0} has {1}, as text from a document or a chat can; remove that")]
    Typeset(usize, Typeset),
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
    /// Whether a loader would put another variable's value into this one.
    pub fn refers_to_another(&self) -> bool {
        // A lone $ is more often part of a password.
        let is_reference = |after: &str| {
            let name = after.split(|own: char| !own.is_ascii_alphanumeric() && own != '_').next();
            let name =
                name.filter(|name| name.len() > 2).and_then(|name| name.parse::<Name>().ok());
            after.starts_with('{') || name.is_some_and(|name| name.is_conventional())
        };
        !self.written.starts_with('\'')
            && self.written.replace("\\$", "").split('$').skip(1).any(is_reference)
    }
}

/// Of two assignments to one name, only the later is returned.
pub fn parse(bytes: &[u8]) -> Result<Vec<Assignment>, Error> {
    let mut all = assignments(bytes)?;
    let mut seen = std::collections::BTreeSet::new();
    all.reverse();
    all.retain(|own| own.name.clone().is_none_or(|name| seen.insert(name)));
    all.reverse();
    Ok(all)
}

fn assignments(bytes: &[u8]) -> Result<Vec<Assignment>, Error> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or(Error::NotText)?.trim_start_matches('\u{feff}');
    let text = Zeroizing::new(text.replace("\r\n", "\n").replace('\r', "\n"));
    let (mut rest, mut line, mut all) = (text.as_str(), 1, Vec::new());
    while !rest.is_empty() {
        let (assignment, after) = statement(rest, line)?;
        all.extend(assignment);
        line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(all)
}

/// Reads one line, or more for a quoted value, and returns what follows.
fn statement(text: &str, line: usize) -> Result<(Option<Assignment>, &str), Error> {
    let (first, after) = first_line(text);
    let words = first.trim_start();
    let words = match words.strip_prefix("export") {
        Some(rest) if rest.starts_with([' ', '\t']) => rest.trim_start(),
        _ => words,
    };
    let is_bare_name = |text: &str| text.parse().is_ok_and(|name: Name| name.is_conventional());
    if is_blank(words) || is_bare_name(words.trim_end()) {
        return Ok((None, after));
    }
    let blame =
        |text, error| Typeset::find(text).map_or(error, |found| Error::Typeset(line, found));
    let is_key = |key: &str| {
        !key.is_empty() && key.chars().all(|own| own.is_ascii_alphanumeric() || "_.-".contains(own))
    };
    let (key, rest) = (words.split_once('=').filter(|(key, _)| is_key(key.trim_end())))
        .ok_or_else(|| blame(words, Error::NoAssignment(line)))?;
    let start = &text[first.len() - rest.trim_start().len()..];
    let (value, written, after) = match rest.trim_start().chars().next() {
        Some(quote @ ('"' | '\'' | '`')) => {
            let (value, length) =
                quoted(start, quote).ok_or_else(|| blame(words, Error::Unclosed(line)))?;
            let (tail, after) = first_line(&start[length..]);
            if !is_blank(tail) {
                return Err(blame(tail, Error::AfterQuote(line)));
            }
            (value, &start[..length], after)
        }
        _ => {
            let comment =
                rest.match_indices('#').find(|(at, _)| rest[..*at].ends_with([' ', '\t']));
            let value = rest[..comment.map_or(rest.len(), |(at, _)| at)].trim();
            if value.starts_with("-----BEGIN") && !value.contains("-----END") {
                return Err(Error::NoAssignment(line + 1));
            }
            (value.to_owned().into(), value, after)
        }
    };
    let (name, written) = (key.trim_end().parse().ok(), written.to_owned().into());
    Ok((Some(Assignment { line, name, value, written }), after))
}

/// What stands between the quotes at the start of `text`, and the length with them.
fn quoted(text: &str, quote: char) -> Option<(Zeroizing<String>, usize)> {
    let mut value = Zeroizing::new(String::new());
    let mut characters = text.char_indices().skip(1);
    loop {
        match characters.next()? {
            (at, character) if character == quote => return Some((value, at + 1)),
            (_, '\\') if quote == '"' => match characters.next()?.1 {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                own @ ('"' | '\\' | '$') => value.push(own),
                other => value.extend(['\\', other]),
            },
            (_, character) => value.push(character),
        }
    }
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

fn is_blank(text: &str) -> bool {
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
            let read = all.iter().map(|own| {
                (own.line, own.name.as_ref().map_or("", Name::as_str), own.value.as_str())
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
