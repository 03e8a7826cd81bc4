//! A stored secret's scope and limits. This is the JSON in the `entry` column.

use std::fmt;

use jiff::Timestamp;
use netpolicy::{Host, Pattern, RequestPattern, Target};
use serde::{Deserialize, Serialize};

use crate::{LimitReached, Moment, Place, RequestInfo, SecretSpec, UsageLimits};

/// The most that any policy may do with a stored secret. An empty list sets no bound, and leaves
/// the matter to the policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    /// The hosts that may get the value.
    #[serde(with = "as_strings")]
    pub hosts: Vec<Pattern>,
    /// Those of `hosts` that may get the value over plain HTTP.
    #[serde(with = "as_strings")]
    pub plaintext: Vec<Pattern>,
    /// The requests that may carry the value.
    #[serde(with = "as_strings")]
    pub requests: Vec<RequestPattern>,
    /// Where in a request the placeholder may be swapped.
    #[serde(with = "as_strings", rename = "in")]
    pub places: Vec<Place>,
    /// The limits, which count across all runs.
    pub limits: UsageLimits,
    /// When the value was set.
    pub set: Timestamp,
    /// When the secret was revoked, if it was.
    pub revoked: Option<Timestamp>,
    /// For a login: the account's name, if its issuer gave one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<String>,
    /// For a login: when its issuer refused to refresh it. It may still be tried.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rejected: Option<Timestamp>,
}

/// Something that a policy asks for, and that a stored secret's scope does not allow. `Display`
/// spells it as a policy would.
#[derive(Clone, Debug)]
pub enum Excess {
    /// A host.
    Host(Pattern),
    /// Plain HTTP to a host.
    PlainHttp(Pattern),
    /// A request.
    Request(RequestPattern),
    /// A place in the request.
    Place(Place),
}

/// Why a request is outside a stored secret's scope. The message is meant to follow the secret's
/// name.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum OutOfScope {
    #[error("is not stored for this host")]
    Host,
    #[error("is not stored for plain HTTP: use https, or store it with --host http://HOST")]
    PlainHttp,
    #[error("is not stored for this request")]
    Request,
    #[error("is not stored for use in {0}")]
    Place(Place),
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            hosts: Vec::new(),
            plaintext: Vec::new(),
            requests: Vec::new(),
            places: Vec::new(),
            limits: UsageLimits::default(),
            set: Timestamp::now(),
            revoked: None,
            account: None,
            rejected: None,
        }
    }
}

impl Entry {
    /// Returns the entry for a new value. It has the same scope, and is neither revoked nor spent.
    pub fn renewed(mut self) -> Self {
        if self.limits.is_spent() {
            self.limits.uses = 0;
        }
        Self { set: Timestamp::now(), revoked: None, ..self }
    }

    /// Cuts a policy's hosts and places down to the stored scope, and returns what the policy asked
    /// for beyond that scope. The policy's requests and its plain HTTP need no cutting, because
    /// each use is also checked against the entry.
    pub fn narrow(&self, spec: &mut SecretSpec) -> Vec<Excess> {
        let mut excess = Vec::new();
        self.narrow_hosts(spec, &mut excess);
        if !self.requests.is_empty() {
            let is_covered = |asked| self.requests.iter().any(|stored| stored.covers(asked));
            let uncovered = spec.requests.iter().flatten().filter(|asked| !is_covered(asked));
            excess.extend(uncovered.cloned().map(Excess::Request));
        }
        self.narrow_places(spec, &mut excess);
        excess
    }

    fn narrow_hosts(&self, spec: &mut SecretSpec, excess: &mut Vec<Excess>) {
        if !self.hosts.is_empty() {
            let asked_hosts = std::mem::take(&mut spec.hosts);
            if asked_hosts.is_empty() {
                spec.hosts = self.hosts.clone();
            }
            for asked in asked_hosts {
                spec.hosts.extend(self.hosts.iter().filter_map(|host| host.intersection(&asked)));
                if !self.hosts.iter().any(|host| host.covers(&asked)) {
                    excess.push(Excess::Host(asked));
                }
            }
            for asked in spec.plaintext.iter().filter(|asked| asked.localhost_port().is_none()) {
                if !self.plaintext.iter().any(|host| host.overlaps(asked)) {
                    excess.push(Excess::PlainHttp(asked.clone()));
                }
            }
        }
        spec.plaintext.extend(self.plaintext.iter().cloned());
    }

    fn narrow_places(&self, spec: &mut SecretSpec, excess: &mut Vec<Excess>) {
        if self.places.is_empty() {
            return;
        }
        let asked = spec.places.take().unwrap_or_else(|| self.places.clone());
        let (mut kept, cut): (Vec<_>, Vec<_>) =
            asked.into_iter().partition(|place| place.is_within(&self.places));
        // A policy that asks for any header still gets the header that the entry names.
        kept.extend(self.places.iter().filter(|place| place.is_within(&cut)).cloned());
        excess.extend(cut.into_iter().map(Excess::Place));
        spec.places = Some(kept);
    }

    /// Checks that a new use may begin now.
    pub fn check(&self, now: Moment) -> Result<(), LimitReached> {
        self.check_still_valid(now)?;
        self.limits.check(now)
    }

    /// Checks that a use which has begun may go on: the secret is not revoked and has not expired.
    pub(crate) fn check_still_valid(&self, now: Moment) -> Result<(), LimitReached> {
        match self.revoked {
            Some(time) => Err(LimitReached::Revoked(time)),
            None => self.limits.check_expiry(now),
        }
    }

    /// Checks that `request` may carry the value in each of `places`.
    pub(crate) fn check_scope(
        &self,
        request: &RequestInfo,
        places: &[Place],
    ) -> Result<(), OutOfScope> {
        if let Some(target) = &request.target
            && !self.hosts.is_empty()
        {
            if !self.hosts.iter().any(|host| host.matches(target)) {
                return Err(OutOfScope::Host);
            }
            if !request.tls && !self.allows_plain_http(target) {
                return Err(OutOfScope::PlainHttp);
            }
        }
        if !self.requests.is_empty() && !request.is_among(&self.requests) {
            return Err(OutOfScope::Request);
        }
        match places.iter().find(|place| !place.is_within(&self.places)) {
            Some(place) if !self.places.is_empty() => Err(OutOfScope::Place(place.clone())),
            _ => Ok(()),
        }
    }

    fn allows_plain_http(&self, target: &Target) -> bool {
        // Traffic that stays on this machine needs no TLS.
        target.host == Host::Localhost || self.plaintext.iter().any(|host| host.matches(target))
    }
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host(host) => write!(f, "{host}"),
            Self::PlainHttp(host) => write!(f, "http://{host}"),
            Self::Request(request) => write!(f, "\"{request}\""),
            Self::Place(place) => write!(f, "in = \"{place}\""),
        }
    }
}

/// Serialises a list as strings, with each item spelled as in a policy.
mod as_strings {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(items: &[impl Display], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(items.iter().map(ToString::to_string))
    }

    pub fn deserialize<'de, D, T>(input: D) -> Result<Vec<T>, D::Error>
    where
        D: Deserializer<'de>,
        T: FromStr<Err: Display>,
    {
        let texts = Vec::<String>::deserialize(input)?;
        texts.iter().map(|text| text.parse().map_err(D::Error::custom)).collect()
    }
}
