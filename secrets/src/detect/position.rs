//! Decides from the text before a match whether the match counts, and which part of it is the key.

use std::ops::Range;

use crate::Engine;

/// Inside a word, this many bytes of a key's prefix are left unredacted. A stream then need not
/// hold back the end of every word that ends in the start of a prefix, such as `s`.
const KEPT_PREFIX_LEN: usize = 3;
/// The length of a key that follows a label.
const LABELLED_KEY_LEN: usize = 40;
/// The longest escape sequence that is recognised before a key.
pub(crate) const MAX_ESCAPE_LEN: usize = 48;
/// The longest scheme of a URL that is recognised.
const MAX_SCHEME_LEN: usize = 32;
/// How much of the text before a match can decide whether the match counts.
pub(super) const MAX_CONTEXT_LEN: usize = 128;

/// Where a pattern's matches count.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Position {
    Anywhere,
    AtWordStart,
    WithinWord,
    /// The match is a label at the start of a word, followed by the key. The label is not redacted.
    AfterLabel,
    /// The match is `:PASSWORD@` after the user's name in a URL. The `:` and the `@` are not
    /// redacted.
    InUrl,
    /// The match is `://PASSWORD@` after a scheme of Redis, whose URLs need no colon before a password.
    AfterRedisScheme,
}

impl Position {
    /// Returns how many bytes of a match that starts after `before` are left unredacted, or `None`
    /// if no match may start there.
    pub fn kept_start_len(self, before: &[u8]) -> Option<usize> {
        match self {
            Self::Anywhere => Some(0),
            Self::AtWordStart | Self::AfterLabel => is_word_start(before).then_some(0),
            Self::WithinWord => before.last()?.is_ascii_alphanumeric().then_some(KEPT_PREFIX_LEN),
            Self::InUrl => ends_in_url_user(before).then_some(1),
            Self::AfterRedisScheme => ends_in_redis_scheme(before).then_some(3),
        }
    }

    /// Returns the part of a match to redact. `matched` already lacks the kept start.
    pub fn key_within(self, matched: Range<usize>) -> Range<usize> {
        match self {
            Self::AfterLabel => matched.end - LABELLED_KEY_LEN..matched.end,
            Self::InUrl | Self::AfterRedisScheme => matched.start..matched.end - 1,
            _ => matched,
        }
    }
}

/// True if `text` ends in a URL's `://` and a user's name, which may be empty.
///
/// This is strict about the name's characters, because any text that follows is then redacted. The
/// scrubber has a looser test, since it has already found a secret's value there.
pub(super) fn ends_in_url_user(text: &[u8]) -> bool {
    let text = &text[text.len().saturating_sub(MAX_CONTEXT_LEN)..];
    let is_in_name = |byte: &&u8| byte.is_ascii_alphanumeric() || b"-._~%+$@".contains(byte);
    let before = &text[..text.len() - text.iter().rev().take_while(is_in_name).count()];
    before.ends_with(b"://") || before.ends_with(br":\/\/")
}

/// True if `text` ends in a scheme of Redis, in whose URLs a login with no colon is a password.
pub(crate) fn ends_in_redis_scheme(text: &[u8]) -> bool {
    let is_in_scheme = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'+';
    let longest = text.iter().rev().take(MAX_SCHEME_LEN).take_while(is_in_scheme).count();
    (text.len() - longest..text.len()).filter(|start| is_word_start(&text[..*start])).any(|start| {
        let scheme = String::from_utf8_lossy(&text[start..]);
        matches!(Engine::of_scheme(&scheme), Some((Engine::Redis, _)))
    })
}

/// True if a word can start after `before`. An escape such as `\n` or `%3D` ends in a letter or a
/// digit, but is not part of the word after it.
pub(super) fn is_word_start(before: &[u8]) -> bool {
    match &before[before.len().saturating_sub(MAX_ESCAPE_LEN)..] {
        [.., last] if !last.is_ascii_alphanumeric() => true,
        [] | [.., b'\\' | 0x1b, _] | [.., b'%', _, _] | [.., b'%', b'2', b'5', _, _] => true,
        [.., b'\\', b'x', _, _] | [.., b'\\', b'0', _, _] | [.., b'\\', b'u', _, _, _, _] => true,
        [.., 0x1b, b'(', _] => true,
        // A terminal's control sequence such as `[1;31m`, however the ESC before it is spelled.
        [sequence @ .., last] => {
            let other = sequence.iter().rfind(|byte| !matches!(byte, b'0'..=b';' | b'?'));
            last.is_ascii_alphabetic() && other == Some(&b'[')
        }
    }
}
