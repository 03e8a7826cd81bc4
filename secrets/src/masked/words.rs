//! What the words in a setting's name say about its value.

use crate::secret_words::is_credential;

/// A name with one of these words holds what a web page or an app gives to all its visitors.
const PUBLIC_WORDS: &str = "anon pub public publishable site vite";
/// These words say what a value is, and not which service it is for.
const GENERAL_WORDS: &str = "access api base bearer endpoint host private server uri url";

/// True for a name such as `ACME_API_KEY`, but not for `ACME_PUBLIC_KEY` or `ACME_KEY_ID`.
pub(super) fn names_credential(name: &str) -> bool {
    let words = words_of(name);
    words.iter().any(|word| is_credential(word))
        && words.last().is_some_and(|last| last != "id")
        && !names_public_value(name)
}

pub(super) fn names_public_value(name: &str) -> bool {
    name.starts_with("REACT_APP_") || words_of(name).iter().any(|word| is_among(word, PUBLIC_WORDS))
}

/// True for a name such as `DATABASE_URL`.
pub(super) fn names_url(name: &str) -> bool {
    words_of(name).last().is_some_and(|last| is_among(last, "uri url"))
}

/// True for a name such as `DB_USER` or `PGHOST`, whose value is a part of a database's URL that is no secret.
pub(crate) fn names_address_part(name: &str) -> bool {
    let is_part = |word: &String| {
        ["database", "host", "name", "port", "user"].iter().any(|end| word.ends_with(end))
            || is_among(word, "cluster db endpoint id options params project ref region schema")
    };
    let words = words_of(name);
    words.last().is_some_and(is_part) && !words.iter().any(|word| is_credential(word))
}

/// The service that a setting is for: `acme` for both `ACME_API_KEY` and `ACME_BASE_URL`. It is
/// empty for `API_KEY`.
pub(super) fn service_of(name: &str) -> String {
    let mut words = words_of(name);
    words.retain(|word| !is_credential(word) && !is_among(word, GENERAL_WORDS));
    words.concat()
}

/// Splits `API_KEY`, `api.key` and `apiKey` alike.
fn words_of(name: &str) -> Vec<String> {
    let is_one_word = |first: &u8, second: &u8| {
        first.is_ascii_alphanumeric()
            && second.is_ascii_alphanumeric()
            && !(first.is_ascii_lowercase() && second.is_ascii_uppercase())
    };
    let words =
        name.as_bytes().chunk_by(is_one_word).filter(|word| word[0].is_ascii_alphanumeric());
    words.map(|word| String::from_utf8_lossy(word).to_ascii_lowercase()).collect()
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}
