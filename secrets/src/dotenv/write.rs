//! Sets variables in the text of a `.env` file, and leaves every other byte as it is.

use zeroize::Zeroizing;

use super::{Assignment, Error, assignments};
use crate::{Name, Value};

/// A value with the quotes that make shells and the usual loaders read it alike.
pub fn quote(value: &Value) -> Result<Zeroizing<String>, Error> {
    let text = value.expose();
    let is_plain = |own: char| own.is_ascii_alphanumeric() || "-_./:@+=,%".contains(own);
    // Bare, it would be read as a key whose other lines lack their quotes.
    let quote = if text.chars().all(is_plain) && !text.starts_with("-----BEGIN") {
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

/// Each assignment to one of the names gets the new value. The other names are added at the end.
pub fn set(file: &[u8], values: &[(Name, Value)]) -> Result<Zeroizing<String>, Error> {
    let (all, text) = (assignments(file)?, str::from_utf8(file).or(Err(Error::NotText))?);
    let ending = ["\r\n", "\n", "\r"].into_iter().find(|own| text.contains(own)).unwrap_or("\n");
    let spell = |value| quote(value).map(|text| Zeroizing::new(text.replace('\n', ending)));
    let (mut edited, mut done) = (Zeroizing::new(String::new()), 0);
    for assignment in &all {
        if let Some((_, value)) = values.iter().find(|own| assignment.name.as_ref() == Some(&own.0))
        {
            let (start, end) = place(text, assignment);
            // A comment may touch a closing quote, but would be part of a bare value.
            let gap = if text[end..].starts_with('#') { " " } else { "" };
            edited.extend([&text[done..start], &spell(value)?, gap]);
            done = end;
        }
    }
    edited.push_str(&text[done..]);
    for (name, value) in values {
        if all.iter().all(|own| own.name.as_ref() != Some(name)) {
            let is_open =
                edited.trim_start_matches('\u{feff}').ends_with(|c| c != '\n' && c != '\r');
            let gap = if is_open { ending } else { "" };
            edited.extend([gap, name.as_str(), "=", &spell(value)?, ending]);
        }
    }
    Ok(edited)
}

/// python-dotenv expands `${NAME}` there too, and reads `\\` and `\'` as escapes.
fn is_literal_in_single_quotes(text: &str) -> bool {
    !["'", "${", "\\\\"].iter().any(|own| text.contains(own)) && !text.ends_with('\\')
}

/// Where the value stands in the file's own text, whose line endings the reader has evened out.
fn place(text: &str, assignment: &Assignment) -> (usize, usize) {
    let next_line = |at: usize, _| {
        let end = text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length);
        (end + if text[end..].starts_with("\r\n") { 2 } else { 1 }).min(text.len())
    };
    let line = (1..assignment.line).fold(0, next_line);
    let after_sign = text[line..].split_once('=').map_or("", |(_, rest)| rest);
    let written = assignment.written.as_str();
    let start =
        text.len() - if written.is_empty() { after_sign } else { after_sign.trim_start() }.len();
    let last_line = written.rsplit('\n').next().unwrap_or_default();
    (start, (0..written.matches('\n').count()).fold(start, next_line) + last_line.len())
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
                let read: Vec<_> = all.iter().map(|own| own.value.as_str()).collect();
                prop_assert_eq!(read, ["1", &value, "2"]);
            }
        }
    }
}
