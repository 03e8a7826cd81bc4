//! Tells text that a person wrote from text that a machine made up.
//!
//! A *run* is a stretch of ASCII letters and digits. Its *pieces* are the words and numbers in it:
//! `maxHeap512` has three. Entropy cannot tell a short key from a word, but the pieces can.

use crate::providers::{Evidence, PROVIDERS};

/// Takes the place of each byte of a reference such as `${HOME}`, before a text is judged.
pub(super) const BLANK: char = '\u{1}';
/// A shorter run is too often an abbreviation, such as `log4j2`, to be called random.
const MIN_RANDOM_LEN: usize = 8;
/// Few keys are shorter.
pub(super) const MIN_KEY_LEN: usize = 16;
/// A longer number is no port, size or year.
pub(super) const MAX_PLAIN_DIGITS: usize = 5;

const BOOLEANS: [&str; 12] =
    ["true", "false", "yes", "no", "on", "off", "0", "1", "enabled", "disabled", "none", "null"];
#[rustfmt::skip]
const USUAL_VALUES: [&str; 14] = [
    "production", "development", "staging", "test", "local", "localhost", "dev", "prod", "debug",
    "info", "warn", "error", "auto", "default",
];

pub(super) fn runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| !run.is_empty())
}

/// Splits a run where digits begin or end, and at the humps of camel case.
pub(super) fn pieces(mut run: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let count = |from: usize, is_wanted: fn(&u8) -> bool| {
            run.as_bytes()[from..].iter().take_while(|byte| is_wanted(byte)).count()
        };
        let capitals = count(0, u8::is_ascii_uppercase);
        let len = match (capitals, count(capitals, u8::is_ascii_lowercase)) {
            (0, 0) => count(0, u8::is_ascii_digit),
            // In `XMLFile`, the last capital starts the next piece.
            (2.., 1..) => capitals - 1,
            (_, lower) => capitals + lower,
        };
        let piece;
        (piece, run) = run.split_at(len);
        (len > 0).then_some(piece)
    })
}

fn is_vowel(byte: &u8) -> bool {
    b"aeiouy".contains(&byte.to_ascii_lowercase())
}

/// Whether a piece could be a word.
fn is_pronounceable(piece: &str) -> bool {
    let mut between_vowels = piece.as_bytes().split(is_vowel);
    piece.len() > 1
        && piece.as_bytes().iter().any(is_vowel)
        && between_vowels.all(|consonants| consonants.len() < 6)
}

fn is_random_run(run: &str) -> bool {
    if run.len() < MIN_RANDOM_LEN || is_number(run) {
        // No identifier or timestamp has more digits than a 64-bit number.
        return run.len() > 20;
    }
    let odd = || pieces(run).filter(|piece| !is_pronounceable(piece));
    let has_few_vowels = run.bytes().filter(is_vowel).count() * 4 < run.len();
    let is_hex = run.bytes().all(|byte| byte.is_ascii_hexdigit());
    let longest = pieces(run).map(str::len).max().unwrap_or_default();
    let has_odd_word = odd().any(|piece| piece.len() >= MIN_RANDOM_LEN && !is_number(piece));
    // The longer a run is, the fewer odd pieces it takes.
    let is_too_odd = match odd().count() {
        0 => longest >= 28 || run.len() > 40,
        1 => run.len() >= 20 && longest >= 14 || run.len() > 40,
        2 => run.len() >= MIN_KEY_LEN,
        _ => true,
    };
    is_too_odd || is_hex && run.len() >= 12 || has_few_vowels && (has_odd_word || run.len() >= 20)
}

/// Whether some word of `text` looks made up by a machine.
pub(in crate::keyfile) fn has_random(text: &str) -> bool {
    // A licence key has short groups, as in `7KQ2-X9PD-4MZT`.
    let is_odd_group = |run: &&str| run.len() >= 4 && pieces(run).count() >= 3 && !is_words(run);
    runs(text).any(is_random_run)
        || text.split_whitespace().any(|word| runs(word).filter(is_odd_group).count() >= 2)
}

fn is_words(run: &str) -> bool {
    pieces(run).all(is_pronounceable)
}

/// Whether `word` is long and random enough to be a key, with nothing else to go by.
pub(in crate::keyfile) fn is_random_key(word: &str) -> bool {
    word.len() >= MIN_KEY_LEN && has_random(word)
}

/// Whether `word` starts as some provider's keys do, and goes on at random.
pub(in crate::keyfile) fn is_providers_key(word: &str) -> bool {
    let formats = PROVIDERS.iter().flat_map(|provider| provider.formats);
    let mut prefixes = formats
        .filter(|format| format.evidence != Evidence::Labelled)
        .flat_map(|format| format.prefixes.iter().map(|prefix| (prefix, format.evidence)));
    word.len() >= MIN_KEY_LEN
        && prefixes.any(|(prefix, evidence)| {
            word.strip_prefix(prefix).is_some_and(|rest| {
                let is_long = |run: &str| run.len() >= 20;
                is_random_key(rest) || evidence == Evidence::Unmistakable && runs(rest).any(is_long)
            })
        })
}

/// Whether the last word of a file may be the start of a key. Three characters give nothing away.
pub(super) fn may_start_key(word: &str) -> bool {
    let is_word = |run: &str| {
        let letters = run.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_hex = letters.bytes().all(|byte| byte.is_ascii_hexdigit());
        run.len() < 4
            || !is_hex && pieces(letters).all(|piece| piece.len() >= 4 && is_pronounceable(piece))
    };
    // After a word, a number is a version or a date.
    !runs(word).enumerate().all(|(index, run)| is_word(run) || index > 0 && is_number(run))
}

