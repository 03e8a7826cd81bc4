//! Decides how much of a stream is held back, in case one of the run's values goes on in the next
//! chunk.
//!
//! The command can see what has come out. If only the true start of a value were held back, the
//! command could guess the value byte by byte. So the last word is held back, whatever it is. The
//! values decide only which of three alphabets a word is made of.

use crate::Vault;
use crate::detect::MAX_ESCAPE_LEN;

const ESC: u8 = 0x1b;

/// The bytes that count as part of a word, from the narrowest set to the widest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alphabet {
    /// Letters, digits, `-_.+/=` and the bytes of escapes, with no dot in front.
    Token,
    /// Everything but spaces and control characters.
    WithoutSpaces,
    /// Everything but control characters.
    Any,
}

impl Alphabet {
    /// The narrowest alphabet in which each of the vault's values is one word.
    pub fn of(vault: &Vault) -> Self {
        let secrets = vault.and_withheld().flat_map(Vault::live).map(|(_, secret)| secret);
        let values = secrets.flat_map(|secret| secret.values());
        let alphabets = values.map(|value| match value.expose() {
            text if text.bytes().all(is_token) && !text.starts_with('.') => Self::Token,
            text if text.contains(' ') => Self::Any,
            _ => Self::WithoutSpaces,
        });
        alphabets.max().unwrap_or(Self::Token)
    }

    /// Returns the offset of the word that `text` ends in. At most `max_len` bytes count as the
    /// word.
    pub fn start_of_last_word(self, text: &[u8], max_len: usize) -> usize {
        let is_part = |byte: u8| match self {
            Self::Token => is_token(byte) || b"%\\&#;".contains(&byte),
            Self::WithoutSpaces => byte > b' ',
            Self::Any => byte >= b' ',
        };
        let length = text.iter().rev().take(max_len).take_while(|&&byte| is_part(byte)).count();
        let start = text.len() - length;
        let start = start.max(end_of_control_sequence(text, start).unwrap_or(0));
        match self {
            Self::Token => start + text[start..].iter().take_while(|&&byte| byte == b'.').count(),
            _ => start,
        }
    }
}

fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.+/=".contains(&byte)
}

/// Returns the end of the last terminal control sequence that starts before `offset`. The
/// sequence's last bytes look like a word, but a terminal draws nothing until it has them.
fn end_of_control_sequence(text: &[u8], offset: usize) -> Option<usize> {
    let escape = (offset.saturating_sub(MAX_ESCAPE_LEN)..offset).rfind(|&at| text[at] == ESC)?;
    let (start, middle_bytes) = match text.get(escape + 1) {
        Some(b'[') => (escape + 2, b' '..b'@'),
        _ => (escape + 1, b' '..b'0'),
    };
    let length = text[start..].iter().position(|byte| !middle_bytes.contains(byte))?;
    Some(start + length + 1)
}
