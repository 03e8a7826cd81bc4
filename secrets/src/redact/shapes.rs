//! Finds keys by their looks: the providers' formats, and the password in a URL.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::MatchKind;

use super::Pattern;
use crate::providers::{Evidence, Format, PROVIDERS};

/// Where a pattern's matches count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stands {
    Anywhere,
    AtWordStart,
    WithinWord,
    /// The label starts a word, and stays.
    AfterLabel,
    /// After the user's name in a URL. The `:` and the `@` around the password stay.
    InUrl,
}

/// Digits that are followed by `?`, `#` or `,` are a port, and no password.
const PASSWORD: &str = r#":(\d+|(\d*[^\s\d/\\"'<>?#,]|[?#,])[^\s/\\"'<>]*)@"#;
/// Within a word, this much of a key's prefix stays. No word that ends in `s` then has to wait.
const LEAD: usize = 3;
/// Of the key that follows a label.
const LABELLED_LENGTH: usize = 40;
/// The longest escape that is recognised before a key.
pub(super) const LONGEST_ESCAPE: usize = 48;
/// How much of the text before a match can decide whether it counts.
pub(super) const LOOK_BEHIND: usize = 128;

/// For each ASCII byte, one bit for each that follows it at the start of a prefix.
static PAIRS: LazyLock<[u128; 128]> = LazyLock::new(|| {
    let mut pairs = [0; 128];
    for prefix in formats().flat_map(|format| format.prefixes).map(|prefix| prefix.as_bytes()) {
        pairs[usize::from(prefix[0])] |= 1 << prefix[1];
    }
    pairs
});

fn formats() -> impl Iterator<Item = &'static Format> {
    PROVIDERS.iter().flat_map(|provider| provider.formats)
}

pub(super) fn all() -> &'static [Pattern] {
    static ALL: LazyLock<[Pattern; 4]> = LazyLock::new(|| {
        let either = |is_wanted: fn(Evidence) -> bool| {
            let text = |format: &Format| {
                format!("({}){}", format.prefixes.join("|").replace('.', r"\."), format.rest)
            };
            Vec::from_iter(formats().filter(|format| is_wanted(format.evidence)).map(text))
                .join("|")
        };
        let kinds = [
            (either(|evidence| evidence == Evidence::Labelled), Stands::AfterLabel),
            (either(|evidence| evidence != Evidence::Labelled), Stands::AtWordStart),
            (either(|evidence| evidence == Evidence::Unmistakable), Stands::WithinWord),
            (PASSWORD.into(), Stands::InUrl),
        ];
        kinds.map(|(text, stands)| {
            Pattern::new(&text, MatchKind::All, stands).expect("the formats are valid")
        })
    });
    &*ALL
}

/// Spares most texts the search, and most runs the compiling.
pub(super) fn may_be_in(text: &[u8]) -> bool {
    let pairs = &*PAIRS;
    let has_prefix = text.array_windows().enumerate().any(|(at, &[first, second])| {
        let starts_here = |format: &Format| {
            format.prefixes.iter().any(|prefix| {
                prefix.as_bytes()[0] == first && text[at..].starts_with(prefix.as_bytes())
            }) && (format.evidence == Evidence::Unmistakable || starts_word(&text[..at]))
        };
        (first | second).is_ascii()
            && pairs[usize::from(first)] >> second & 1 == 1
            && formats().any(starts_here)
    });
    has_prefix
        || text.contains(&b'@')
            && memchr::memchr_iter(b':', text).any(|at| ends_in_user(&text[..at]))
}

/// If a match can start after `before`, how many of its bytes stay.
pub(super) fn lead(stands: Stands, before: &[u8]) -> Option<usize> {
    match stands {
        Stands::Anywhere => Some(0),
        Stands::AtWordStart | Stands::AfterLabel => starts_word(before).then_some(0),
        Stands::WithinWord => before.last()?.is_ascii_alphanumeric().then_some(LEAD),
        Stands::InUrl => ends_in_user(before).then_some(1),
    }
}

/// Where the key is in a match.
pub(super) fn key_within(stands: Stands, start: usize, end: usize) -> Range<usize> {
    match stands {
        Stands::AfterLabel => end - LABELLED_LENGTH..end,
        Stands::InUrl => start..end - 1,
        _ => start..end,
    }
}

/// Whether `text` ends in a URL's `://` and a user's name, which may be empty.
fn ends_in_user(text: &[u8]) -> bool {
    let text = &text[text.len().saturating_sub(LOOK_BEHIND)..];
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-._~%+$@".contains(byte);
    let before = &text[..text.len() - text.iter().rev().take_while(is_in_name).count()];
    before.ends_with(b"://") || before.ends_with(br":\/\/")
}

/// An escape may end in a letter or a digit, and is no part of the word after it.
fn starts_word(before: &[u8]) -> bool {
    match &before[before.len().saturating_sub(LONGEST_ESCAPE)..] {
        [.., last] if !last.is_ascii_alphanumeric() => true,
        [] | [.., b'\\' | 0x1b, _] | [.., b'%', _, _] | [.., b'%', b'2', b'5', _, _] => true,
        [.., b'\\', b'x', _, _] | [.., b'\\', b'0', _, _] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., 0x1b, b'(', _] => true,
        // A terminal's control sequence, however its first byte is spelt.
        [sequence @ .., last] => {
            let other = sequence.iter().rfind(|byte| !matches!(byte, b'0'..=b';' | b'?'));
            last.is_ascii_alphabetic() && other == Some(&b'[')
        }
    }
}
