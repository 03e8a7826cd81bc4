//! How much of a stream waits, in case a run's value goes on in the next chunk.
//!
//! The command can see what has come out. If only a value's true start waited, it could guess the
//! value byte by byte. So the last word waits, whatever it is. The values decide only what counts
//! as a word, among three alphabets.

use super::shapes::LONGEST_ESCAPE;
use crate::Vault;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Alphabet {
    /// Letters, digits and `-_.+/=`, with no dot in front.
    Token,
    WithoutSpaces,
    Any,
}

impl Alphabet {
    pub fn of(vault: &Vault) -> Self {
        let secrets = vault.and_withheld().flat_map(|vault| vault.secrets.iter());
        let values = secrets.flat_map(|secret| secret.values());
        let alphabets = values.map(|value| match value.expose() {
            text if text.bytes().all(is_token) && !text.starts_with('.') => Self::Token,
            text if text.contains(' ') => Self::Any,
            _ => Self::WithoutSpaces,
        });
        alphabets.max().unwrap_or(Self::Token)
    }

    /// Where the word starts that `text` ends in, if it has at most `longest` bytes.
    pub fn last_word(self, text: &[u8], longest: usize) -> usize {
        let is_part = |byte: u8| match self {
            Self::Token => is_token(byte) || b"%\\&#;".contains(&byte),
            Self::WithoutSpaces => byte > b' ',
            Self::Any => byte >= b' ',
        };
        let length = text.iter().rev().take(longest).take_while(|&&byte| is_part(byte)).count();
        let start = text.len() - length;
        let start = start.max(end_of_escape(text, start).unwrap_or(0));
        start
            + text[start..].iter().take_while(|&&byte| byte == b'.' && self == Self::Token).count()
    }
}

fn is_token(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.+/=".contains(&byte)
}

/// Where a terminal's last control sequence before `place` ends. A screen is not drawn until then.
fn end_of_escape(text: &[u8], place: usize) -> Option<usize> {
    let start = (place.saturating_sub(LONGEST_ESCAPE)..place).rfind(|&at| text[at] == 0x1b)? + 1;
    let (start, last) =
        if text.get(start) == Some(&b'[') { (start + 1, b'@') } else { (start, b'0') };
    let length = text[start..].iter().position(|byte| !(b' '..last).contains(byte))?;
    Some(start + length + 1)
}
