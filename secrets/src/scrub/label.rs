//! Tells where a text presents a well-known password, such as `postgres`, as a credential.
//!
//! Such a word is in ordinary downloads too. Replacing it there would damage them.

/// How much of the text before a value can matter.
pub(super) const CONTEXT: usize = 96;

const SCHEMES: [&str; 2] = ["bearer ", "token "];
/// A label that ends in one of these names a credential.
const ENDINGS: [&str; 8] =
    ["accesskey", "apikey", "authorization", "passphrase", "passwd", "password", "secret", "token"];
/// These count only as a label's last word, since `bypass` and `monkey` end in them too.
const LAST_WORDS: [&str; 5] = ["auth", "key", "pass", "pw", "pwd"];

/// Whether `value`, between `before` and the byte `next`, is given as a credential. `name` is its secret's.
pub(super) fn is_credential(before: &[u8], value: &str, next: Option<u8>, name: &str) -> bool {
    if next.is_some_and(|byte| byte.is_ascii_alphanumeric()) {
        return false;
    }
    let before = &before[before.len().saturating_sub(CONTEXT)..];
    let before = String::from_utf8_lossy(before).to_lowercase().replace("%3d", "=");
    // In POSTGRES_PASSWORD=postgres and in postgres://postgres:postgres@db, the text beside the
    // value spells it out. That is a product's default, and taking it out would hide nothing.
    let spells_value = |text: &str| text.contains(&value.to_lowercase());
    if next == Some(b'@')
        && let Some(user) = user_in_url(&before)
    {
        return !spells_value(user);
    }
    SCHEMES.iter().any(|scheme| before.ends_with(scheme))
        || label(&before).is_some_and(|(label, separator)| {
            let is_own_name = label.eq_ignore_ascii_case(name);
            (is_own_name || names_credential(label, separator)) && !spells_value(label)
        })
}

/// The user's name, if `before` ends in `://USER:`.
fn user_in_url(before: &str) -> Option<&str> {
    let (_, user) = before.strip_suffix(':')?.rsplit_once("//")?;
    (!user.contains(['/', ' ', '\n', '@'])).then_some(user)
}

/// The name and the separator, if `before` ends as in `name=`, `"name" : "` or `<name>`.
fn label(before: &str) -> Option<(&str, char)> {
    const PADDING: [char; 5] = [' ', '\t', '"', '\'', '\\'];
    let before = before.trim_end_matches(PADDING);
    let separator = before.chars().next_back().filter(|last| "=:>".contains(*last))?;
    let before = before.trim_end_matches(['=', ':', '>']).trim_end_matches(PADDING);
    let is_in_name = |own: char| own.is_ascii_alphanumeric() || "_-.".contains(own);
    Some((before.rsplit(|own| !is_in_name(own)).next()?, separator))
}

fn names_credential(label: &str, separator: char) -> bool {
    let last_word = label.rsplit(['_', '-', '.']).next().unwrap_or(label);
    // In YAML and in prose, `key:` alone names a field far more often than a credential.
    let is_field_name = label == "key" && separator != '=';
    ENDINGS.iter().any(|ending| label.ends_with(ending))
        || LAST_WORDS.contains(&last_word) && !is_field_name
}
