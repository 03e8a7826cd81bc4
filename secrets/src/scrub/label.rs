//! Tells where a text presents a well-known password, such as `postgres`, as a credential.
//!
//! Such a word occurs in ordinary downloads too. Replacing it there would damage them, and would
//! give the password away.

use crate::search::unescape;

/// How much of the text on each side of a value can matter.
pub(super) const CONTEXT_LEN: usize = 96;

const AUTH_SCHEMES: [&str; 2] = ["bearer ", "token "];
/// A label that ends in one of these names a credential.
const CREDENTIAL_ENDINGS: &str = "accesskey apikey appkey authkey authorization masterkey passphrase passwd \
                       password privatekey secret secretkey signingkey token";
/// These count only as the whole last word of a label, since `bypass` ends in `pass` too.
const CREDENTIAL_LAST_WORDS: [&str; 4] = ["auth", "pass", "pw", "pwd"];

/// True if `value` is presented as a credential between the texts `before` and `after`. `name` is
/// the secret's name.
pub(super) fn is_credential(before: &[u8], value: &str, after: &[u8], name: &str) -> bool {
    let after = unescape(after);
    if continues_name(&after) {
        return false;
    }
    let (as_sent, before) = (String::from_utf8_lossy(before), unescape(before));
    // In `POSTGRES_PASSWORD=postgres` and in `postgres://postgres:postgres@db`, the text beside the
    // value spells the value out. That is a product's default, and scrubbing it would hide nothing.
    let spells_value = |text: &str| text.to_lowercase().contains(&value.to_lowercase());
    if after.starts_with('@')
        && let Some(user) = user_in_url(&as_sent).or(user_in_url(&before))
    {
        return !spells_value(user);
    }
    AUTH_SCHEMES.iter().any(|scheme| before.to_lowercase().ends_with(scheme))
        || label(&before).is_some_and(|(label, separator)| {
            let is_secret_name = label.eq_ignore_ascii_case(name);
            (is_secret_name || names_credential(label, separator)) && !spells_value(label)
        })
}

/// True if `after` makes the value the start of a longer name, as for `postgres` in `postgresql`,
/// `postgres-credentials`, `postgres.connect()`, `postgres:16` and `postgres://db`.
fn continues_name(after: &str) -> bool {
    match after.as_bytes() {
        [b'-' | b'.', next, ..] => next.is_ascii_alphanumeric(),
        [b':', next, ..] => next.is_ascii_digit() || *next == b'/',
        [next, ..] => next.is_ascii_alphanumeric() || b"_(".contains(next),
        [] => false,
    }
}

/// Returns the user's name, if `before` ends in `//USER:`. The name may be an email address.
///
/// This is looser than the redactor's test for a URL, because the text that follows is already
/// known to be a secret's value.
fn user_in_url(before: &str) -> Option<&str> {
    let (_, user) = before.strip_suffix(':')?.rsplit_once("//")?;
    (!user.contains(['/', ' ', '\n'])).then_some(user)
}

/// Returns the label and its separator, if `before` ends as in `name=`, `"name" : "` or `<name>`.
fn label(before: &str) -> Option<(&str, char)> {
    const PADDING: [char; 5] = [' ', '\t', '"', '\'', '\\'];
    let before = before.trim_end_matches(PADDING);
    let separator = before.chars().next_back().filter(|last| "=:>".contains(*last))?;
    let before = before.trim_end_matches(['=', ':', '>']).trim_end_matches(PADDING);
    let is_in_name =
        |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
    Some((before.rsplit(|character| !is_in_name(character)).next()?, separator))
}

/// True for labels such as `DB_PASSWORD`, `apiKey` and `smtp.pass`.
fn names_credential(label: &str, separator: char) -> bool {
    let starts_word = |pair: &[u8]| {
        b"_-.".contains(&pair[0]) || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    let last_start = label.as_bytes().windows(2).rposition(starts_word).map_or(0, |at| at + 1);
    let label = label.to_lowercase();
    let joined = label.replace(['_', '-', '.'], "");
    // In YAML and in JSON, `key` alone names a field far more often than a credential.
    (label == "key" && separator == '=')
        || CREDENTIAL_ENDINGS.split(' ').any(|ending| joined.ends_with(ending))
        || CREDENTIAL_LAST_WORDS.contains(&&label[last_start..])
}
