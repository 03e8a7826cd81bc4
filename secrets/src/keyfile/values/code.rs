//! Finds the keys in a line of a script, an instruction or a conversation.
//!
//! Such a text is full of names like `token` that stand beside no key, and a script breaks if one of
//! its expressions is replaced. So a value counts only if it is a single word that looks made up, or
//! stands in a place where nothing but a literal can.

use common::text::place_in;

use super::key::{Encoding, Key, Search};
use super::role::{self, Role};
use super::{commands, looks, text};

/// A value with one of these is an expression, a pattern or a template.
const CODE_SIGNS: [char; 13] = [' ', '$', '(', ')', '[', ']', '{', '}', '<', '>', '*', '\\', '|'];
/// A value with one of these in it, in any case, is an example.
const EXAMPLE_WORDS: [&str; 12] = [
    "...",
    "changeme",
    "dummy",
    "example",
    "here",
    "my-",
    "my_",
    "placeholder",
    "redacted",
    "sandbox:",
    "xxx",
    "your",
];
/// A variable whose name ends in one of these says something about keys, as `TOKEN_COLOR` does.
const HARMLESS_LAST_WORDS: [&str; 22] = [
    "BASELINE",
    "COLOR",
    "COLOUR",
    "COUNT",
    "DIR",
    "DIRS",
    "FILE",
    "FILES",
    "GLOB",
    "ICON",
    "LABEL",
    "LIMIT",
    "LOG",
    "MANAGER",
    "PATH",
    "PATHS",
    "PATTERN",
    "PATTERNS",
    "REGEX",
    "SCANNER",
    "SCRIPT",
    "THRESHOLD",
];
const FILE_ENDINGS: [&str; 10] =
    ["conf", "env", "ini", "json", "pem", "sh", "toml", "txt", "yaml", "yml"];
/// What `--key` picks or sorts by.
const FIELD_NAMES: [&str; 10] =
    ["date", "label", "name", "path", "size", "status", "time", "title", "type", "version"];
const MIN_PASSWORD_LEN: usize = 4;

/// Returns the keys in `line`, in order.
pub(in crate::keyfile) fn keys_in_code(line: &str, search: Search) -> Vec<Key> {
    let mut keys = text::keys_in_text(line, search);
    let others = Vec::from_iter(keys.extract_if(.., |key| !is_literal_key(line, key)));
    // What has turned out to be code can have a key in it, as in `PASSWORD=$X tool ghp_…`.
    for code in others.iter().map(|key| &line[key.range.clone()]).filter(|code| code.contains(' '))
    {
        let words = code.split([' ', '"', '\'', '=', ';', '(', ')']);
        let tokens = words.filter(|word| looks::is_providers_key(word));
        let tokens = tokens.map(|word| Key::literal(place_in(line, word)));
        Key::merge(&mut keys, tokens.filter(|key| is_literal_key(line, key)));
    }
    // This finds the values of options, and ends an assignment at a space as a shell does.
    if line.contains(['-', '=']) {
        let named = commands::named_tokens(line);
        Key::merge(&mut keys, named.into_iter().filter(|key| is_literal_key(line, key)));
    }
    Key::merge(&mut keys, bot_tokens(line));
    keys
}

/// Telegram takes a bot's token in the URL's path, and many hooks send their notices there.
fn bot_tokens(line: &str) -> impl Iterator<Item = Key> {
    line.split("/bot").skip(1).filter_map(|rest| {
        let token = rest.split(['/', ' ', '"', '\'']).next()?;
        let (id, key) = token.split_once(':')?;
        (looks::is_number(id) && looks::is_random_key(key))
            .then(|| Key::literal(place_in(line, token)))
    })
}

