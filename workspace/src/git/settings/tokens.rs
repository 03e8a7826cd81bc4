//! Tells whether a setting or a hook looks as if it held a token. In doubt, it does.

use secrets::Provider;
use secrets::keyfile::{self, Kind, Placeholders, Treatment};

use super::treatment::is_switch;
use crate::git::config::{self, Setting};

/// The endings of names whose values are secret.
const SECRET_NAMES: [&str; 10] = [
    "auth",
    "authorization",
    "credentials",
    "key",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "token",
];
/// In these sections the user chooses the names, so a name says nothing about its value.
const FREELY_NAMED: [&str; 4] = ["alias", "pager", "pretty", "remotes"];
/// Many hooks hold one of these: the ID of git's empty tree, or the mark of the pre-commit tool.
const PUBLIC_HASHES: [&str; 2] =
    ["4b825dc642cb6eb9a060e54bf8d69288fbee4904", "138fd403232d2ddd5efb44317e38bf03"];
const MIN_RANDOM_LEN: usize = 16;
/// How often a word must change between letters and digits to look random.
const MIN_RANDOM_CHANGES: usize = 4;
/// The length from which even a word with few digits looks random, if its case changes as often as
/// [`MIN_CASE_CHANGES`].
const MIN_MIXED_CASE_LEN: usize = 20;
const MIN_CASE_CHANGES: usize = 9;

/// Lets [`keyfile::mask`] judge each value by its looks.
struct ByLooks;

impl Placeholders for ByLooks {
    fn treatment(&self, _name: &str, _value: &str) -> Treatment {
        Treatment::ByLooks
    }

    fn placeholder(&self, _name: &str, _value: &str) -> String {
        String::new()
    }
}

/// Whether the masking of a repository's config would change this text.
pub fn would_be_masked(config: &[u8]) -> bool {
    keyfile::mask(Kind::GIT_CONFIG, config, &ByLooks).is_some()
}

/// `file_has_tokens` is what [`would_be_masked`] says of the whole file. It saves asking for each line.
pub fn in_setting(setting: &Setting, file_has_tokens: bool) -> bool {
    let Setting { section, subsection, key, value } = setting;
    let is_masked = || {
        config::write(std::slice::from_ref(setting))
            .is_none_or(|text| would_be_masked(text.as_bytes()))
    };
    is_secret_name(key) && !is_switch(value) && !FREELY_NAMED.contains(&&**section)
        || subsection.as_deref().is_some_and(in_text)
        || in_text(value)
        || file_has_tokens && is_masked()
}

/// For a command line or a script.
pub fn in_text(text: &str) -> bool {
    in_url(text) || text.lines().any(gives_a_secret) || text.split_whitespace().any(has_random_part)
}

/// Whether a text has a URL with a login or a query. The user's name alone is no login for SSH.
pub fn in_url(text: &str) -> bool {
    text.match_indices("://").any(|(at, separator)| {
        let url = text[at + separator.len()..].split_whitespace().next().unwrap_or_default();
        let authority = url.split('/').next().unwrap_or_default();
        let is_login = |(login, _): (&str, &str)| {
            let is_ssh = text[..at].ends_with("ssh") || text[..at].ends_with("ssh+git");
            !login.contains('$') && (login.contains(':') || !is_ssh)
        };
        let has_value = |(_, query): (&str, &str)| query.split('=').skip(1).any(is_literal);
        authority.rsplit_once('@').is_some_and(is_login)
            || url.split_once('?').is_some_and(has_value)
    })
}

/// Whether a line has a value after a telling name, as in `TOKEN=x`, `--password x` or `Bearer x`.
fn gives_a_secret(line: &str) -> bool {
    let line = line.to_lowercase();
    let is_separator = |c: char| c.is_whitespace() || "\"'".contains(c);
    let words = Vec::from_iter(line.split(is_separator).filter(|word| !word.is_empty()));
    let is_scheme = |word: &str| ["basic", "bearer", "token"].contains(&word);
    let uses_openssl = line.contains("openssl");
    words.iter().enumerate().any(|(at, word)| {
        let next = words[at + 1..].iter().find(|word| **word != "=" && !is_scheme(word));
        let next = next.copied().unwrap_or_default();
        match word.split_once(['=', ':']) {
            Some((name, "")) => is_secret_name(name) && is_literal(next),
            Some((name, value)) => is_secret_name(name) && is_literal(value),
            None if ["-u", "--user"].contains(word) => {
                next.split_once(':').is_some_and(|(_, password)| is_literal(password))
            }
            None => {
                let is_flag = word.starts_with('-') && is_secret_name(word);
                let is_assigned = words.get(at + 1) == Some(&"=") && is_secret_name(word);
                (is_flag || is_assigned || *word == "bearer" || *word == "-k" && uses_openssl)
                    && is_literal(next)
            }
        }
    })
}

