//! Finds the keys in a URL: its login, values in its query, or all of it if the path is the secret.
//!
//! People paste passwords into URLs without escaping them, so this is more lenient than a URL parser.

use std::net::Ipv4Addr;
use std::ops::Range;

use super::key::{Encoding, Key, Search};
use super::looks::{self, BLANK};
use super::references::is_blank;
use super::role::Role;
use crate::detect::ends_in_redis_scheme;
use crate::keyfile::kind::Strictness;

/// How far an `@` is looked for after a password with a space or a quote in it.
const MAX_PASSWORD_LEN: usize = 128;
/// After a host name without a dot, only these are surely a port and not the start of a password.
const USUAL_PORTS: [&str; 12] =
    ["80", "443", "1433", "3000", "3306", "5432", "5672", "6379", "8000", "8080", "9200", "27017"];

/// A URL in a longer text.
pub(super) struct Url<'a> {
    text: &'a str,
    pub range: Range<usize>,
    /// From after `://` up to the `@`.
    pub login: Option<Range<usize>>,
    /// The host and the port.
    host: Range<usize>,
}

impl<'a> Url<'a> {
    /// `scheme` is the place of the word before a `://` in `text`.
    pub fn at(text: &'a str, scheme: Range<usize>) -> Self {
        let start = scheme.end + "://".len();
        let mut end = url_end(text, start);
        let host_end =
            |from, end| text[from..end].find(['/', '?', '#', ';']).map_or(end, |len| from + len);
        let authority = &text[start..host_end(start, end)];
        let last_at = |end| text[start..end].rfind('@').map(|len| start + len);
        let late_end = late_login_end(text, start..end, authority);
        let login_end = if late_end.is_some() {
            late_end
        } else if !authority.contains('@')
            && is_host_and_port(authority)
            && is_web(&text[scheme.clone()])
        {
            None
        } else if is_web(&text[scheme.clone()]) && authority.contains('@')
            || !authority.contains(':')
        {
            last_at(start + authority.len())
        } else {
            last_at(query_start(text, start..end)).or_else(|| {
                let line = text.as_bytes()[start..].iter().take(MAX_PASSWORD_LEN);
                let len = line.take_while(|byte| **byte != b'\n').position(|byte| *byte == b'@');
                len.filter(|_| !is_host_and_port(authority)).map(|len| start + len)
            })
        };
        let host_start = login_end.map_or(start, |at| at + 1);
        if host_start > end {
            end = url_end(text, host_start);
        }
        let (login, host) = (login_end.map(|at| start..at), host_start..host_end(host_start, end));
        Self { text, range: scheme.start..end, login, host }
    }

    pub fn keys(&self, search: Search) -> Vec<Key> {
        let may_be_cut = search.may_be_cut && self.range.end == self.text.len();
        let path_end = self.text[self.host.end..self.range.end].find(['?', '#', ';']);
        let path = self.host.end..path_end.map_or(self.range.end, |len| self.host.end + len);
        let is_path_cut = may_be_cut && path_end.is_none();
        if may_be_cut && self.may_end_in_login() || self.is_path_secret(&path, search, is_path_cut)
        {
            return vec![Key::literal(self.range.clone())];
        }
        let login = self.login.clone().map(|login| login_keys(self.text, login));
        let mut keys = login.unwrap_or_default();
        let mut start = path.end;
        for parameter in self.text[path.end..self.range.end].split(['?', '#', '&', ';']) {
            let end = start + parameter.len();
            let (name, value) = parameter.split_once('=').unwrap_or(("", parameter));
            let role = Role::of(name);
            let is_random = search.strictness >= Strictness::RandomValues
                && role != Role::Identifier
                && (looks::has_random(value)
                    || may_be_cut && end == self.range.end && looks::may_start_key(value));
            let is_named = role.is_secret() && !looks::is_boolean(value) && !looks::is_path(value);
            if !is_blank(value) && (is_named || is_random || looks::is_providers_key(value)) {
                keys.push(Key::literal(end - value.len()..end));
            }
            start = end + 1;
        }
        keys
    }

    /// Whether what looks like the host could be a login whose `@` has not been written yet.
    fn may_end_in_login(&self) -> bool {
        let host = &self.text[self.host.clone()];
        let (name, port) = host.rsplit_once(':').unwrap_or((host, ""));
        let is_surely_host = name == "localhost" || name.contains(['.', ']', BLANK]);
        !is_host_and_port(host)
            || self.host.end == self.range.end
                && !(is_surely_host || USUAL_PORTS.contains(&port))
                && (!port.is_empty() || looks::may_start_key(name) || self.login.is_some())
    }

    /// Whether whoever knows the path can use the service, as with a webhook.
    fn is_path_secret(&self, path: &Range<usize>, search: Search, may_be_cut: bool) -> bool {
        let (host, path) = (&self.text[self.host.clone()], &self.text[path.clone()]);
        let segments = || path.split('/').filter(|segment| !segment.is_empty());
        let is_webhook = host.starts_with("hooks.") && segments().count() > 1
            || path.split_once("/webhooks/").is_some_and(|(_, rest)| looks::may_start_key(rest));
        // Azure's package feeds have the project's ID in their path.
        let is_random = || {
            search.strictness >= Strictness::RandomValues
                && is_web(&self.text[self.range.start..])
                && !path.contains("/_packaging/")
                && (segments().any(looks::is_random_key)
                    || may_be_cut && segments().next_back().is_some_and(looks::may_start_key))
        };
        is_webhook || segments().any(looks::is_providers_key) || is_random()
    }
}