/// Whether `text` is like `3000`, `512mb` or `smtp`.
pub(super) fn is_amount_or_acronym(text: &str) -> bool {
    let letters = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let is_acronym =
        letters == text && text.len() <= 5 && text.bytes().all(|byte| byte.is_ascii_lowercase());
    is_acronym
        || ["", "ms", "s", "m", "h", "k", "kb", "mb", "g", "gb"]
            .iter()
            .any(|unit| letters.eq_ignore_ascii_case(unit))
}

/// Whether `text` is made of words, small numbers and units, with the punctuation of a list or a path.
/// `hunter2` and `p@ss` are not.
pub(super) fn is_plain_words(text: &str) -> bool {
    let is_plain_run = |run: &str| {
        let is_amount = is_number(run) && (run.len() <= MAX_PLAIN_DIGITS || run.ends_with("000"));
        // As in `utf8`, `512mb` and `k8s`.
        let is_abbreviation =
            run.len() <= 3 || pieces(run).count() <= 2 && pieces(run).all(|piece| piece.len() <= 4);
        let is_letters = !run.contains(|c: char| c.is_ascii_digit())
            && pieces(run).filter(|piece| !is_pronounceable(piece)).count() <= 1;
        is_amount || is_abbreviation || is_letters
    };
    let is_address = |word: &str| {
        word.split_once('@').is_none_or(|(user, host)| !user.contains(':') && host.contains('.'))
    };
    !text.contains(['!', '#', '$', '%', '^', '&', '?', '`'])
        && text.split_whitespace().all(|word| is_address(word) && word.matches('+').count() <= 1)
        && runs(text).all(is_plain_run)
        && !is_passphrase(text)
        && !has_random(text)
}

/// A generated passphrase is four or more words with hyphens.
fn is_passphrase(text: &str) -> bool {
    let is_letters =
        |word: &&str| word.len() > 1 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    is_recovery_phrase(text)
        || !text.contains([' ', '/', '.', ',']) && text.split('-').filter(is_letters).count() >= 4
}

/// A wallet's key is twelve or more short words.
pub(super) fn is_recovery_phrase(text: &str) -> bool {
    let is_short_word = |word: &str| {
        (3..=8).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_lowercase())
    };
    text.split_whitespace().all(is_short_word) && text.split_whitespace().count() >= 12
}

/// Whether `text` has a word such as `Summer2024`, which is how people make up a password.
pub(super) fn has_password(text: &str) -> bool {
    runs(text).any(|run| {
        let letters = run.trim_end_matches(|c: char| c.is_ascii_digit());
        let is_word = |piece: &str| piece.len() >= 4 && is_pronounceable(piece);
        let digits = run.len() - letters.len();
        let min_digits = if letters.contains(char::is_uppercase) { 2 } else { 3 };
        digits >= min_digits && pieces(letters).last().is_some_and(is_word)
    })
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub(in crate::keyfile) fn is_commit_id(text: &str) -> bool {
    [40, 64].contains(&text.len()) && is_hex(text)
}

/// Whether `text` is the ID of something at AWS, such as `ami-0c55b159cbfafe1f0`.
pub(super) fn is_resource_id(text: &str) -> bool {
    #[rustfmt::skip]
    const TYPES: [&str; 17] = [
        "ami", "subnet", "vpc", "vpce", "sg", "i", "vol", "snap", "igw", "rtb", "nat", "eni",
        "eipalloc", "acl", "tgw", "lt", "fs",
    ];
    text.split_once('-').is_some_and(|(kind, id)| {
        TYPES.contains(&kind) && [8, 17].contains(&id.len()) && is_hex(id)
    })
}

/// Whether `text` is the public address of an account on a blockchain.
pub(super) fn is_account_address(text: &str) -> bool {
    text.strip_prefix("0x").is_some_and(|digits| digits.len() == 40 && is_hex(digits))
}

pub(super) fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn is_boolean(text: &str) -> bool {
    BOOLEANS.iter().any(|known| text.eq_ignore_ascii_case(known))
}

/// Whether `text` is a value that no one would choose as a password, nor find at the start of a key.
pub(super) fn is_usual_value(text: &str) -> bool {
    is_boolean(text)
        || text.len() <= 3 && is_number(text)
        || USUAL_VALUES.iter().any(|known| text.eq_ignore_ascii_case(known))
}

/// A cloud makes up parts of its host names, so those may look random.
pub(super) fn is_host_name(text: &str) -> bool {
    let name =
        text.rsplit_once(':').filter(|(_, port)| is_number(port)).map_or(text, |(name, _)| name);
    let is_in_name = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-');
    let is_top_level = |label: &str| {
        (2..=8).contains(&label.len()) && label.bytes().all(|b| b.is_ascii_lowercase())
    };
    name.bytes().all(is_in_name)
        && name.rsplit_once('.').is_some_and(|(_, last)| is_top_level(last))
}

/// Whether `text` is the path of a file, such as a setting has that names a key file.
pub(in crate::keyfile) fn is_path(text: &str) -> bool {
    let extensions = [".pem", ".key", ".json", ".p8", ".p12", ".pfx", ".jks", ".pub", ".crt"];
    let is_nested = text.starts_with(['/', BLANK]) && text[1..].contains('/');
    let starts_as_path =
        is_nested || ["./", "../", "~/"].iter().any(|start| text.starts_with(start));
    let ends_as_path = extensions.iter().any(|ending| text.ends_with(ending));
    !text.contains([':', '=', ' ', '\n']) && (ends_as_path || starts_as_path && !has_random(text))
}
