//! The reader and the writer of `.env` files. Input: a name, a value, and a file.

use secrets::dotenv::{Assignment, Error, Variables, parse, set};
use secrets::{Name, Value, dotenv_secret};

use crate::input::Input;
use crate::rig;

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let (name, value, file) = (input.text(), rig::value(input.text())?, input.0);
    let values =
        name.parse().ok().zip(Value::new(value.as_bytes()).ok()).map(|pair: (Name, _)| [pair]);
    let before = match parse(file) {
        Ok(before) => before,
        Err(error) => {
            quotes_nothing(&error, file);
            assert_eq!(set(file, &values?).err(), Some(error), "a broken file is not edited");
            return Some(());
        }
    };
    let text = str::from_utf8(file).expect("it has parsed");
    let even = text.replace("\r\n", "\n").replace('\r', "\n");
    for ending in ["\n", "\r\n", "\r"] {
        let saved = parse(format!("\u{feff}{}", even.replace('\n', ending)).as_bytes());
        let saved = saved.expect("it parses however it was saved");
        assert_eq!(fields(&saved, None), fields(&before, None));
        assert!(
            saved
                .iter()
                .map(|assignment| assignment.line)
                .eq(before.iter().map(|assignment| assignment.line))
        );
    }
    let variables = Variables::parse(file).expect("it has parsed");
    for assignment in &before {
        assert!(even.contains(&*assignment.written));
        assert!(!assignment.refers_to_another() || assignment.written.contains('$'));
        let Some(name) = &assignment.name else { continue };
        let found = dotenv_secret::value(&variables, name).expect("it is set");
        let is_as_parsed = found.is_ok_and(|found| found.text == assignment.value);
        assert!(is_as_parsed || assignment.written.contains('$'));
        assert!(
            dotenv_secret::parts(&variables, name).len() == 1 || assignment.written.contains('$')
        );
    }

    let values = values?;
    let [(name, _)] = &values;
    let edited = match set(file, &values) {
        Ok(edited) => edited,
        Err(error) => {
            assert_eq!(error, Error::Unquotable);
            assert!(value.contains(['\'', '$', '\\']));
            return Some(());
        }
    };
    let after = parse(edited.as_bytes()).expect("what was written parses");
    let assignment =
        after.iter().find(|assignment| assignment.name.as_ref() == Some(name)).expect("it is set");
    assert_eq!(*assignment.value, value);
    assert!(!assignment.refers_to_another());
    assert_eq!(fields(&after, Some(name)), fields(&before, Some(name)), "no other changes");
    let again = set(edited.as_bytes(), &values).expect("it can be set again");
    assert_eq!(fields(&parse(again.as_bytes()).expect("it parses"), None), fields(&after, None));
    if before.iter().all(|assignment| assignment.name.as_ref() != Some(name)) {
        assert!(edited.starts_with(text), "a new name goes at the end");
    }
    Some(())
}

fn fields<'a>(all: &'a [Assignment], except: Option<&Name>) -> Vec<[&'a str; 3]> {
    let others =
        all.iter().filter(|assignment| except.is_none() || assignment.name.as_ref() != except);
    others
        .map(|assignment| {
            [
                assignment.name.as_ref().map_or("", Name::as_str),
                &assignment.value,
                &assignment.written,
            ]
        })
        .collect()
}

/// Checks that an error quotes nothing: apart from the line number, another file gets the same text.
fn quotes_nothing(error: &Error, file: &[u8]) {
    let words = |error: &Error| format!("{error} {error:?}").replace(char::is_numeric, "");
    let others = ["\0", "?", "A='", "A=''?"].map(|other| parse(other.as_bytes()).err());
    // This error names one character on purpose.
    let is_typographic = matches!(error, Error::TypographicChar(..));
    assert!(
        is_typographic || others.iter().flatten().any(|other| words(other) == words(error)),
        "{error}"
    );
    if let Error::NoAssignment(line) | Error::Unclosed(line) | Error::AfterQuote(line) = error {
        let lines = file.split(|byte| b"\r\n".contains(byte)).count();
        assert!((1..=lines + 1).contains(line));
    }
}
