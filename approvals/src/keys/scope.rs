//! A key's scope, which is the hosts and requests that it may go to: parses, compares and rates them.

use netpolicy::{Effect, Host, Pattern, Request, RequestPattern, Rule, SyntaxError};
use secrets::store::Entry;
use secrets::{Place, PlaceError};
use serde::Serialize;

/// How many items an agent may propose in each list. Each host or request is a row on the form.
pub(super) const MAX_ROWS: usize = 20;
const MAX_ROW_LEN: usize = 200;
const READING_METHODS: [&str; 3] = ["GET", "HEAD", "OPTIONS"];

/// Why a host, a request or a place cannot be part of a key's scope.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum RowError {
    #[error("a host has at most {MAX_ROW_LEN} characters")]
    HostTooLong,
    #[error(
        "a key for localhost or an address is stored only by the user, with `sandbox secret set`"
    )]
    NotAName,
    #[error("that is a whole top-level domain")]
    TopLevelDomain,
    #[error("a key is not sent over plain HTTP: leave out http://")]
    PlainHttp,
    #[error("a request has at most {MAX_ROW_LEN} characters, all of them ASCII")]
    UnreadableRequest,
    #[error("This is wider than what was asked for. It can only be narrowed.")]
    WiderThanProposed,
    #[error("{text}: {cause}")]
    NoRule { text: String, cause: SyntaxError },
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    Place(#[from] PlaceError),
}

/// A short text that the form shows beside a value, a host or a request.
#[derive(Serialize)]
pub(super) struct Remark {
    pub level: Level,
    pub text: String,
}

/// How serious a remark is.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Level {
    Fine,
    Warning,
    Danger,
    /// The form cannot be submitted until the user has corrected this.
    Error,
}

impl Level {
    pub fn remark(self, text: impl Into<String>) -> Remark {
        Remark { level: self, text: text.into() }
    }
}

/// Parses a host that an agent proposes. It must be a name under some domain, reached over TLS.
pub(super) fn proposed_host(text: &str) -> Result<Pattern, RowError> {
    if text.len() > MAX_ROW_LEN {
        return Err(RowError::HostTooLong);
    }
    let host: Pattern = text.trim().parse()?;
    let spelling = host.to_string();
    let name = spelling.trim_start_matches(['*', '.']).split(':').next().unwrap_or_default();
    if host.range().is_some() || !matches!(name.parse(), Ok(Host::Name(_))) {
        return Err(RowError::NotAName);
    }
    if spelling.starts_with('*') && !name.contains('.') {
        return Err(RowError::TopLevelDomain);
    }
    if is_plain_http(text) {
        return Err(RowError::PlainHttp);
    }
    Ok(host)
}

/// Whether a host is written with a scheme that has no TLS.
pub(super) fn is_plain_http(host: &str) -> bool {
    ["http://", "ws://"].iter().any(|scheme| host.trim().to_ascii_lowercase().starts_with(scheme))
}

/// Parses a request that an agent proposes. It must be short and ASCII, so that the user can read it.
pub(super) fn proposed_request(text: &str) -> Result<RequestPattern, RowError> {
    if text.len() > MAX_ROW_LEN || !common::text::is_printable_ascii(text) {
        return Err(RowError::UnreadableRequest);
    }
    Ok(text.parse()?)
}

/// Whether `wide` matches every request that `narrow` matches. If in doubt, the answer is no.
pub(super) fn is_within(narrow: &RequestPattern, wide: &RequestPattern) -> bool {
    let text = narrow.to_string();
    let (method, path) = text.split_once(' ').unwrap_or_default();
    // `narrow` can be tested as if it were a request. A `*` in its path then matches only a wildcard in
    // `wide`, which also matches all that the `*` stands for. This does not hold for `**`, or if `wide`
    // has an escape such as %2A, which is a literal star.
    let is_simple = !path.contains("**") && !wide.to_string().contains('%');
    wide.covers(narrow) || is_simple && wide.surely_matches(Request { method, path })
}

/// The network rules that allow each of the entry's requests at each of its hosts.
pub(super) fn rules(Entry { hosts, requests, .. }: &Entry) -> Result<Vec<Rule>, RowError> {
    let mut rules = Vec::new();
    for host in hosts {
        for request in requests {
            // "GET /v1/**" becomes "GET api.example.com/v1/**".
            let text = request.to_string().replacen(' ', &format!(" {host}"), 1);
            rules.push(
                Rule::parse(&text, Effect::Allow)
                    .map_err(|cause| RowError::NoRule { text, cause })?,
            );
        }
    }
    Ok(rules)
}

/// The tags in a host's row on the form.
pub(super) fn host_tags(host: &Pattern) -> Vec<Remark> {
    let text = host.to_string();
    let is_range = host.range().is_some_and(|range| range.prefix_len() < range.max_prefix_len());
    let mut tags = Vec::new();
    if text.starts_with('*') || is_range {
        tags.push(Level::Warning.remark("Many hosts"));
    }
    if text.ends_with(":*") {
        tags.push(Level::Warning.remark("Any port"));
    }
    if text.split('.').any(|label| label.starts_with("xn--")) {
        tags.push(Level::Warning.remark("Not ASCII"));
    }
    tags
}

/// The tags in a request's row on the form.
pub(super) fn request_tags(request: &RequestPattern) -> Vec<Remark> {
    let effect = match method(request).as_str() {
        method if READING_METHODS.contains(&method) => Level::Fine.remark("Reads"),
        "DELETE" => Level::Danger.remark("Deletes"),
        "*" => Level::Danger.remark("Any method"),
        _ => Level::Warning.remark("Changes"),
    };
    if is_broad(request) { vec![Level::Warning.remark("Broad"), effect] } else { vec![effect] }
}

/// The warnings about a scope as a whole.
pub(super) fn warnings(Entry { hosts, requests, places, plaintext, .. }: &Entry) -> Vec<Remark> {
    let methods = Vec::from_iter(requests.iter().map(method));
    let mut warnings = Vec::new();
    let mut warn = |level: Level, text: &str| warnings.push(level.remark(text));
    if requests.is_empty() {
        warn(
            Level::Warning,
            "With no request named, the key can be used to change and delete things.",
        );
    } else if methods.iter().any(|method| method == "*" || method == "DELETE") {
        warn(Level::Danger, "These requests can change and delete things.");
    } else if methods.iter().any(|method| !READING_METHODS.contains(&method.as_str())) {
        warn(Level::Warning, "These requests can change things.");
    }
    if requests.iter().any(is_broad) {
        warn(Level::Warning, "This is broad: it covers most paths of the host.");
    }
    if hosts.iter().any(|host| host.to_string().starts_with('*')) {
        warn(Level::Warning, "Whoever has a name under that domain could get the key.");
    }
    if places.contains(&Place::Body) || places.contains(&Place::WebSocket) {
        warn(Level::Warning, "The key can go into a message, which the host may store or publish.");
    }
    if !plaintext.is_empty() {
        warn(Level::Warning, "Over http:// the key travels unencrypted.");
    }
    warnings
}

fn method(request: &RequestPattern) -> String {
    request.to_string().split(' ').next().unwrap_or_default().into()
}

/// Whether a request covers most paths of a host, as `/v1/**` and `/*/*` do.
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
            let found =
                is_within(&proposed_request(narrow).unwrap(), &proposed_request(wide).unwrap());
            assert_eq!(found, expected, "{narrow} in {wide}");
        }
    }
}
