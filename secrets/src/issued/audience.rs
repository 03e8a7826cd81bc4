//! The hosts that a token is meant for, besides its issuer and the hosts that the policy names.
//!
//! Only the issuer's word counts. What a request asks for does not, since the command has written that.

use netpolicy::{HttpUrl, Pattern, Target};
use serde_json::Value;

use super::fields::Document;
use super::jwt::Jwt;

/// Issuers whose tokens do not say where they are for, each with the hosts that take them.
const RELATED_HOSTS: [(&str, &[&str]); 7] = [
    ("**.amazonaws.com", &["**.amazonaws.com"]),
    ("**.amazonaws.com.cn", &["**.amazonaws.com.cn"]),
    ("**.googleapis.com", &["**.googleapis.com"]),
    ("accounts.google.com", &["**.googleapis.com"]),
    ("api.github.com", &["github.com", "uploads.github.com"]),
    ("github.com", &["api.github.com", "uploads.github.com"]),
    ("login.microsoftonline.com", &["graph.microsoft.com", "management.azure.com"]),
];
/// The fields in which a token response names the server that the token is for.
const SERVER_FIELDS: [&str; 3] = ["api_domain", "instance_url", "resource"];
const MAX_NAMED_HOSTS: usize = 8;

/// The hosts at which `issuer`'s tokens are known to be used.
pub(crate) fn related_hosts(issuer: &Target) -> impl Iterator<Item = Pattern> {
    let is_issuer = |text: &str| text.parse::<Pattern>().is_ok_and(|hosts| hosts.matches(issuer));
    let rows = RELATED_HOSTS.iter().filter(move |(issuers, _)| is_issuer(issuers));
    rows.flat_map(|(_, hosts)| hosts.iter().flat_map(|host| host.parse()))
}

/// The HTTPS servers that the response or the token's `aud` claim names, each as `host:port`.
pub(super) fn named_hosts(document: &Document<'_>, jwt: Option<&Jwt<'_>>) -> Vec<String> {
    let claimed = match jwt.and_then(|jwt| jwt.claims.get("aud")) {
        Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
        other => Vec::from_iter(other.and_then(Value::as_str)),
    };
    let named = SERVER_FIELDS.iter().filter_map(|name| document.get(0, &[name]));
    let url = |text: &str| match text.contains("://") {
        true => HttpUrl::parse(text),
        false => HttpUrl::parse(&format!("https://{text}")).filter(|_| text.contains('.')),
    };
    let urls = claimed.into_iter().chain(named).filter_map(url).filter(|url| url.tls);
    urls.take(MAX_NAMED_HOSTS).map(|url| url.target.to_string()).collect()
}
