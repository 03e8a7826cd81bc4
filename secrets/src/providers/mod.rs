//! The one table of who issues keys, and what their keys look like.
//!
//! Redaction looks for these formats, a look-alike placeholder copies their prefixes, and the page
//! that takes keys checks a value and its hosts against them.

mod table;

use netpolicy::Pattern;

use crate::Name;

pub(crate) use table::PROVIDERS;

type Texts = &'static [&'static str];

/// An issuer of keys.
pub struct Provider {
    /// Its name, for people. The row of formats that belong to no issuer has none.
    pub title: &'static str,
    /// The page on which a key is made, if we know it.
    pub link: Option<&'static str>,
    pub(crate) formats: &'static [Format],
    /// Words that mark a variable as this issuer's, as `GITHUB` does in `GITHUB_TOKEN`.
    words: Texts,
    /// Empty if we do not know them all. Then no host draws a warning.
    hosts: Texts,
    /// Other starts that its keys can have. An empty one means that a key can start with anything.
    other_prefixes: Texts,
    /// The length of its shortest keys.
    shortest: usize,
}

/// One kind of key: any of the prefixes, followed by a match of the regular expression `rest`.
pub(crate) struct Format {
    pub prefixes: Texts,
    pub rest: &'static str,
    pub evidence: Evidence,
}

/// What a match of a [`Format`] shows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Evidence {
    /// It is this issuer's key, even with a word stuck to its front.
    Unmistakable,
    /// It is this issuer's key, if it starts a word.
    Distinctive,
    /// It is a key if it starts a word, but other issuers use the prefix too.
    Shared,
    /// The prefix is a label, such as a field's name. The key is the last 40 characters.
    Labelled,
}

impl Provider {
    /// Whose key is asked for, going by its name, or else by its hosts.
    pub fn expected(name: &Name, hosts: &[Pattern]) -> Option<&'static Self> {
        let is_named =
            |provider: &&Self| name.as_str().split('_').any(|word| provider.words.contains(&word));
        let has_hosts =
            |provider: &&Self| !hosts.is_empty() && hosts.iter().all(|host| provider.owns(host));
        PROVIDERS.iter().find(is_named).or_else(|| PROVIDERS.iter().find(has_hosts))
    }

    /// The issuer of a key, if its prefix is that issuer's alone.
    pub fn of_value(value: &str) -> Option<&'static Self> {
        PROVIDERS
            .iter()
            .find(|provider| provider.own_prefixes().any(|prefix| value.starts_with(prefix)))
    }

    /// The warning for a key of this issuer that would go to somebody else's host.
    pub fn stray(&self, hosts: &[Pattern]) -> Option<String> {
        let is_foreign = |host: &&Pattern| !self.hosts.is_empty() && !self.owns(host);
        let (title, host) = (self.title, hosts.iter().find(is_foreign)?);
        Some(format!(
            "This looks like a key for {title}, and {host} is not a host of {title}. Whoever runs that host would get the key."
        ))
    }

    /// The warning for a value that does not look like this issuer's keys. It is never an error,
    /// since issuers change their formats.
    pub fn misfit(&self, value: &str) -> Option<String> {
        let title = self.title;
        if !self.prefixes().any(|prefix| value.starts_with(prefix)) {
            let is_start = |prefix: &&str| {
                !self.prefixes().any(|other| other != *prefix && prefix.starts_with(other))
            };
            let usual = Vec::from_iter(self.prefixes().filter(is_start).take(4));
            Some(format!("{title} keys usually start with {}", usual.join(" or ")))
        } else if value.len() < self.shortest {
            Some(format!("{title} keys are longer than this. Was it cut short?"))
        } else {
            None
        }
    }

    /// Every start that its keys are known to have.
    pub(crate) fn prefixes(&self) -> impl Iterator<Item = &'static str> {
        let keys = self.formats.iter().filter(|format| format.evidence != Evidence::Labelled);
        keys.flat_map(|format| format.prefixes).chain(self.other_prefixes).copied()
    }

    fn own_prefixes(&self) -> impl Iterator<Item = &'static str> {
        let is_own = |format: &&Format| {
            matches!(format.evidence, Evidence::Unmistakable | Evidence::Distinctive)
        };
        self.formats
            .iter()
            .filter(|_| !self.title.is_empty())
            .filter(is_own)
            .flat_map(|format| format.prefixes)
            .copied()
    }

    fn owns(&self, host: &Pattern) -> bool {
        let mut known = self.hosts.iter().flat_map(|name| format!("{name}:*").parse::<Pattern>());
        known.any(|known| known.covers(host))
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
            let by_name = provider.words.iter().map(|word| Provider::expected(&name(word), &[]));
            let by_value = provider.own_prefixes().map(Provider::of_value);
            let by_hosts = hosts.first().map(|_| Provider::expected(&name("A"), &hosts));
            for found in by_name.chain(by_value).chain(by_hosts) {
                assert_eq!(found.map(|found| found.title), Some(provider.title));
            }
            assert!(provider.stray(&hosts).is_none());
            assert!(provider.link.is_none_or(|link| link.starts_with("https://")));
            for host in &hosts {
                assert!(
                    provider.stray(&[format!("{host}.example.com").parse().unwrap()]).is_some()
                );
            }
        }
    }
}
