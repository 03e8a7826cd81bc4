//! Four emoji that stand for a value. Without the store's key, they tell nothing about it.

use std::fmt;

use ring::hkdf::{HKDF_SHA256, Salt};
use ring::hmac;

use crate::{Name, Value};

/// Each emoji is one code point that needs no variation selector, and none resembles another.
#[rustfmt::skip]
const EMOJI: [(char, &str); 64] = [
    ('🐙', "octopus"), ('🦊', "fox"), ('🐢', "turtle"), ('🐝', "bee"), ('🐳', "whale"),
    ('🦉', "owl"), ('🐘', "elephant"), ('🐌', "snail"), ('🦀', "crab"), ('🐧', "penguin"),
    ('🐪', "camel"), ('🦋', "butterfly"), ('🐸', "frog"), ('🐞', "ladybird"), ('🐑', "sheep"),
    ('🦆', "duck"), ('🌵', "cactus"), ('🌻', "sunflower"), ('🍁', "leaf"), ('🍄', "mushroom"),
    ('🌴', "palm"), ('🌈', "rainbow"), ('🌙', "moon"), ('🌋', "volcano"), ('🌊', "wave"),
    ('🍋', "lemon"), ('🍇', "grapes"), ('🍒', "cherries"), ('🍍', "pineapple"), ('🥕', "carrot"),
    ('🥑', "avocado"), ('🍉', "melon"), ('🧀', "cheese"), ('🍩', "doughnut"), ('🍿', "popcorn"),
    ('🥐', "croissant"), ('🚲', "bicycle"), ('🚂', "engine"), ('🚜', "tractor"), ('🚁', "helicopter"),
    ('🛶', "canoe"), ('🚀', "rocket"), ('🏰', "castle"), ('🎡', "wheel"), ('🎻', "violin"),
    ('🥁', "drum"), ('🎷', "saxophone"), ('🎲', "die"), ('🎈', "balloon"), ('🎨', "palette"),
    ('🏀', "basketball"), ('🎯', "target"), ('👑', "crown"), ('🎩', "hat"), ('👟', "shoe"),
    ('💎', "gem"), ('🔭', "telescope"), ('💡', "bulb"), ('📷', "camera"), ('📚', "books"),
    ('🔔', "bell"), ('🔨', "hammer"), ('🎁', "gift"), ('🌂', "umbrella"),
];

/// Four emoji, each with its English name, by which a person can recognise a value.
pub struct Fingerprint(pub [(char, &'static str); 4]);

impl Fingerprint {
    /// The name is hashed too, so that fingerprints do not show which secrets have the same value.
    pub(super) fn new(store_key: &[u8], name: &Name, value: &Value) -> Option<Self> {
        let root = Salt::new(HKDF_SHA256, b"").extract(store_key);
        let key = hmac::Key::from(root.expand(&[b"fingerprint"], hmac::HMAC_SHA256).ok()?);
        let mut mac = hmac::Context::with_key(&key);
        for part in [name.as_str(), "=", value.expose()] {
            mac.update(part.as_bytes());
        }
        let bytes: [u8; 4] = *mac.sign().as_ref().first_chunk()?;
        Some(Self(bytes.map(|byte| EMOJI[usize::from(byte) % EMOJI.len()])))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(emoji, _)| write!(f, "{emoji}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_depends_on_the_key_the_name_and_the_value() {
        let of = |key: u8, name: &str, value: &str| {
            let value = Value::new(value.as_bytes()).unwrap();
            Fingerprint::new(&[key; 32], &name.parse().unwrap(), &value).unwrap().to_string()
        };
        let first = of(1, "A", "value-one");
        assert_eq!((first.chars().count(), &first), (4, &of(1, "A", "value-one")));
        for other in [of(2, "A", "value-one"), of(1, "B", "value-one"), of(1, "A", "value-two")] {
            assert_ne!(first, other);
        }
    }
}