fn is_literal_key(line: &str, key: &Key) -> bool {
    let (before, value) = (&line[..key.range.start], &line[key.range.clone()]);
    if value.contains(crate::MASKED_PREFIX) || before.ends_with("sandbox:resolve:env:") {
        return false;
    } else if looks::is_providers_key(value) {
        // JSON in base64, such as a source map, starts as a JWT does.
        return !before.ends_with("base64,");
    } else if value.len() < MIN_PASSWORD_LEN
        || value.eq_ignore_ascii_case("value")
        || value.contains(CODE_SIGNS)
    {
        return false;
    }
    // In an expression, a name stands bare after a space, as in `token = sha256Hex`.
    let may_be_name = before.ends_with(['=', ':', ' '])
        && value
            .trim_end_matches([',', ';'])
            .chars()
            .all(|c| c.is_alphanumeric() || "_.".contains(c));
    let is_made_up = match may_be_name {
        true if value.contains('.') => false,
        true => {
            value.split('_').any(is_random_with_digits)
                || !before.ends_with("= ") && looks::has_password(value)
        }
        false => looks::has_random(value) || looks::has_password(value),
    };
    let is_example = || {
        let lower = value.to_lowercase();
        EXAMPLE_WORDS.iter().any(|word| lower.contains(word))
            || (value.chars().all(char::is_alphabetic) || !value.contains(char::is_lowercase))
                && role::ends_in_credential(value)
            || looks::is_boolean(value)
    };
    is_made_up && (looks::is_random_key(value) || !is_example())
        || (key.encoding == Encoding::Percent
            || secret_variable(before, value)
                .is_some_and(|name| !is_file_name(name, value) && !is_token_count(name, value))
            || option(before)
                .is_some_and(|name| !is_file_name(name, value) && !is_field(before, value)))
            && !is_example()
}

/// A password can end in anything, so it is never taken for a file.
fn is_file_name(name: &str, value: &str) -> bool {
    value.rsplit_once('.').is_some_and(|(_, ending)| FILE_ENDINGS.contains(&ending))
        && !["api", "pass", "pwd", ":"].iter().any(|part| name.to_lowercase().contains(part))
}

/// As in `TOKEN_WARN_AT=160000`, which counts a model's tokens.
fn is_token_count(name: &str, value: &str) -> bool {
    name.contains("TOKEN")
        && !role::ends_in_credential(name)
        && looks::is_number(value)
        && value.ends_with("00")
}

/// As in `sort --key=2.1n` or `tool --key=name`.
fn is_field(before: &str, value: &str) -> bool {
    let is_position = before.contains("sort ") && value.starts_with(char::is_numeric);
    before.trim_end_matches(['"', '\'']).ends_with("--key=")
        && (is_position || FIELD_NAMES.contains(&value))
}

fn is_random_with_digits(word: &str) -> bool {
    looks::is_random_key(word) && word.contains(|c: char| c.is_ascii_digit())
}

/// The variable's name, if a text ends as in `PGPASSWORD=` or `export API_TOKEN="`.
fn secret_variable<'a>(before: &'a str, value: &str) -> Option<&'a str> {
    // A tool, a colour or a file is not spelt as `hunter2x` is.
    let is_mixed = value.contains(char::is_numeric)
        && value.starts_with(char::is_alphabetic)
        && !value.contains(['/', '.']);
    let target = before.trim_end_matches(['"', '\'']).strip_suffix('=')?;
    let name = target.rsplit(|c: char| !c.is_ascii_alphanumeric() && c != '_').next();
    name.filter(|name| {
        let is_about_keys =
            name.rsplit('_').next().is_some_and(|last| HARMLESS_LAST_WORDS.contains(&last));
        !name.contains(char::is_lowercase)
            && Role::of(name) == Role::Secret
            && (!is_about_keys || is_mixed && name.contains("PASS"))
    })
}

/// The last word, if a text ends as in `--password=` or `curl -u me:`.
fn option(before: &str) -> Option<&str> {
    let mut words = before.trim_end_matches(['"', '\'']).rsplit(' ');
    let (last, earlier) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let is_login = last.ends_with(':') && ["-u", "--user"].contains(&earlier);
    (is_login || last.starts_with("--") && last.ends_with('=')).then_some(last)
}
