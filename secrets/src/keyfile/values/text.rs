//! Finds keys in free text: a comment, a command line, a header or a connection string.

use std::ops::Range;

use super::key::{Encoding, Key, Search};
use super::references::{self, is_blank};
use super::role::{self, Role};
use super::url::{self, Url};
use super::{looks, pem};
use crate::keyfile::kind::Strictness;

const QUOTES: [char; 3] = ['"', '\'', '`'];
/// `NAME:TEXT@MORE` is a login, unless the name is one of these.
pub(super) const NOT_USERS: [&str; 6] = ["mailto", "npm", "jsr", "github", "workspace", "sip"];
const SAMPLE_PASSWORDS: [&str; 4] = ["pass", "passwd", "password", "secret"];
/// The longest name that is recognised after a `;` or a `&`.
const MAX_NEXT_NAME_LEN: usize = 32;

/// What a search has found.
#[derive(Default)]
pub(super) struct Found {
    /// In order, and without overlaps.
    pub keys: Vec<Key>,
    pub urls: Vec<Range<usize>>,
    /// Whether some key was found by its looks alone, so that the text around it is not understood.
    pub has_bare_key: bool,
}

struct Scanner<'a> {
    text: &'a str,
    search: Search,
    found: Found,
    /// The end of the last value that was judged. Judging the names inside it would take quadratic time.
    judged_until: usize,
}

/// Returns the keys in `text`, in order.
pub(in crate::keyfile) fn keys_in_text(text: &str, search: Search) -> Vec<Key> {
    scan(&references::blank(text, search.dollar), search).keys
}

/// Searches a text whose references have been blanked.
pub(super) fn scan(text: &str, search: Search) -> Found {
    let mut scanner = Scanner { text, search, found: Found::default(), judged_until: 0 };
    let mut at = 0;
    while let Some(start) = text[at..].find(is_in_word).map(|gap| at + gap) {
        let word = start..end_of(text, start, |c| !is_in_word(c));
        at = scanner.take(word.clone()).unwrap_or(word.end);
    }
    scanner.found
}

/// The key in a value such as `Bearer KEY`, or else all of the value at `range`.
pub(super) fn credential(text: &str, range: Range<usize>) -> Key {
    match text[range.clone()].split_once(' ') {
        Some((scheme, rest)) if is_scheme(scheme) => {
            let is_basic = scheme.eq_ignore_ascii_case("basic");
            let encoding = if is_basic { Encoding::BasicLogin } else { Encoding::Literal };
            Key { range: range.end - rest.trim_start().len()..range.end, encoding }
        }
        _ => Key::literal(range),
    }
}

