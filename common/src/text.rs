//! Formats text for people, and makes untrusted text safe to print.
//!
//! A name or a path from inside a sandbox can hold terminal escape sequences, or characters that
//! hide or reorder text. Pass it through [`escape`] or [`escape_path`] before it reaches a terminal.

use std::fmt::Write;
use std::path::Path;

/// Replaces with a visible escape every character that a terminal would obey, or that would hide or
/// reorder text.
pub fn escape(text: &str) -> String {
    replace_unsafe(text, |c, out| out.extend(c.escape_default()))
}

/// Joins words with the quotes that a shell needs. The result is [escaped](escape).
///
/// A backslash goes outside the quotes, because in fish it can escape the closing one.
pub fn shell_words<S: AsRef<str>>(words: &[S]) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:=@%+,".contains(c);
    let quoted = words.iter().map(|word| match word.as_ref() {
        word if !word.is_empty() && word.chars().all(plain) => word.to_owned(),
        word => {
            let parts = Vec::from_iter(word.split('\'').map(|part| part.replace('\\', r"'\\'")));
            format!("'{}'", escape(&parts.join(r"'\''")))
        }
    });
    quoted.collect::<Vec<_>>().join(" ")
}

/// Rewrites JSON with a `\u` escape for each character that [`escape`] would replace, so that even
/// `cat` of a log is safe. The JSON keeps its meaning if it is all on one line, with no tab between
/// tokens.
pub fn json_for_terminals(json: &str) -> String {
    replace_unsafe(json, |c, out| {
        for unit in c.encode_utf16(&mut [0; 2]) {
            let _ = write!(out, "\\u{unit:04x}");
        }
    })
}

/// Returns a path as [escaped](escape) text on one line.
pub fn escape_path(path: &Path) -> String {
    escape(&path.to_string_lossy())
}

/// Returns a count with its noun, as in `1 file` or `2 files`.
pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins items with commas. It escapes nothing.
pub fn comma_separated(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// Cuts text after `max_chars` characters, and adds `...` if anything was cut.
pub fn truncate_chars(text: String, max_chars: usize) -> String {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// Whether the text is all printable ASCII, and so needs no escaping.
pub fn is_printable_ascii(text: &str) -> bool {
    // Unlike `all`, a fold has no early exit, so the compiler vectorises it.
    text.bytes().fold(true, |is_plain, byte| is_plain & (b' '..=b'~').contains(&byte))
}

fn replace_unsafe(text: &str, write_escape: impl Fn(char, &mut String)) -> String {
    if is_printable_ascii(text) {
        return text.into();
    }
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let invisible = matches!(c,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}'
            | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
        if c.is_control() || invisible { write_escape(c, &mut out) } else { out.push(c) }
    }
    out
}

/// Where `part`, which must be a slice of `text`, is in `text`.
pub fn place_in(text: &str, part: &str) -> std::ops::Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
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
        assert_eq!(shell_words(&[r"x\';y", "a\n"]), r"'x'\\''\'';y' 'a\n'");
    }
}
