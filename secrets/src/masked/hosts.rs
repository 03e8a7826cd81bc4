//! Guesses which hosts a masked key is meant for.
//!
//! The proxy does not read a tunnel, so it cannot see a placeholder in one. Intercepting every tunnel
//! would slow downloads, and break each client that trusts only its own CAs. So only a host that is of
//! no use without the masked key is intercepted. A wrong guess never lets a value out.

use std::collections::HashMap;
use std::sync::Arc;

use netpolicy::{Host, Pattern, Target};

use super::key::MaskedKey;
use super::words::service_of;
use crate::Provider;

const MAX_PATTERNS: usize = 256;
const MAX_SERVICES: usize = 1024;
/// Issuers' hosts that serve only an API, although their names do not start with `api.`.
const OTHER_API_HOSTS: [&str; 3] =
    ["generativelanguage.googleapis.com", "openrouter.ai", "slack.com"];
/// Installers ask this API for releases without a key.
const KEYLESS_API_HOST: &str = "api.github.com";

/// For each guess, the first key that has led to it.
#[derive(Default)]
pub(super) struct LikelyHosts {
    /// The hosts in URLs that stand beside a key in its file.
    configured: Vec<(Target, Arc<MaskedKey>)>,
    /// The hosts of the keys' issuers.
    of_issuers: Vec<(Pattern, Arc<MaskedKey>)>,
    /// By the service in a key's name, which is `acme` for `api.acme.com`.
    by_service: HashMap<String, Arc<MaskedKey>>,
}

impl LikelyHosts {
    pub fn add_key(&mut self, key: &Arc<MaskedKey>) {
        for host in key.issuer().into_iter().flat_map(Provider::hosts) {
            add_once(&mut self.of_issuers, host, key);
        }
        if key.is_dotenv && self.by_service.len() < MAX_SERVICES {
            self.by_service.entry(service_of(&key.name)).or_insert_with(|| key.clone());
        }
    }

    pub fn add_configured(&mut self, target: Target, key: &Arc<MaskedKey>) {
        add_once(&mut self.configured, target, key);
    }

    /// The key that `target` probably takes.
    pub fn key_for(&self, target: &Target) -> Option<&Arc<MaskedKey>> {
        let of_issuer = || self.of_issuers.iter().find(|(hosts, _)| hosts.matches(target));
        let by_service = || {
            let Host::Name(name) = &target.host else { return None };
            self.by_service.get(name.as_str().rsplit('.').nth(1)?)
        };
        self.configured_for(target).or_else(|| Some(&of_issuer()?.1)).or_else(by_service)
    }

    /// True if a call to `target` would probably fail without a masked key.
    pub fn needs_key(&self, target: &Target) -> bool {
        // An issuer's other hosts, such as github.com or S3, also serve downloads to anybody.
        let is_own_server =
            || self.configured_for(target).is_some() && !Provider::any_has_host(target);
        self.key_for(target).is_some() && (is_api(&target.host) || is_own_server())
    }

    fn configured_for(&self, target: &Target) -> Option<&Arc<MaskedKey>> {
        self.configured.iter().find(|(known, _)| known == target).map(|(_, key)| key)
    }
}

/// True if the host's name suggests that all its calls need a key.
pub(super) fn is_api(host: &Host) -> bool {
    let Host::Name(name) = host else { return false };
    let name = name.as_str();
    name.starts_with("api.") && name != KEYLESS_API_HOST || OTHER_API_HOSTS.contains(&name)
}

/// The host and port of an `https://` URL.
pub(super) fn target_of(url: &str) -> Option<Target> {
    let authority = url.strip_prefix("https://")?.split(['/', '?', '#']).next()?;
    let (host, port) = Host::with_optional_port(authority.rsplit('@').next()?).ok()?;
    Some(Target { host, port: port.unwrap_or(443) })
}

fn add_once<T: PartialEq>(list: &mut Vec<(T, Arc<MaskedKey>)>, hosts: T, key: &Arc<MaskedKey>) {
    if list.len() < MAX_PATTERNS && list.iter().all(|(known, _)| *known != hosts) {
        list.push((hosts, key.clone()));
    }
}