impl Scanner<'_> {
    /// Takes the key or the URL that starts with `word`, and returns where it ends.
    fn take(&mut self, word: Range<usize>) -> Option<usize> {
        let is_evident_only = self.search.strictness == Strictness::EvidentKeys;
        if let Some(end) = self.take_private_key(&word) {
            return Some(end);
        }
        if is_evident_only {
            return self.take_url_password(&word).or_else(|| self.take_named_value(&word));
        }
        self.take_url(&word)
            .or_else(|| self.take_bare_key(&word))
            .or_else(|| self.take_named_value(&word))
            .or_else(|| self.take_told_password(&word))
            .or_else(|| self.take_credential(&word))
            .or_else(|| self.take_login(&word))
    }

    fn add(&mut self, key: Key) -> usize {
        let end = key.range.end;
        self.found.keys.push(key);
        end
    }

    fn may_be_cut_at(&self, end: usize) -> bool {
        self.search.may_be_cut && end == self.text.len()
    }

    fn take_private_key(&mut self, word: &Range<usize>) -> Option<usize> {
        let start = word.start + self.text[word.clone()].strip_suffix("-----BEGIN")?.len();
        let range = start..start + pem::private_block_len(&self.text[start..])?;
        // A form's hint or an error message may quote the first line alone.
        let is_quotation = self.search.strictness == Strictness::EvidentKeys
            && !looks::has_random(&self.text[range.clone()]);
        if is_quotation {
            return Some(range.end);
        }
        self.found.has_bare_key = true;
        Some(self.add(Key::literal(range)))
    }

    fn take_url(&mut self, word: &Range<usize>) -> Option<usize> {
        self.text[word.end..].starts_with("://").then(|| {
            let url = Url::at(self.text, word.clone());
            self.found.keys.extend(url.keys(self.search));
            self.found.urls.push(url.range.clone());
            url.range.end
        })
    }

    /// Takes only the password of a URL, unless it is one that documentation would have.
    fn take_url_password(&mut self, word: &Range<usize>) -> Option<usize> {
        self.text[word.end..].starts_with("://").then(|| {
            let url = Url::at(self.text, word.clone());
            let is_real = |key: &Key| {
                let password = self.text[key.range.clone()].to_lowercase();
                password.len() > 3
                    && !password.contains([' ', '"', '<', '{', '[', '*'])
                    && !SAMPLE_PASSWORDS.contains(&password.as_str())
            };
            let keys = url.login.clone().map(|login| url::login_keys(self.text, login));
            self.found.keys.extend(keys.into_iter().flatten().filter(is_real));
            url.range.end
        })
    }

    fn take_bare_key(&mut self, range: &Range<usize>) -> Option<usize> {
        let word = self.text[range.clone()].trim_end_matches('.');
        let is_random = || {
            let is_cut_key = self.may_be_cut_at(range.end) && looks::may_start_key(word);
            // In a path or a name, a part must be long enough to be a key by itself.
            let is_key = word.split(['/', '.']).any(looks::is_random_key)
                || looks::is_random_key(word)
                    && looks::runs(word).filter(|run| looks::has_random(run)).count() > 1;
            (is_key || is_cut_key) && !looks::is_host_name(word)
        };
        let is_key = looks::is_providers_key(word)
            || self.search.strictness >= Strictness::RandomValues && is_random();
        let end = range.start + word.len();
        is_key.then(|| {
            self.found.has_bare_key = true;
            // The padding of base64 is part of the key, but the `=` of an assignment is not.
            let padded = end_of(self.text, end, |c| c != '=');
            let is_padding = !self.text[padded..].starts_with(is_in_word);
            self.add(Key::literal(range.start..if is_padding { padded } else { end }))
        })
    }

    /// Takes the value in `password=VALUE`, `"token": "VALUE"` or `--api-key VALUE`.
    fn take_named_value(&mut self, word: &Range<usize>) -> Option<usize> {
        let name = Some(&self.text[word.clone()]).filter(|_| word.start >= self.judged_until)?;
        let after_name =
            self.text[word.end..].strip_prefix(QUOTES).unwrap_or(&self.text[word.end..]);
        let separator = after_name.trim_start_matches([' ', '\t']);
        let after = match separator.strip_prefix(['=', ':']) {
            Some(after) => after.strip_prefix('>').unwrap_or(after),
            None if name.starts_with("--") && !separator.starts_with('-') => separator,
            None => return None,
        };
        let role = Some(Role::of(name)).filter(|role| role.is_secret())?;
        let start = self.text.len() - after.trim_start_matches([' ', '\t']).len();
        let range = self.value_at(start, word.start, separator.starts_with('='));
        self.judged_until = range.end;
        let (is_cut, key) = (self.may_be_cut_at(range.end), credential(self.text, range));
        let value = &self.text[key.range.clone()];
        let is_key = match self.search.strictness {
            _ if is_blank(value) || value.starts_with("%s") || value.starts_with("//") => false,
            Strictness::EvidentKeys => {
                role::is_evident_secret(name) && (is_cut || is_evident_key(value))
            }
            _ if looks::is_boolean(value) || looks::is_path(value) || value.contains("://") => {
                false
            }
            _ if is_cut || looks::has_random(value) => true,
            Strictness::Tokens if role == Role::LikelySecret => false,
            // As in `token: ask the team for one`.
            _ if separator.starts_with(':') && key.range.start == start => {
                let goes_on = self.text[key.range.end..].starts_with(' ');
                value.contains(char::is_alphanumeric) && !(goes_on && looks::is_plain_words(value))
            }
            _ => value.contains(char::is_alphanumeric),
        };
        is_key.then(|| self.add(key))
    }

    /// The place of the value that starts at `start`, without its quotes.
    fn value_at(&self, start: usize, name_start: usize, is_assigned: bool) -> Range<usize> {
        let text = self.text;
        if let Some(quote) = text[start..].chars().next().filter(|c| QUOTES.contains(c)) {
            let mut is_escaped = false;
            let is_end = |c| {
                let is_end = c == quote && !is_escaped || c == '\n';
                is_escaped = c == '\\' && !is_escaped;
                is_end
            };
            return start + 1..end_of(text, start + 1, is_end);
        }
        // A value may have spaces in a connection string, and in an assignment that is a whole line.
        let before = text[..name_start].trim_end_matches(' ');
        let has_spaces = is_assigned && (["", "export"].contains(&before) || before.ends_with(';'));
        let first_end = end_of(text, start, |c| !c.is_ascii_alphabetic());
        let has_scheme = is_scheme(&text[start..first_end]) && text[first_end..].starts_with(' ');
        let from = if has_scheme { first_end + 1 } else { start };
        let is_end = |(len, c): &(usize, char)| {
            let after = &text[from + len + c.len_utf8()..];
            match c {
                '\n' | '\r' => true,
                ';' | '&' => !after.starts_with(is_in_word) || starts_with_assignment(after),
                '"' | '\'' | '`' => !after.starts_with(is_in_word),
                _ => c.is_whitespace() && (!has_spaces || starts_with_assignment(after)),
            }
        };
        start..text[from..].char_indices().find(is_end).map_or(text.len(), |(len, _)| from + len)
    }

    /// Takes the password in `the password is Summer2024`.
    fn take_told_password(&mut self, word: &Range<usize>) -> Option<usize> {
        let rest = &self.text[word.end..];
        let rest = rest.strip_prefix(" is ").or(rest.strip_prefix(" was "))?;
        let start = self.text.len() - rest.trim_start_matches(QUOTES).len();
        let end = end_of(self.text, start, |c| c.is_whitespace() || QUOTES.contains(&c));
        let is_key = role::ends_in_credential(&self.text[word.clone()])
            && looks::has_password(&self.text[start..end]);
        is_key.then(|| self.add(Key::literal(start..end)))
    }

    /// Takes the key in `Bearer KEY`.
    fn take_credential(&mut self, word: &Range<usize>) -> Option<usize> {
        let rest = self.text[word.end..].strip_prefix(' ')?;
        let start =
            Some(self.text.len() - rest.len()).filter(|_| is_scheme(&self.text[word.clone()]))?;
        let end = end_of(self.text, end_of(self.text, start, |c| !is_in_word(c)), |c| c != '=');
        let key = &self.text[start..end];
        let is_key = looks::has_random(key) || self.may_be_cut_at(end) && looks::may_start_key(key);
        is_key.then(|| self.add(credential(self.text, word.start..end)))
    }

    /// Takes the password in `user:password@host`, which proxies and some databases take as a URL.
    fn take_login(&mut self, word: &Range<usize>) -> Option<usize> {
        let is_boundary = |c: char| c.is_whitespace() || c == '=' || QUOTES.contains(&c);
        let user = &self.text[word.clone()];
        let starts_word = self.text[..word.start].chars().next_back().is_none_or(is_boundary);
        if !starts_word || !self.text[word.end..].starts_with(':') || NOT_USERS.contains(&user) {
            return None;
        }
        let (login, host) =
            self.text[word.start..end_of(self.text, word.end, is_boundary)].rsplit_once('@')?;
        // With a slash, it could be a path or a package, unless a server's address follows.
        let is_server =
            host.starts_with("tcp(") || host.starts_with("unix(") || url::has_port(host);
        let is_login = login.len() > user.len()
            && (is_server || !login.contains('/'))
            && !host.starts_with("sha256");
        is_login.then(|| {
            let end = word.start + login.len();
            let keys = match login.strip_prefix("jdbc:oracle:") {
                // Oracle writes `user/password`.
                Some(rest) => {
                    let password = rest.split_once('/').map_or("", |(_, password)| password);
                    Vec::from_iter(
                        (!is_blank(password)).then(|| Key::literal(end - password.len()..end)),
                    )
                }
                None => url::login_keys(self.text, word.start..end),
            };
            self.found.keys.extend(keys);
            self.found.urls.push(word.start..end + 1);
            end + 1
        })
    }
}