/// The place of the `@` that ends a password with a `/`, `#` or `?` in it. `authority` is the part of
/// `rest` before that character, which can pass for a host and a port: `bob:1234/x@example.com`.
fn late_login_end(text: &str, rest: Range<usize>, authority: &str) -> Option<usize> {
    let first_host = authority.rsplit('@').next().filter(|_| authority.contains(':'))?;
    let (name, port) = first_host.rsplit_once(':').unwrap_or((first_host, ""));
    let is_surely_host = name == "localhost"
        || name.contains([']', BLANK])
        || name.parse::<Ipv4Addr>().is_ok()
        || name.contains('.') && USUAL_PORTS.contains(&port);
    let after = rest.start + authority.len();
    let at = after + text[after..query_start(text, after..rest.end)].rfind('@')?;
    let host = text[at + 1..rest.end].split(['/', '?', '#', ';']).next()?;
    let is_address =
        looks::is_host_name(host) || has_port(host) || host.parse::<Ipv4Addr>().is_ok();
    // `/@scope/package` and `/package@1.2` are paths.
    let is_bare_name = !name.contains('.') && !text[..at].ends_with('/') && !is_version(host);
    (!is_surely_host && (is_address || is_bare_name)).then_some(at)
}

/// Whether what follows an `@` is the version of a package or an image, and not a host.
pub(super) fn is_version(text: &str) -> bool {
    let is_number =
        text.trim_start_matches(['v', '^', '~']).starts_with(|c: char| c.is_ascii_digit());
    is_number && !has_port(text) && text.parse::<Ipv4Addr>().is_err()
        || text.starts_with("sha256")
        || ["", "latest", "next", "main", "master"].contains(&text)
}

/// Whether `text` starts with a host and a port.
pub(super) fn has_port(text: &str) -> bool {
    let authority = text.split('/').next().unwrap_or_default();
    authority.split_once(':').is_some_and(|(_, port)| looks::is_number(port) && port.len() <= 5)
}

/// The `user:password` or the `user` of a URL. `text` starts with the URL's scheme.
pub fn login_of_url(text: &str) -> Option<&str> {
    Some(&text[Url::at(text, 0..text.find("://")?).login?])
}

/// The keys in the `user:password` at `login`. Over SSH, a user's name is never a token. For Redis, a
/// login with no colon is a password.
pub(super) fn login_keys(text: &str, login: Range<usize>) -> Vec<Key> {
    let scheme = text[..login.start].strip_suffix("://").unwrap_or_default();
    let is_ssh = scheme.ends_with("ssh");
    let (user, password) = match text[login.clone()].split_once(':') {
        None if ends_in_redis_scheme(scheme.as_bytes()) => ("", &text[login.clone()]),
        split => split.unwrap_or((&text[login.clone()], "")),
    };
    let is_alone = is_dummy_password(password);
    let is_token = !is_ssh
        && (looks::is_providers_key(user)
            || looks::is_random_key(user)
                && !user.contains("%40")
                && (is_alone || user.len() >= 32));
    let is_password = !is_blank(password) && !(is_alone && (is_token || user.starts_with(BLANK)));
    let user = is_token.then(|| login.start..login.start + user.len());
    let password = is_password.then(|| login.end - password.len()..login.end);
    user.into_iter()
        .chain(password)
        .map(|range| Key { range, encoding: Encoding::Percent })
        .collect()
}

/// Whether a password only fills its place, because the user's name is the token.
pub(in crate::keyfile) fn is_dummy_password(password: &str) -> bool {
    ["", "x", "X", "x-oauth-basic"].contains(&password)
}

fn is_web(scheme: &str) -> bool {
    let scheme = scheme.strip_prefix("git+").unwrap_or(scheme);
    scheme.starts_with("http") || scheme.starts_with("ws")
}

/// Also true for a list of them, as a replica set has.
fn is_host_and_port(authority: &str) -> bool {
    authority.split(',').all(|host| {
        let after_address = host.rsplit(']').next().unwrap_or(host);
        after_address.split_once(':').is_none_or(|(name, port)| {
            let is_number = looks::is_number(port) && port.len() <= 5;
            (!name.is_empty() || host.contains(']'))
                && (is_number || port.starts_with(BLANK) || port == "*")
        })
    })
}

/// A URL ends at a space or a quote, or where the next URL starts.
fn url_end(text: &str, from: usize) -> usize {
    let bytes = text.as_bytes();
    let is_end = |at: &usize| {
        bytes[*at].is_ascii_whitespace()
            || b"\"'`<>\\".contains(&bytes[*at])
            || bytes[*at..].starts_with(b"://")
    };
    let end = (from..text.len()).find(is_end).unwrap_or(text.len());
    match text[end..].starts_with("://") {
        true => from + text[from..end].trim_end_matches(|c: char| c.is_ascii_alphabetic()).len(),
        false => end,
    }
}

/// Where the first `?name=` or `;name=` after the host starts. Any other `?` may be in a password.
fn query_start(text: &str, range: Range<usize>) -> usize {
    let url = &text[range.clone()];
    let starts_query = |at: &usize| {
        let name = url[at + 1..].trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '_');
        name.starts_with('=')
    };
    let first = url.match_indices(['?', ';']).map(|(at, _)| at).find(starts_query);
    first.map_or(range.end, |at| range.start + at)
}
