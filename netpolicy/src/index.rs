//! An index of rules or patterns by host, so that a decision costs the same among 10,000 as among
//! a few.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::pattern::LOOPBACK;
use crate::{Host, HostName, Pattern, address};

/// The places of a list's items. Given any other list, it yields all of that.
#[derive(Debug, Default)]
pub struct Index {
    /// Where the list lies, and its length.
    of: (usize, usize),
    /// By the name itself, or by what follows a wildcard.
    names: HashMap<HostName, Vec<usize>>,
    ranges: HashMap<IpNet, Vec<usize>>,
    prefix_lengths: BTreeSet<u8>,
    localhost: Vec<usize>,
}

/// Those of a policy. [`Policy::shared`](crate::Policy::shared) makes them.
#[derive(Debug, Default)]
pub struct Indexes {
    pub(crate) allow: Index,
    pub(crate) deny: Index,
    pub(crate) inspect: Index,
}

impl Index {
    pub fn new(items: &[impl AsRef<Pattern>]) -> Self {
        let mut index = Self { of: identity(items), ..Self::default() };
        for (place, pattern) in items.iter().map(AsRef::as_ref).enumerate() {
            match (pattern.range(), pattern.anchor()) {
                (Some(range), _) => {
                    index.prefix_lengths.insert(range.prefix_len());
                    index.ranges.entry(range).or_default().push(place);
                }
                (None, Host::Name(name)) => index.names.entry(name).or_default().push(place),
                (None, _) => index.localhost.push(place),
            }
        }
        index
    }

    /// In their order, all that could match `host` under any of its spellings, and a few more.
    pub fn near<'a, T>(
        &self,
        items: &'a [T],
        host: &Host,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let is_ours = self.of == identity(items);
        let places = if is_ours { self.places_near(host) } else { (0..items.len()).collect() };
        places.into_iter().map(|place| &items[place])
    }

    /// The same for all that could cover `pattern`.
    pub fn around<'a, T>(
        &self,
        items: &'a [T],
        pattern: &Pattern,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.near(items, &pattern.anchor())
    }

    fn places_near(&self, host: &Host) -> Vec<usize> {
        let mut places = Vec::new();
        match host {
            Host::Name(name) => {
                let parents = std::iter::successors(Some(name.as_str()), |name| {
                    name.split_once('.').map(|(_, parent)| parent)
                });
                places.extend(parents.filter_map(|name| self.names.get(name)).flatten());
            }
            Host::Address(own) => {
                address::aliases(*own).for_each(|alias| places.extend(self.at(alias)))
            }
            Host::Localhost => LOOPBACK.into_iter().for_each(|own| places.extend(self.at(own))),
        }
        places.sort_unstable();
        places.dedup();
        places
    }

    fn at(&self, address: IpAddr) -> impl Iterator<Item = &usize> {
        let ranges =
            self.prefix_lengths.iter().filter_map(move |&length| IpNet::new(address, length).ok());
        ranges.filter_map(|range| self.ranges.get(&range.trunc())).flatten().chain(&self.localhost)
    }
}

/// A copy of a policy is made to be changed, so it has none.
impl Clone for Indexes {
    fn clone(&self) -> Self {
        Self::default()
    }
}

fn identity<T>(items: &[T]) -> (usize, usize) {
    (items.as_ptr().addr(), items.len())
}