/// Whether a value is a key beyond doubt, given that its name says so too.
pub(super) fn is_evident_key(value: &str) -> bool {
    looks::is_random_key(value)
        && !looks::is_account_address(value)
        && !value.contains(' ')
        && !value.contains("://")
}

pub(super) fn is_scheme(word: &str) -> bool {
    ["bearer", "basic", "token"].iter().any(|scheme| word.eq_ignore_ascii_case(scheme))
}

fn is_in_word(c: char) -> bool {
    !c.is_whitespace() && !"\"'`=:,;()<>[]{}|&\\".contains(c)
}

/// Whether `text` starts with a name and `=`. The name may be of several words, as `User Id` is.
fn starts_with_assignment(text: &str) -> bool {
    let is_in_name = |byte: &u8| byte.is_ascii_alphabetic() || b" _".contains(byte);
    let len = text.bytes().take(MAX_NEXT_NAME_LEN).take_while(is_in_name).count();
    len > 1
        && text[len..].starts_with('=')
        && text.len() > len + 1
        && !text[len..].starts_with("==")
}

/// The position of the first character from `start` on for which `is_end` holds.
fn end_of(text: &str, start: usize, is_end: impl FnMut(char) -> bool) -> usize {
    text[start..].find(is_end).map_or(text.len(), |len| start + len)
}
