//! Makes text from inside a sandbox safe to show.

use std::fmt::Write;
use std::path::Path;

/// Spells out every character that a terminal would obey, or that would hide or reorder text.
pub fn escape(text: &str) -> String {
    replace_unsafe(text, |c, out| out.extend(c.escape_default()))
}

/// Joins words as a shell would read them back, safe to show.
pub fn shell_words<S: AsRef<str>>(words: &[S]) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=@%+,".contains(c);
    let quoted = words.iter().map(|word| match word.as_ref() {
        word if !word.is_empty() && word.chars().all(plain) => word.to_owned(),
        word => format!("'{}'", escape(word).replace('\'', r"'\''")),
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// The same JSON with such characters as `\u` escapes, so that even `cat` of a log is safe.
pub fn json_for_terminals(json: &str) -> String {
    replace_unsafe(json, |c, out| {
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(out, "\\u{unit:04x}");
        }
    })
}

/// A path on one line.
pub fn shown(path: &Path) -> String {
    escape(&path.to_string_lossy())
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn listed(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

pub fn shortened(text: String, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// Whether it is all printable ASCII. With no early exit, this is vectorised.
pub fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte))
}

fn replace_unsafe(text: &str, spell: impl Fn(char, &mut String)) -> String {
    if is_plain(text) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let invisible = matches!(c,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}'
            | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
        if c.is_control() || invisible { spell(c, &mut out) } else { out.push(c) }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_direction_marks_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
    }

    #[test]
    fn json_keeps_its_meaning() {
        let text = "\u{7f}\u{9b}\u{e0041}é";
        let json = json_for_terminals(&serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""\u007f\u009b\udb40\udc41é""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }

    #[test]
    fn words_are_quoted_for_a_shell() {
        assert_eq!(shell_words(&["a.b:1", "it's $(x)", ""]), r"a.b:1 'it'\''s $(x)' ''");
    }
}
