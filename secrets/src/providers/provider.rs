//! One issuer of keys, and the warnings for a key that does not fit it.

use netpolicy::Pattern;

/// How many of an issuer's prefixes a warning lists.
const MAX_LISTED_PREFIXES: usize = 4;

pub(super) type Texts = &'static [&'static str];

/// An issuer of keys.
pub struct Provider {
    /// The issuer's name, for people. It is empty in the row of formats that belong to no issuer.
    pub title: &'static str,
    /// The page on which a key is made, if we know it.
    pub link: Option<&'static str>,
    pub(crate) formats: &'static [Format],
    /// Words that mark a variable as this issuer's, as `GITHUB` does in `GITHUB_TOKEN`.
    pub(super) name_words: Texts,
    /// The issuer's hosts. Empty if we do not know them all, and then no host causes a warning.
    pub(super) hosts: Texts,
    /// Prefixes of its keys besides those in `formats`. An empty prefix means that a key can start
    /// with anything.
    pub(super) other_prefixes: Texts,
    pub(super) min_key_len: usize,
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
    /// The match is this issuer's key, even with a word stuck to its front.
    Unmistakable,
    /// The match is this issuer's key, if it starts a word.
    Distinctive,
    /// The match is a key if it starts a word, but other issuers use the prefix too.
    Shared,
    /// The prefix is a label, such as a field's name. The key is the last 40 characters.
    Labelled,
}

/// Something to tell a person who is entering a key. It never stops them, since issuers change
/// their formats and hosts.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum KeyWarning {
    #[error(
        "This looks like a key for {title}, and {host} is not a host of {title}. Whoever runs that host would get the key."
    )]
    ForeignHost { title: &'static str, host: Pattern },
    #[error("{title} keys usually start with {}", .prefixes.join(" or "))]
    UnusualPrefix { title: &'static str, prefixes: Vec<&'static str> },
    #[error("{title} keys are longer than this. Was it cut short?")]
    TooShort { title: &'static str },
}

impl Provider {
    /// Warns if a key of this issuer would go to somebody else's host.
    pub fn check_hosts(&self, hosts: &[Pattern]) -> Result<(), KeyWarning> {
        match hosts.iter().find(|host| !self.hosts.is_empty() && !self.owns(host)) {
            Some(host) => Err(KeyWarning::ForeignHost { title: self.title, host: host.clone() }),
            None => Ok(()),
        }
    }

    /// Warns if `value` does not look like this issuer's keys.
    pub fn check_format(&self, value: &str) -> Result<(), KeyWarning> {
        let title = self.title;
        if !self.prefixes().any(|prefix| value.starts_with(prefix)) {
            let extends_another = |prefix: &str| {
                self.prefixes().any(|other| other != prefix && prefix.starts_with(other))
            };
            let shortest = self.prefixes().filter(|prefix| !extends_another(prefix));
            let prefixes = shortest.take(MAX_LISTED_PREFIXES).collect();
            Err(KeyWarning::UnusualPrefix { title, prefixes })
        } else if value.len() < self.min_key_len {
            Err(KeyWarning::TooShort { title })
        } else {
            Ok(())
        }
    }

    /// Every prefix that this issuer's keys are known to have.
    pub(crate) fn prefixes(&self) -> impl Iterator<Item = &'static str> {
        let keys = self.formats.iter().filter(|format| format.evidence != Evidence::Labelled);
        keys.flat_map(|format| format.prefixes).chain(self.other_prefixes).copied()
    }

    /// The prefixes that identify this issuer, because no other issuer uses them.
    pub(super) fn unique_prefixes(&self) -> impl Iterator<Item = &'static str> {
        let identifies_issuer = |format: &&Format| {
            !self.title.is_empty()
                && matches!(format.evidence, Evidence::Unmistakable | Evidence::Distinctive)
        };
        self.formats.iter().filter(identifies_issuer).flat_map(|format| format.prefixes).copied()
    }

    pub(super) fn owns(&self, host: &Pattern) -> bool {
        self.hosts().any(|known| known.covers(host))
    }

    /// The issuer's hosts, on any port.
    pub fn hosts(&self) -> impl Iterator<Item = Pattern> {
        self.hosts.iter().flat_map(|name| format!("{name}:*").parse())
    }
}
