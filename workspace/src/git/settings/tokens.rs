//! Tells whether a setting or a hook looks as if it held a token. In doubt, it does.

use secrets::keyfile::{self, Kind};

use crate::git::config::{self, Setting};

/// In these sections the user chooses the names, so a name says nothing about its value.
const FREELY_NAMED: [&str; 4] = ["alias", "pager", "pretty", "remotes"];

/// Whether the masking of a repository's config would change this text.
pub fn would_be_masked(config: &[u8]) -> bool {
    keyfile::keys_in(Kind::GIT_CONFIG, config).is_some()
}

/// `file_has_tokens` is what [`would_be_masked`] says of the whole file. It saves asking for each line.
pub fn in_setting(setting: &Setting, file_has_tokens: bool) -> bool {
    let Setting { section, subsection, key, value } = setting;
    let is_masked = || {
        config::write(std::slice::from_ref(setting))
            .is_none_or(|text| would_be_masked(text.as_bytes()))
    };
    keyfile::is_secret_name(key)
        && !keyfile::is_boolean_or_small_number(value)
        && !FREELY_NAMED.contains(&&**section)
        || subsection.as_deref().is_some_and(in_text)
        || in_text(value)
        || file_has_tokens && is_masked()
}

/// For a command line or a script.
pub fn in_text(text: &str) -> bool {
    in_url(text) || keyfile::has_token(text)
}

/// Whether a text has a URL with a login or a query. The user's name alone is no login for SSH.
pub fn in_url(text: &str) -> bool {
    text.match_indices("://").any(|(at, separator)| {
        let scheme_start = text[..at].trim_end_matches(|c: char| c.is_ascii_alphabetic()).len();
        let rest = text[at + separator.len()..].split_whitespace().next().unwrap_or_default();
        let url = &text[scheme_start..at + separator.len() + rest.len()];
        let is_login = |login: &str| {
            let is_ssh = text[..at].ends_with("ssh") || text[..at].ends_with("ssh+git");
            !login.contains('$') && (login.contains(':') || !is_ssh)
        };
        let has_value = |(_, query): (&str, &str)| query.split('=').skip(1).any(is_literal);
        keyfile::login_of_url(url).is_some_and(is_login)
            || url.split_once('?').is_some_and(has_value)
    })
}

/// Whether a value in a query is written out, and not a variable, a pattern or a switch.
fn is_literal(value: &str) -> bool {
    !value.starts_with(['$', '`', '/', '~', '-', '%', '[', '(', '\\', '.'])
        && !keyfile::is_boolean_or_small_number(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_found_by_their_place_or_their_looks() {
        for text in [
            "https://me:hunter@example.com/a",
            "https://bob:1234/Summer@example.com",
            "http://bob:1234#x@proxy:8080",
            "!sshpass -p hunter ssh",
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
            "https://host:8080/@scope/pkg",
            "git-lfs clean -- %f",
            "/nix/store/0a1b2c3d4f5g6h7i8j9k0l1m2n3p4q5r-git-lfs-3.4.0/bin/git-lfs filter-process",
            "config --get branch.autoSetupMerge",
        ] {
            assert!(!in_text(text), "{text}");
        }
    }
}
