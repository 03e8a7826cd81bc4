//! A stored secret's scope and limits. This is the JSON in the `entry` column.

use jiff::Timestamp;
use netpolicy::{Host, Pattern, RequestPattern, Target};
use serde::{Deserialize, Serialize};

use crate::{Moment, Place, Purpose, SecretSpec, UsageLimits};

/// An empty list leaves the matter to the policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    #[serde(with = "texts")]
    pub hosts: Vec<Pattern>,
    /// Those of `hosts` that may get it over plain HTTP.
    #[serde(with = "texts")]
    pub plaintext: Vec<Pattern>,
    #[serde(with = "texts")]
    pub requests: Vec<RequestPattern>,
    #[serde(with = "texts", rename = "in")]
    pub places: Vec<Place>,
    pub limits: UsageLimits,
    /// When the value was set.
    pub set: Timestamp,
    pub revoked: Option<Timestamp>,
}

impl Default for Entry {
    fn default() -> Self {
        let (hosts, plaintext, requests, places, limits) = Default::default();
        Self { hosts, plaintext, requests, places, limits, set: Timestamp::now(), revoked: None }
    }
}

impl Entry {
    /// The same scope for a new value, which is neither revoked nor spent.
    pub fn renewed(mut self) -> Self {
        if self.limits.is_spent() {
            self.limits.uses = 0;
        }
        Self { set: Timestamp::now(), revoked: None, ..self }
    }

    /// Cuts a policy's hosts and places down to the stored ones, and returns what reached further.
    /// The rest needs no cutting, as each use must pass the entry too.
    pub fn narrow(&self, spec: &mut SecretSpec) -> Vec<String> {
        let mut wider = Vec::new();
        if spec.hosts.is_empty() {
            spec.hosts = self.hosts.clone();
        } else if !self.hosts.is_empty() {
            let asked = std::mem::take(&mut spec.hosts);
            for host in asked {
                spec.hosts.extend(self.hosts.iter().filter_map(|own| own.intersection(&host)));
                if !self.hosts.iter().any(|own| own.covers(&host)) {
                    wider.push(host.to_string());
                }
            }
        }
        let unencrypted = spec.plaintext.iter().filter(|host| {
            host.localhost_port().is_none() && !self.plaintext.iter().any(|own| own.overlaps(host))
        });
        wider.extend(
            unencrypted.filter(|_| !self.hosts.is_empty()).map(|host| format!("http://{host}")),
        );
        spec.plaintext.extend(self.plaintext.iter().cloned());
        let requests = spec.requests.iter().flatten().filter(|_| !self.requests.is_empty());
        let requests = requests.filter(|asked| !self.requests.iter().any(|own| own.covers(asked)));
        wider.extend(requests.map(|asked| format!("\"{asked}\"")));
        if !self.places.is_empty() {
            let asked = spec.places.take().unwrap_or(self.places.clone());
            let (mut kept, cut): (Vec<_>, Vec<_>) =
                asked.into_iter().partition(|place| place.is_within(&self.places));
            kept.extend(self.places.iter().filter(|own| own.is_within(&cut)).cloned());
            wider.extend(cut.iter().map(|place| format!("in = \"{place}\"")));
            spec.places = Some(kept);
        }
        wider
    }

    /// Says why there can be no use now, in words that follow the secret's name.
    pub fn check(&self, now: Moment) -> Result<(), String> {
        self.check_standing(now)?;
        self.limits.check(now)
    }

    /// The same for a use that has begun.
    pub(crate) fn check_standing(&self, now: Moment) -> Result<(), String> {
        match self.revoked {
            Some(time) => Err(format!("was revoked at {time:.0}")),
            None => self.limits.check_expiry(now),
        }
    }

    pub(crate) fn check_scope(&self, purpose: &Purpose, places: &[Place]) -> Result<(), String> {
        let is_host = |target| self.hosts.iter().any(|pattern| pattern.matches(target));
        // What stays on this machine needs no TLS.
        let may_be_plain = |target: &Target| {
            target.host == Host::Localhost || self.plaintext.iter().any(|own| own.matches(target))
        };
        let misplaced = places.iter().find(|place| !place.is_within(&self.places));
        if !self.hosts.is_empty() && !purpose.target.as_ref().is_none_or(is_host) {
            Err("is not stored for this host".into())
        } else if !self.hosts.is_empty()
            && !purpose.tls
            && !purpose.target.as_ref().is_none_or(may_be_plain)
        {
            Err("is not stored for plain HTTP: use https, or store it with --host http://HOST"
                .into())
        } else if !self.requests.is_empty() && !purpose.is_among(&self.requests) {
            Err("is not stored for this request".into())
        } else if let Some(place) = misplaced.filter(|_| !self.places.is_empty()) {
            Err(format!("is not stored for use in {place}"))
        } else {
            Ok(())
        }
    }
}

/// A list as its items are written in a policy.
mod texts {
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