fn is_secret_name(name: &str) -> bool {
    SECRET_NAMES.iter().any(|ending| name.ends_with(ending))
}

/// Whether a word is a value, and not a variable, a path, a flag or a pattern.
fn is_literal(word: &str) -> bool {
    !word.starts_with(['$', '`', '/', '~', '-', '%', '[', '(', '\\', '.']) && !is_switch(word)
}

fn has_random_part(word: &str) -> bool {
    // Nix and Guix put a hash in the path of every program.
    let is_store_path = word.contains("/nix/store/") || word.contains("/gnu/store/");
    let mut parts = word.split(|c: char| !c.is_ascii_alphanumeric() && !"_-+".contains(c));
    !is_store_path
        && parts.any(|part| {
            part.len() >= MIN_RANDOM_LEN && !PUBLIC_HASHES.contains(&part) && looks_random(part)
        })
}

fn looks_random(part: &str) -> bool {
    let changes = |is_one: fn(&u8) -> bool, is_other: fn(&u8) -> bool| {
        let is_change = |pair: &&[u8]| pair.iter().any(is_one) && pair.iter().any(is_other);
        part.as_bytes().windows(2).filter(is_change).count()
    };
    Provider::of_value(part).is_some()
        || changes(u8::is_ascii_digit, u8::is_ascii_alphabetic) >= MIN_RANDOM_CHANGES
        || part.len() >= MIN_MIXED_CASE_LEN
            && changes(u8::is_ascii_lowercase, u8::is_ascii_uppercase) >= MIN_CASE_CHANGES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_found_by_their_place_or_their_looks() {
        for text in [
            "https://me:hunter@example.com/a",
            "push https://hunter@example.com/a",
            "ssh://me:hunter@example.com/a",
            "!curl https://example.com/?sig=hunter",
            "!curl -H 'Authorization: Bearer hunter' example.com",
            "!curl -H \"X-Api-Key: hunter\" example.com",
            "!curl -u me:hunter example.com",
            "!GH_TOKEN='hunter' gh pr list",
            "#!/usr/bin/python3\npassword = \"hunter\"",
            "!deploy --password hunter",
            "openssl enc -aes-256-cbc -k hunter",
            "openssl enc -aes-256-cbc -pass pass:hunter",
            "!notify example.com/hooks/a1b2c3d4e5f6a7b8",
            "!notify aBcDeFgHiJkLmNoPqRsTuV",
            "-----BEGIN KEY-----\nTWFkZSB1cCBmb3IgYSB0ZXN0IDEyMzQ1Ng==",
        ] {
            assert!(in_text(text), "{text}");
        }
    }

    #[test]
    fn everyday_commands_hold_none() {
        for text in [
            "log --graph --pretty=format:'%Cred%h%Creset -%C(yellow)%d%Creset %s' --abbrev-commit",
            "!git push -u origin HEAD",
            "!git secret reveal && sort -k 2",
            "!curl -H \"Authorization: Bearer $TOKEN\" https://example.com/?q=$1",
            "!GH_TOKEN=$(gh auth token) gh pr list",
            "push https://me:$TOKEN@example.com/a",
            "ssh://git@example.com:22/a",
            "against=4b825dc642cb6eb9a060e54bf8d69288fbee4904",
            "git-lfs clean -- %f",
            "/nix/store/0a1b2c3d4f5g6h7i8j9k0l1m2n3p4q5r-git-lfs-3.4.0/bin/git-lfs filter-process",
            "config --get branch.autoSetupMerge",
        ] {
            assert!(!in_text(text), "{text}");
        }
    }
}
