//! Keeps a host or a path readable when the value that spells it is redacted.

use super::looks;

const SEPARATORS: [char; 7] = ['/', '.', ':', '?', '&', '=', '@'];

/// Returns what the log shows for a masked value. That is `placeholder`, unless the value has the form
/// of an address. Then its plain words stay, so that a planted value cannot hide where a call went.
pub(crate) fn redact_key(value: &str, placeholder: &str) -> String {
    let is_word =
        |part: &&str| part.len() > 2 && part.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_address = value.contains("://")
        || value.split(['/', '@']).any(looks::is_host_name)
        || value.contains('/') && value.split(SEPARATORS).filter(is_word).count() >= 2;
    if !is_address {
        return placeholder.into();
    }
    let mut redacted = String::new();
    // All of a URL's login goes, since a password may be a word.
    let login = super::url::login_of_url(value).filter(|login| !login.is_empty());
    let value = login.map_or(value.into(), |login| value.replacen(login, "#", 1));
    for part in value.split_inclusive(SEPARATORS) {
        let word = part.trim_end_matches(SEPARATORS);
        redacted += if looks::is_plain_words(word) { word } else { placeholder };
        redacted += &part[word.len()..];
    }
    redacted
}
