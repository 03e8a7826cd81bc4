//! Who issues keys, and what their keys look like. To add an issuer, add a row in `table.rs`.
//!
//! Redaction looks for these formats, a look-alike placeholder copies their prefixes, and the page
//! that takes keys checks a value and its hosts against them.

mod provider;
mod table;

use netpolicy::{Pattern, Target};

use crate::Name;

pub(crate) use provider::{Evidence, Format};
pub use provider::{KeyWarning, Provider};
pub(crate) use table::PROVIDERS;

impl Provider {
    /// Guesses whose key is asked for, from the secret's name or else from its hosts.
    pub fn expected(name: &Name, hosts: &[Pattern]) -> Option<&'static Self> {
        let is_named = |provider: &&Self| {
            name.as_str().split('_').any(|word| provider.name_words.contains(&word))
        };
        let has_hosts =
            |provider: &&Self| !hosts.is_empty() && hosts.iter().all(|host| provider.owns(host));
        PROVIDERS.iter().find(is_named).or_else(|| PROVIDERS.iter().find(has_hosts))
    }

    /// Returns the issuer of a key, if no other issuer uses the key's prefix.
    pub fn of_value(value: &str) -> Option<&'static Self> {
        PROVIDERS
            .iter()
            .find(|provider| provider.unique_prefixes().any(|prefix| value.starts_with(prefix)))
    }

    pub(crate) fn titled(title: &str) -> Option<&'static Self> {
        PROVIDERS.iter().find(|provider| provider.title == title)
    }

    /// True if `target` belongs to one of the issuers.
    pub(crate) fn any_has_host(target: &Target) -> bool {
        PROVIDERS.iter().flat_map(Self::hosts).any(|hosts| hosts.matches(target))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_provider_is_found_by_its_names_its_hosts_and_its_prefixes() {
        let name = |word: &str| format!("{word}_KEY").parse().unwrap();
        for provider in PROVIDERS {
            let hosts: Vec<Pattern> =
                provider.hosts.iter().map(|host| host.parse().unwrap()).collect();
            let by_name =
                provider.name_words.iter().map(|word| Provider::expected(&name(word), &[]));
            let by_value = provider.unique_prefixes().map(Provider::of_value);
            let by_hosts = hosts.first().map(|_| Provider::expected(&name("A"), &hosts));
            for found in by_name.chain(by_value).chain(by_hosts) {
                assert_eq!(found.map(|found| found.title), Some(provider.title));
            }
            assert!(provider.check_hosts(&hosts).is_ok());
            assert!(provider.link.is_none_or(|link| link.starts_with("https://")));
            for host in &hosts {
                assert!(
                    provider
                        .check_hosts(&[format!("{host}.example.com").parse().unwrap()])
                        .is_err()
                );
            }
        }
    }
}
