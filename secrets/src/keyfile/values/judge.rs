//! Decides which parts of one setting's value are keys.

use super::key::{Encoding, Key, Search};
use super::looks::{self, BLANK};
use super::pem;
use super::references::{self, is_blank};
use super::role::{self, Role};
use super::text::{self, Found};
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

/// Returns the keys in the value of the setting `name`, in order.
pub(in crate::keyfile) fn keys_in_value(
    name: &str,
    role: Role,
    value: &str,
    search: Search,
) -> Vec<Key> {
    let text = references::blank(value, search.dollar);
    let whole = || vec![Key::literal(0..value.len())];
    if is_blank(&text) || role != Role::Secret && is_public(value) {
        return Vec::new();
    }
    if search.strictness == Strictness::EvidentKeys {
        let is_key = role::is_evident_secret(name) && text::is_evident_key(&text)
            || role.is_secret() && looks::is_providers_key(value)
            || text::scan(&text, search).has_bare_key;
        return if is_key { whole() } else { Vec::new() };
    }
    if is_secret_by_name(name, role, &text, search) {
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
    let found = text::scan(&text, search);
    if is_strict && !is_rest_plain(&text, &found, role, search) { whole() } else { found.keys }
}

fn is_public(value: &str) -> bool {
    pem::is_public(value) || pem::is_encoded_public(value)
}

fn is_secret_by_name(name: &str, role: Role, text: &str, search: Search) -> bool {
    let is_amount = looks::is_boolean(text) || looks::is_number(text);
    match role {
        Role::Secret | Role::LikelySecret if is_amount && role::is_switch(name) => false,
        Role::Secret => true,
        Role::LikelySecret if search.strictness == Strictness::Tokens => {
            looks::is_random_key(text) && !looks::is_path(text)
        }
        Role::LikelySecret => {
            let is_setting = looks::is_boolean(text)
                || text.len() <= 2 && is_amount
                || looks::is_path(text)
                || text.starts_with("http") && text.contains("://");
            !is_setting
        }
        Role::Identifier | Role::Setting | Role::Unknown => false,
    }
}

/// Whether what is left of a value without its keys and its URLs is plainly no secret.
fn is_rest_plain(text: &str, found: &Found, role: Role, search: Search) -> bool {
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
    } else {
        let is_plain = is_blank(&rest)
            || looks::is_usual_value(&rest)
            || is_word_trusted && looks::is_plain_words(&rest);
        is_plain && !found.has_bare_key
    }
}
