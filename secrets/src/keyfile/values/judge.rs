//! Decides which parts of one setting's value are keys.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::key::{Encoding, Key, Search};
use super::looks::{self, BLANK};
use super::references::{self, is_blank};
use super::role::{self, Role};
use super::text::{self, Found};
use super::{commands, pem, plain};
use crate::keyfile::kind::Strictness;

/// The settings that their tools refuse unless they are base64: npm's, Docker's, Kubernetes' and
/// Terraform's.
const ENCODED_NAMES: [(&str, Encoding); 5] = [
    ("_auth", Encoding::BasicLogin),
    ("_password", Encoding::Base64),
    ("auth", Encoding::BasicLogin),
    ("client-key-data", Encoding::Base64),
    ("private", Encoding::Base64),
];

/// These are no password under any name. Laravel reads `null` as no value.
const KEYWORDS: [&str; 4] = ["true", "false", "null", "(null)"];
/// Laravel's keys start with this.
const BASE64_PREFIX: &str = "base64:";

/// Returns the keys in the value of the setting `name`, in order.
pub(in crate::keyfile) fn keys_in_value(
    name: &str,
    role: Role,
    value: &str,
    search: Search,
) -> Vec<Key> {
    let text = references::blank(value, search.dollar);
    let whole = || vec![Key::literal(0..value.len())];
    let is_keyword = KEYWORDS.iter().any(|keyword| value.eq_ignore_ascii_case(keyword));
    if is_blank(&text) || is_keyword || role != Role::Secret && is_public(value) {
        return Vec::new();
    }
    if search.strictness == Strictness::EvidentKeys {
        let Found { mut keys, has_bare_key, .. } = text::scan(&text, search);
        let is_key = role::is_evident_secret(name) && text::is_evident_key(&text)
            || role.is_secret() && looks::is_providers_key(value)
            || has_bare_key;
        keys.retain(|key| key.encoding == Encoding::Percent);
        return if is_key { whole() } else { keys };
    }
    if search.strictness == Strictness::KeysAmongWords {
        return keys_among_words(role, &text, search);
    }
    if is_secret_by_name(name, role, &text, search) {
        if value.strip_prefix(BASE64_PREFIX).is_some_and(is_cipher_key) {
            let range = BASE64_PREFIX.len()..value.len();
            return vec![Key { range, encoding: Encoding::Base64OfSameLength }];
        }
        let mut key = text::credential(&text, 0..value.len());
        if let Some((_, encoding)) = ENCODED_NAMES.iter().find(|(known, _)| *known == name)
            && key.range.start == 0
        {
            key.encoding = *encoding;
        }
        return Vec::from_iter(Some(key).filter(|key| !is_blank(&text[key.range.clone()])));
    }
    // A key file's name often has the key's ID in it.
    if role != Role::Unknown && looks::is_path(&text) {
        return Vec::new();
    }
    let is_strict = search.strictness >= Strictness::AllButPlainValues;
    // A dotenv file's identifiers are too often half of a login to be trusted by their names.
    if role == Role::Identifier && search.strictness != Strictness::AllButPlainValues {
        return text::scan(&text, Search { strictness: Strictness::Tokens, ..search }).keys;
    }
    // A setting such as `PORT=3000` is no key, wherever the file ends. Its URL may still have one.
    let is_known =
        matches!(role, Role::Setting | Role::Identifier) && looks::is_amount_or_acronym(&text);
    let search = Search { may_be_cut: search.may_be_cut && !is_known, ..search };
    let mut found = text::scan(&text, search);
    // As in `PASSWORD_FILE_SERVER=Summer2024`, whose name only seems to be a setting's.
    let is_password = role == Role::Setting
        && found.urls.is_empty()
        && looks::has_password(&text)
        && role::mentions_secret(name);
    if is_password || is_strict && !is_rest_plain(name, &text, &found, role, search) {
        return whole();
    }
    if !is_strict && found.keys.is_empty() && text.contains(" -") {
        Key::merge(&mut found.keys, commands::named_tokens(&text));
    }
    found.keys
}

