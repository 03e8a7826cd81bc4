//! Characters that documents and chats put into copied text, and that no issuer puts into a key.

use std::fmt;

/// A typographic character, such as a curly quote, that was found in a value. `Display` gives its
/// kind and its code point, and nothing else of the value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TypographicChar {
    character: char,
    kind: &'static str,
}

impl TypographicChar {
    /// Returns the first typographic character in `text`.
    pub(crate) fn find(text: &str) -> Option<Self> {
        text.chars().find_map(|character| Some(Self { character, kind: kind(character)? }))
    }
}

fn kind(character: char) -> Option<&'static str> {
    Some(match character {
        '\u{2018}'..='\u{201f}' | '«' | '»' | '‹' | '›' => "a curly quote",
        '\u{200b}' => "a zero-width space",
        '\u{a0}' | '\u{2000}'..='\u{200a}' | '\u{202f}' | '\u{205f}' | '\u{3000}' => {
            "a non-breaking or typographic space"
        }
        '\u{ad}'
        | '\u{34f}'
        | '\u{61c}'
        | '\u{180e}'
        | '\u{200c}'..='\u{200f}'
        | '\u{2028}'..='\u{202e}'
        | '\u{2060}'..='\u{206f}'
        | '\u{feff}' => "an invisible character",
        '\u{2010}'..='\u{2015}' | '\u{2212}' => "a typographic dash",
        '…' => "an ellipsis",
        _ => return None,
    })
}

impl fmt::Display for TypographicChar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (U+{:04X})", self.kind, u32::from(self.character))
    }
}
