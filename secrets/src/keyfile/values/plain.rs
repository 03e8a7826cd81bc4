//! Decides whether a value is plainly no secret, in a file where every other value is replaced.

use std::net::Ipv4Addr;

use super::looks::{self, BLANK};
use super::text::NOT_USERS;
use super::{commands, role, url};

/// Under a name that says nothing, a longer word may be a password.
const MAX_WORD_LEN: usize = 12;
const MIN_PASSWORD_LEN: usize = 5;
/// A longer number may be a card's or an account's.
const MAX_DIGITS: usize = 12;

/// For a name that says nothing: whether `text` is a short word, a number, a host or a path, or a
/// list of those.
pub(super) fn is_plain(text: &str) -> bool {
    text.split([',', ';']).map(str::trim).all(is_plain_item) && !may_have_login("", text)
}

fn is_plain_item(item: &str) -> bool {
    let is_server = |(host, port): (&str, &str)| {
        let is_in_name = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
        host.bytes().all(is_in_name) && looks::is_number(port) && port.len() <= 5
    };
    // As in `python3.11`.
    let is_versioned = item.split_once('.').is_some_and(|(start, rest)| {
        start.ends_with(|c: char| c.is_ascii_digit())
            && start
                .trim_end_matches(|c: char| c.is_ascii_digit())
                .bytes()
                .all(|b| b.is_ascii_lowercase())
            && rest.split('.').all(looks::is_number)
    });
    if is_amount(item)
        || item.parse::<Ipv4Addr>().is_ok()
        || is_versioned && item.len() <= MAX_WORD_LEN
        || item.split_once(':').is_some_and(is_server) && !looks::has_random(item)
    {
        return true;
    }
    // As in `sqlx=warn`, and in a connection string.
    let value = item.split_once('=').map_or(item, |(_, value)| value);
    let host = value.rsplit('@').next().unwrap_or(value);
    let is_one_thing =
        value.len() <= MAX_WORD_LEN || value.contains('/') || looks::is_host_name(host);
    // A date or a schedule has no letters.
    (is_one_thing && !value.contains(char::is_whitespace) || !value.contains(char::is_alphabetic))
        && looks::is_plain_words(item)
        && !looks::has_password(item)
}

pub(super) fn is_amount(text: &str) -> bool {
    looks::is_number(text) && text.len() <= MAX_DIGITS
}

/// Whether a value may have a login in it. `name` is empty if it says nothing.
pub(super) fn may_have_login(name: &str, text: &str) -> bool {
    let is_login_name = role::ends_in_login(name);
    let takes_no_tag = name.is_empty() || role::ends_in_address(name);
    let has_several_words = text.trim().contains(char::is_whitespace);
    let is_login = |word: &str| {
        let first = word.split(':').next().unwrap_or_default();
        // As in `scott/tiger@db`. A reference or a URL has left a blank.
        let is_before_host = word.rsplit_once('@').is_some_and(|(login, host)| {
            login.contains([':', '/'])
                && !login.ends_with([':', '/', BLANK])
                && !url::is_version(host)
        });
        let is_pair = word.split_once([':', '=', '%']).is_some_and(|(user, rest)| {
            // As in `admin:swordfish`. An image or a model has a tag in that place.
            let is_user_and_word = user == first
                && rest.len() >= MIN_PASSWORD_LEN
                && rest.bytes().all(|byte| byte.is_ascii_alphanumeric())
                && (rest.len() > MIN_PASSWORD_LEN || !looks::is_number(rest));
            // `1000:1000` is a user and a group.
            let is_password =
                is_login_name && rest.contains(char::is_alphanumeric) && !looks::is_number(user);
            looks::has_password(rest) || is_password || takes_no_tag && is_user_and_word
        });
        let is_among_words = has_several_words && !word.contains('/') && looks::has_password(word);
        !NOT_USERS.contains(&first)
            && !word.starts_with(['/', '.', '~'])
            && (is_before_host || is_pair)
            || is_among_words
    };
    looks::is_recovery_phrase(text)
        || text.split_whitespace().any(is_login)
        || !commands::named_tokens(&text.replace(BLANK, "$")).is_empty()
}