fn is_cipher_key(base64: &str) -> bool {
    BASE64_STANDARD.decode(base64).is_ok_and(|key| key.len() >= looks::MIN_KEY_LEN)
}

/// A translation has `Password` under the name `password`, so a name alone proves nothing.
fn keys_among_words(role: Role, text: &str, search: Search) -> Vec<Key> {
    let is_made_up = |text: &str| {
        let has = |is_wanted: fn(&u8) -> bool| text.as_bytes().iter().any(is_wanted);
        text.is_ascii() && !text.contains(' ') && has(u8::is_ascii_digit) || looks::has_random(text)
    };
    if role.is_secret() && !text.contains(' ') && is_made_up(text) {
        return vec![Key::literal(0..text.len())];
    }
    let search = Search { strictness: Strictness::RandomValues, ..search };
    let mut keys = text::scan(text, search).keys;
    keys.retain(|key| key.encoding == Encoding::Percent || is_made_up(&text[key.range.clone()]));
    keys
}

fn is_public(value: &str) -> bool {
    pem::is_public(value)
        || pem::is_encoded_public(value)
        || value.split(',').all(looks::is_resource_id)
}

fn is_secret_by_name(name: &str, role: Role, text: &str, search: Search) -> bool {
    let is_amount = looks::is_boolean(text) || plain::is_amount(text);
    match role {
        Role::Secret | Role::LikelySecret if is_amount && role::is_limit(name, text) => false,
        // `BCRYPT_SALT=10` is a number of rounds.
        Role::Secret if is_amount && text.len() <= 2 && role::ends_in(name, &["salt"]) => false,
        Role::Secret => true,
        Role::LikelySecret if search.strictness == Strictness::Tokens => {
            looks::is_random_key(text) && !looks::is_path(text)
        }
        Role::LikelySecret => {
            let is_setting = looks::is_boolean(text)
                || text.len() <= 2 && is_amount
                || looks::is_path(text)
                || role::ends_in(name, &["license", "licence"]) && is_license_name(text)
                || text.starts_with("http") && text.contains("://");
            !is_setting
        }
        Role::Identifier | Role::Setting | Role::Unknown => false,
    }
}

/// True for `MIT` and `Apache-2.0`, but not for a licence key with its groups of digits.
fn is_license_name(text: &str) -> bool {
    text.bytes().filter(u8::is_ascii_digit).count() <= 2
        && text.matches('-').count() <= 3
        && !looks::has_random(text)
}

/// Whether what is left of a value without its keys and its URLs is plainly no secret.
fn is_rest_plain(name: &str, text: &str, found: &Found, role: Role, search: Search) -> bool {
    // Such a value has been found to be a switch or a limit.
    if role.is_secret() && found.urls.is_empty() {
        return true;
    }
    let is_named = matches!(role, Role::Setting | Role::Identifier);
    if looks::is_host_name(text) && (is_named || text.matches('.').count() > 1) {
        return true;
    }
    let mut rest = text.as_bytes().to_vec();
    for range in found.keys.iter().map(|key| &key.range).chain(&found.urls) {
        rest[range.clone()].fill(BLANK as u8);
    }
    let rest = String::from_utf8_lossy(&rest);
    // At the end of a file, a short word is no key only if it has been seen to be complete.
    let is_word_trusted = search.strictness == Strictness::AllButPlainValues
        && (!search.may_be_cut || rest.contains([' ', ',', BLANK]) || looks::is_path(&rest));
    if is_named {
        !rest.split_whitespace().any(|word| looks::has_random(word) && !looks::is_host_name(word))
            && !found.has_bare_key
            && !plain::may_have_login(name, &rest)
    } else {
        // Around a key, a URL or a reference, the words are a syntax's, as in a connection string.
        let is_plain = match rest.contains(BLANK) {
            false => plain::is_plain(&rest),
            true => looks::is_plain_words(&rest) && !plain::may_have_login(name, &rest),
        };
        let is_plain =
            is_blank(&rest) || looks::is_usual_value(&rest) || is_word_trusted && is_plain;
        is_plain && !found.has_bare_key
    }
}
