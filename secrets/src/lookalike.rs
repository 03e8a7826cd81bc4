//! Makes a placeholder with the shape of a key, for clients that check the shape.

use ring::digest::{SHA256, digest};

use crate::providers::{PROVIDERS, Provider};

const DIGITS: &str = "0123456789";
const HEX: &str = "0123456789abcdef";
const UPPER_CASE: &str = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const ALPHANUMERIC: &str = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// With fewer made-up characters, the placeholder could turn up in a request by chance and be
/// swapped.
const MIN_MADE_UP_LEN: usize = 16;

/// Returns a made-up key that looks like `value`. Of the value it reveals only a well-known prefix,
/// the length, the alphabet, and the separators between its parts. The other characters depend only
/// on `seed`, so the same seed gives the same placeholder in every run.
pub(crate) fn lookalike(seed: &str, value: &str) -> String {
    // Only a known prefix is copied, as any other start may be secret.
    let prefixes =
        PROVIDERS.iter().flat_map(Provider::prefixes).filter(|prefix| value.starts_with(prefix));
    let prefix = prefixes.max_by_key(|prefix| prefix.len()).unwrap_or_default();
    let mut shape: Vec<_> = value[prefix.len()..].chars().collect();
    shape.resize(shape.len().max(MIN_MADE_UP_LEN), '0');
    let mut text = prefix.to_owned();
    for part in shape.split_inclusive(|character| matches!(character, '.' | ':')) {
        let alphabet = narrowest_alphabet(part);
        // Between digits or hex digits a dash is a separator, as in a UUID. In a wider alphabet it
        // is one of the key's random characters, and must not be copied.
        let keeps_dashes = alphabet.len() <= HEX.len();
        for &character in part {
            if matches!(character, '.' | ':') || character == '-' && keeps_dashes {
                text.push(character);
            } else {
                let hash = digest(&SHA256, format!("{seed} {}", text.len()).as_bytes());
                let index = usize::from(hash.as_ref()[0]) % alphabet.len();
                text.push(alphabet.as_bytes()[index].into());
            }
        }
    }
    text
}

fn narrowest_alphabet(part: &[char]) -> &'static str {
    let letters = || part.iter().filter(|character| character.is_ascii_alphanumeric());
    [DIGITS, HEX, UPPER_CASE]
        .into_iter()
        .find(|alphabet| letters().all(|&letter| alphabet.contains(letter)))
        .unwrap_or(ALPHANUMERIC)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(name: &str, value: &str) -> String {
        lookalike(name, value)
    }

    #[test]
    fn a_lookalike_has_the_shape_of_the_value_and_none_of_its_content() {
        let made = of("KEY", "sk-ant-api03-madeUp_madeUp-madeUp99");
        assert_eq!(made, of("KEY", "sk-ant-api03-An0therKeyAn0ther_Key-"));
        assert_ne!(made, of("OTHER", "sk-ant-api03-madeUp_madeUp-madeUp99"));
        assert!(made.starts_with("sk-ant-api03-") && made.len() == 35, "{made}");

        let uuid = of("KEY", "0a1b2c3d-0a1b-0a1b-0a1b-0a1b2c3d4e5f");
        assert_eq!(uuid.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
        assert!(uuid.chars().all(|character| character == '-' || HEX.contains(character)));
        let bot = of("KEY", "123456:madeUpMadeUpMadeUp");
        assert!(bot.split_once(':').unwrap().0.parse::<u32>().is_ok(), "{bot}");
    }
}
