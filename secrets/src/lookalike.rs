//! Makes a placeholder with the shape of a key, for clients that check it.

use ring::digest::{SHA256, digest};

use crate::Name;
use crate::providers::{PROVIDERS, Provider};

const HEX: &str = "0123456789abcdef";
const ALPHANUMERIC: &str = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
/// With less it could turn up in a request by chance, and be swapped there.
const SHORTEST: usize = 16;

/// It depends on the name, and of the value on its issuer, its length, its alphabet and the dots
/// and colons between its parts.
pub(crate) fn lookalike(name: &Name, value: &str) -> String {
    // Only a known prefix is copied, as any other start may be secret.
    let prefixes =
        PROVIDERS.iter().flat_map(Provider::prefixes).filter(|prefix| value.starts_with(prefix));
    let prefix = prefixes.max_by_key(|prefix| prefix.len()).unwrap_or_default();
    let mut shape: Vec<_> = value[prefix.len()..].chars().collect();
    shape.resize(shape.len().max(SHORTEST), '0');
    let mut text = prefix.to_owned();
    for part in shape.split_inclusive(|character| matches!(character, '.' | ':')) {
        let letters = || part.iter().filter(|character| character.is_ascii_alphanumeric());
        let alphabet = [&HEX[..10], HEX, &ALPHANUMERIC[..36]]
            .into_iter()
            .find(|alphabet| letters().all(|&letter| alphabet.contains(letter)))
            .unwrap_or(ALPHANUMERIC);
        for &character in part {
            // Among other letters, a dash is one of the random ones.
            if matches!(character, '.' | ':') || character == '-' && alphabet.len() <= HEX.len() {
                text.push(character);
            } else {
                let seed = digest(&SHA256, format!("{name} {}", text.len()).as_bytes());
                text.push(
                    alphabet.as_bytes()[usize::from(seed.as_ref()[0]) % alphabet.len()].into(),
                );
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(name: &str, value: &str) -> String {
        lookalike(&name.parse().unwrap(), value)
    }

    #[test]
    fn it_has_the_shape_of_the_value_and_none_of_its_content() {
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
