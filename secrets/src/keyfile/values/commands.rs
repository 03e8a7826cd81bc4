//! Finds the tokens in a command line, a script or a setting of git's. In doubt, a word is one.

use super::key::Key;
use super::looks::{self, BLANK};
use super::references::{self, Dollar, is_blank};
use super::{role, text};

/// Many hooks hold one of these: the ID of git's empty tree, or the mark of the pre-commit tool.
const PUBLIC_HASHES: [&str; 2] =
    ["4b825dc642cb6eb9a060e54bf8d69288fbee4904", "138fd403232d2ddd5efb44317e38bf03"];
/// Programs that take a password after a flag of one letter.
const PASSWORD_FLAGS: [(&str, &str); 4] =
    [("sshpass", "-p"), ("openssl", "-k"), ("redis-cli", "-a"), ("login", "-p")];

/// Whether a command line or a script looks as if it held a token.
pub fn has_token(text: &str) -> bool {
    !named_tokens(text).is_empty() || !random_words(text).is_empty()
}

/// The values after a telling name, as in `TOKEN=x`, `--password x`, `-u me:x` or `Bearer x`.
pub(in crate::keyfile) fn named_tokens(text: &str) -> Vec<Key> {
    let text = references::blank(text, Dollar::AnyName);
    let mut keys = Vec::new();
    for line in text.lines() {
        let is_separator = |c: char| c.is_whitespace() || "\"'".contains(c);
        let words = Vec::from_iter(line.split(is_separator).filter(|word| !word.is_empty()));
        // MySQL's clients take a password right after `-p`.
        let is_mysql = line.contains("mysql")
            || line.contains("mariadb")
            || words.iter().any(|word| word.starts_with("-u"));
        let mut password_flag = None;
        for (at, word) in words.iter().enumerate() {
            let mut following = words[at + 1..].iter().take(3);
            let next = following.find(|word| **word != "=" && !text::is_scheme(word)).copied();
            let is_named = |name: &str| role::ends_in_credential(name) && !name.contains('/');
            let token = match word.split_once(['=', ':']) {
                _ if ["-u", "--user", "--proxy-user"].contains(word) => next.and_then(password_of),
                _ if word.starts_with("-u") => password_of(word),
                _ if is_mysql && word.starts_with("-p") => Some(&word[2..]),
                Some(("--user" | "--proxy-user", login)) => password_of(login),
                Some((name, "")) => next.filter(|_| is_named(name)),
                Some((name, value)) => Some(value).filter(|_| is_named(name)),
                None if password_flag.take_if(|flag| flag == word).is_some() => next,
                None => {
                    let is_given = word.starts_with('-') || words.get(at + 1) == Some(&"=");
                    next.filter(|_| {
                        is_given && is_named(word) || word.eq_ignore_ascii_case("bearer")
                    })
                }
            };
            let program = PASSWORD_FLAGS.iter().find(|(program, _)| word.ends_with(program));
            password_flag = program.map(|(_, flag)| *flag).or(password_flag);
            let token = token.map(|token| token.trim_end_matches([';', ')', '\\']));
            keys.extend(token.filter(|token| is_literal(token)).map(|token| key_at(&text, token)));
        }
    }
    keys
}

/// The words that look random, apart from those in a file's path.
pub(in crate::keyfile) fn random_words(text: &str) -> Vec<Key> {
    let is_path = |word: &&str| {
        let word = word.trim_start_matches(['!', '"', '\'']);
        // Nix and Guix put a hash in the path of every program.
        ["/nix/store/", "/gnu/store/"].iter().any(|store| word.contains(store))
            || ["~/", "./", "../", "$HOME/", "refs/", "+refs/"]
                .iter()
                .any(|start| word.starts_with(start))
            || word.starts_with('/') && word[1..].contains('/') && !word.contains(['+', '='])
    };
    let is_random = |part: &&str| {
        (looks::is_random_key(part) || looks::is_providers_key(part))
            && !PUBLIC_HASHES.contains(part)
            && !part.starts_with("sandbox-masked-")
    };
    let mut keys = Vec::new();
    for word in text.split_whitespace().filter(|word| !is_path(word)) {
        // A slash is a part of base64, and parts a URL or a path.
        let has_slashes = !word.contains(['.', ':']);
        let is_in_part =
            |c: char| c.is_ascii_alphanumeric() || "_-+".contains(c) || c == '/' && has_slashes;
        keys.extend(
            word.split(|c| !is_in_part(c)).filter(is_random).map(|part| key_at(text, part)),
        );
    }
    keys
}

/// The value of an HTTP header, without a scheme such as `Bearer`.
pub(in crate::keyfile) fn header_value(header: &str) -> Option<Key> {
    let value = header.split_once(':').map_or(header, |(_, value)| value).trim();
    let key = text::credential(header, key_at(header, value).range);
    (!is_blank(&references::blank(&header[key.range.clone()], Dollar::Literal))).then_some(key)
}

fn password_of(login: &str) -> Option<&str> {
    // `docker run --user 1000:1000` names a user and a group.
    let (user, password) = login.split_once(':')?;
    (!looks::is_number(user)).then_some(password)
}

/// Whether a word is a value, and not a variable, a path, a flag, a pattern or a switch.
fn is_literal(word: &str) -> bool {
    !word.starts_with([BLANK, '$', '`', '/', '~', '-', '%', '[', '(', '\\', '.'])
        && !is_boolean_or_small_number(word)
}

/// Whether a value says too little to be a secret. That is so of an empty one too.
pub fn is_boolean_or_small_number(value: &str) -> bool {
    value.is_empty() || looks::is_boolean(value) || value.len() <= 3 && looks::is_number(value)
}

/// `part` is a slice of `text`.
fn key_at(text: &str, part: &str) -> Key {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    Key::literal(start..start + part.len())
}

/// Whether a setting's name ends in a word such as `password` or `key`.
pub fn is_secret_name(name: &str) -> bool {
    role::ends_in_credential(name)
}
