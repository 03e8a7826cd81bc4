//! Sets variables in the text of a `.env` file, and leaves every other byte as it is.

use std::ops::Range;

use zeroize::Zeroizing;

use super::read::{Assignment, Error, parse_with_repeats};
use crate::{Name, Value};

/// Returns `value` with the quotes that make shells and the usual loaders all read it the same way.
pub fn quote(value: &Value) -> Result<Zeroizing<String>, Error> {
    let text = value.expose();
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:@+=,%".contains(&byte);
    // Without quotes, the parser would take `-----BEGIN` for a PEM block that lacks its quotes.
    let quote = if text.bytes().all(is_plain) && !text.starts_with("-----BEGIN") {
        ""
    } else if is_literal_in_single_quotes(text) {
        "'"
    } else if !text.contains(['"', '$', '\\', '`']) {
        "\""
    } else {
        return Err(Error::Unquotable);
    };
    Ok([quote, text, quote].concat().into())
}

/// Returns the text of `file` with `values` set. Every assignment to one of the names gets the new
/// value, and the names that the file lacks are added at its end.
pub fn set(file: &[u8], values: &[(Name, Value)]) -> Result<Zeroizing<String>, Error> {
    let assignments = parse_with_repeats(file)?;
    let text = str::from_utf8(file).or(Err(Error::NotText))?;
    let newline = ["\r\n", "\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
    let spell = |value| quote(value).map(|text| Zeroizing::new(text.replace('\n', newline)));
    let assigns = |assignment: &Assignment, name| assignment.name.as_ref() == Some(name);

    let mut edited = Zeroizing::new(String::new());
    let mut copied_to = 0;
    for assignment in &assignments {
        if let Some((_, value)) = values.iter().find(|(name, _)| assigns(assignment, name)) {
            let old = value_range(text, assignment);
            // A comment may touch a closing quote, but it would become part of an unquoted value.
            let gap = if text[old.end..].starts_with('#') { " " } else { "" };
            edited.extend([&text[copied_to..old.start], &spell(value)?, gap]);
            copied_to = old.end;
        }
    }
    edited.push_str(&text[copied_to..]);
    for (name, value) in values {
        if !assignments.iter().any(|assignment| assigns(assignment, name)) {
            let content = edited.trim_start_matches('\u{feff}');
            let at_line_start = content.is_empty() || content.ends_with(['\n', '\r']);
            let gap = if at_line_start { "" } else { newline };
            edited.extend([gap, name.as_str(), "=", &spell(value)?, newline]);
        }
    }
    Ok(edited)
}

/// Even in single quotes, python-dotenv expands `${NAME}`, and reads `\\` and `\'` as escapes.
fn is_literal_in_single_quotes(text: &str) -> bool {
    !["'", "${", "\\\\"].iter().any(|special| text.contains(special)) && !text.ends_with('\\')
}

/// Finds an assignment's value in the file's original text. The parser has normalised the line
/// endings, so this goes by lines and not by the parser's offsets.
fn value_range(text: &str, assignment: &Assignment) -> Range<usize> {
    let line_start = skip_lines(text, 0, assignment.line - 1);
    let after_sign = text[line_start..].split_once('=').map_or("", |(_, rest)| rest);
    let written = assignment.written.as_str();
    let from_value = if written.is_empty() { after_sign } else { after_sign.trim_start() };
    let start = text.len() - from_value.len();
    let last_line = written.rsplit('\n').next().unwrap_or_default();
    start..skip_lines(text, start, written.matches('\n').count()) + last_line.len()
}

/// Returns the offset after the next `count` line endings from offset `at`.
fn skip_lines(text: &str, mut at: usize, count: usize) -> usize {
    for _ in 0..count {
        let end = text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length);
        let newline_len = if text[end..].starts_with("\r\n") { 2 } else { 1 };
        at = (end + newline_len).min(text.len());
    }
    at
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::parse;
    use super::*;

    fn with(file: &str, name: &str, value: &str) -> Result<String, Error> {
        let values = [(name.parse().unwrap(), Value::new(value.as_bytes()).unwrap())];
        set(file.as_bytes(), &values).map(|text| text.to_string())
    }

    #[test]
    fn only_the_value_changes_however_the_file_was_saved() {
        for (before, after) in [
            ("", "URL=new-one\n"),
            ("\u{feff}", "\u{feff}URL=new-one\n"),
            ("A=1", "A=1\nURL=new-one\n"),
            ("\u{feff}URL=old\r\nA=1\r\n", "\u{feff}URL=new-one\r\nA=1\r\n"),
            ("# URL=x\r\nA=1", "# URL=x\r\nA=1\r\nURL=new-one\r\n"),
            ("URL='old'# why", "URL=new-one # why"),
            ("A=1\rURL=\rB=2", "A=1\rURL=new-one\rB=2"),
            (
                "export URL = old # why\nURL= # again",
                "export URL = new-one # why\nURL=new-one # again",
            ),
            ("A='\nURL=x'\r\nURL=\"a\r\n\r\nb\" # c\nB=é", "A='\nURL=x'\r\nURL=new-one # c\nB=é"),
        ] {
            assert_eq!(with(before, "URL", "new-one").unwrap(), after);
        }
        assert_eq!(with("A=\"open\n", "URL", "new-one"), Err(Error::Unclosed(1)));
        assert_eq!(with("", "URL", "it's $HOME"), Err(Error::Unquotable));
    }

    proptest! {
        #[test]
        fn a_value_reads_back_and_sets_nothing_else(middle in r#"[aB= #'"`$\\{}\né]{2,12}"#) {
            let value = format!("x{middle}x");
            if let Ok(text) = with("A=1\nURL=old\nZ=2", "URL", &value) {
                let all = parse(text.as_bytes()).unwrap();
                let read: Vec<_> = all.iter().map(|assignment| assignment.value.as_str()).collect();
                prop_assert_eq!(read, ["1", &value, "2"]);
            }
        }
    }
}
