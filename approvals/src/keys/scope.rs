//! Where a key may go: the hosts and requests, whether they stay within others, and their risks.

use anyhow::{Result, anyhow, ensure};
use netpolicy::{Effect, Host, Pattern, Request, RequestPattern, Rule};
use secrets::store::Entry;
use serde::Serialize;

/// Of hosts, and of requests.
pub const MOST_ROWS: usize = 20;
const LONGEST_ROW: usize = 200;

#[derive(Serialize)]
pub struct Remark {
    pub level: Level,
    pub text: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Fine,
    Warning,
    Danger,
    /// Nothing is approved while one stands.
    Error,
}

impl Level {
    pub fn says(self, text: impl Into<String>) -> Remark {
        Remark { level: self, text: text.into() }
    }
}

/// A host that an agent may propose: a name under some domain, reached over TLS.
pub fn proposed_host(text: &str) -> Result<Pattern> {
    ensure!(text.len() <= LONGEST_ROW, "a host has at most {LONGEST_ROW} characters");
    let host: Pattern = text.trim().parse()?;
    let spelling = host.to_string();
    let name = spelling.trim_start_matches(['*', '.']).split(':').next().unwrap_or_default();
    ensure!(
        host.range().is_none() && matches!(name.parse(), Ok(Host::Name(_))),
        "a key for localhost or an address is stored only by the user, with `sandbox secret set`"
    );
    ensure!(!spelling.starts_with('*') || name.contains('.'), "that is a whole top-level domain");
    ensure!(!is_plain(text), "a key is not sent over plain HTTP: leave out http://");
    Ok(host)
}

pub fn is_plain(host: &str) -> bool {
    ["http://", "ws://"].iter().any(|scheme| host.trim().to_ascii_lowercase().starts_with(scheme))
}

/// One that a person can read.
pub fn request(text: &str) -> Result<RequestPattern> {
    ensure!(
        text.len() <= LONGEST_ROW && text.bytes().all(|byte| (b' '..=b'~').contains(&byte)),
        "a request has at most {LONGEST_ROW} characters, all of them ASCII"
    );
    Ok(text.parse()?)
}

pub fn is_within(narrow: &RequestPattern, wide: &RequestPattern) -> bool {
    let text = narrow.to_string();
    let (method, path) = text.split_once(' ').unwrap_or_default();
    // As part of a path, a star is matched only by a wildcard, which takes in all that it can be.
    // But %2A, which is a plain star, would match it too.
    let is_simple = !path.contains("**") && !wide.to_string().contains('%');
    wide.covers(narrow) || is_simple && wide.surely_matches(Request { method, path })
}

/// What lets each of the requests reach each of the hosts.
pub fn rules(Entry { hosts, requests, .. }: &Entry) -> Result<Vec<Rule>> {
    let all = hosts.iter().flat_map(|host| requests.iter().map(move |request| (host, request)));
    let rule = |(host, request): (_, &RequestPattern)| {
        let text = request.to_string().replacen(' ', &format!(" {host}"), 1);
        Rule::parse(&text, Effect::Allow).map_err(|error| anyhow!("{text}: {error}"))
    };
    all.map(rule).collect()
}

pub fn host_tags(host: &Pattern) -> Vec<Remark> {
    let text = host.to_string();
    let is_range = host.range().is_some_and(|range| range.prefix_len() < range.max_prefix_len());
    let tags = [
        (text.starts_with('*') || is_range, "Many hosts"),
        (text.ends_with(":*"), "Any port"),
        (text.split('.').any(|label| label.starts_with("xn--")), "Not ASCII"),
    ];
    tags.into_iter().filter(|tag| tag.0).map(|(_, text)| Level::Warning.says(text)).collect()
}

pub fn request_tags(request: &RequestPattern) -> Vec<Remark> {
    let effect = match method(request).as_str() {
        "GET" | "HEAD" | "OPTIONS" => Level::Fine.says("Reads"),
        "DELETE" => Level::Danger.says("Deletes"),
        "*" => Level::Danger.says("Any method"),
        _ => Level::Warning.says("Changes"),
    };
    is_broad(request).then(|| Level::Warning.says("Broad")).into_iter().chain([effect]).collect()
}

pub fn warnings(Entry { hosts, requests, places, plaintext, .. }: &Entry) -> Vec<Remark> {
    use secrets::Place::{Body, WebSocket};
    let has = |wanted: fn(&str) -> bool| requests.iter().any(|own| wanted(&method(own)));
    let deletes = has(|own| ["*", "DELETE"].contains(&own));
    let changes = has(|own| !["GET", "HEAD", "OPTIONS"].contains(&own));
    let is_broad = requests.iter().any(is_broad);
    let has_many = hosts.iter().any(|host| host.to_string().starts_with('*'));
    let is_content = places.iter().any(|place| [Body, WebSocket].contains(place));
    let all = [
        (
            requests.is_empty(),
            Level::Warning,
            "With no request named, the key can be used to change and delete things.",
        ),
        (deletes, Level::Danger, "These requests can change and delete things."),
        (changes && !deletes, Level::Warning, "These requests can change things."),
        (is_broad, Level::Warning, "This is broad: it covers most paths of the host."),
        (has_many, Level::Warning, "Whoever has a name under that domain could get the key."),
        (
            is_content,
            Level::Warning,
            "The key can go into a message, which the host may store or publish.",
        ),
        (!plaintext.is_empty(), Level::Warning, "Over http:// the key travels unencrypted."),
    ];
    all.into_iter().filter(|own| own.0).map(|(_, level, text)| level.says(text)).collect()
}

fn method(request: &RequestPattern) -> String {
    request.to_string().split(' ').next().unwrap_or_default().into()
}

/// As `/v1/**` and `/*/*` are.
fn is_broad(request: &RequestPattern) -> bool {
    let text = request.to_string();
    let segments = || text.split('/').skip(1).filter(|segment| !segment.is_empty());
    let named = segments().filter(|segment| !segment.contains('*')).count();
    text.contains("**") && named < 2 || named == 0 && segments().next().is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_within_another_only_if_all_that_it_matches_is() {
        for (narrow, wide, expected) in [
            ("GET /v1/a/**", "* /v1/**", true),
            ("GET /repos/acme/issues/*", "GET /repos/*/issues/*", true),
            ("GET /v1/a*", "GET /v1/*", true),
            ("* /v1/a", "GET /v1/*", false),
            ("GET /v1/**", "GET /v1/*", false),
            ("GET /v1/*", "GET /v1/a*", false),
            ("GET /v1/a%2Fb", "GET /v1/*", false),
            ("GET /v1/*", "GET /v1/%2A", false),
            ("GET /v10/a", "GET /v1/**", false),
        ] {
            let found = is_within(&request(narrow).unwrap(), &request(wide).unwrap());
            assert_eq!(found, expected, "{narrow} in {wide}");
        }
    }
}
