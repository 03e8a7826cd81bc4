//! A list of rules or patterns, with an index by host, so that a decision costs the same among
//! 10,000 as among a few.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use ipnet::IpNet;

use crate::pattern::LOOPBACK;
use crate::{Host, HostName, Pattern, address};

/// It is used as a `Vec`. The index is made at the first decision after a change.
#[derive(Clone, Debug)]
pub struct List<T> {
    items: Vec<T>,
    index: OnceLock<Index>,
}

/// The places of the items.
#[derive(Clone, Debug, Default)]
struct Index {
    /// By the name itself, or by what follows a wildcard.
    names: HashMap<HostName, Vec<usize>>,
    ranges: HashMap<IpNet, Vec<usize>>,
    prefix_lengths: BTreeSet<u8>,
    localhost: Vec<usize>,
}

impl<T: AsRef<Pattern>> List<T> {
    /// In their order, all that could match `host` under any of its spellings, and a few more.
    pub fn near<'a>(&'a self, host: &Host) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.places_near(host).into_iter().map(|place| &self.items[place])
    }

    /// The same for all that could cover `pattern`.
    pub fn around<'a>(&'a self, pattern: &Pattern) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.near(&pattern.anchor())
    }

    fn places_near(&self, host: &Host) -> Vec<usize> {
        let index = self.index.get_or_init(|| Index::new(&self.items));
        let mut places = Vec::new();
        match host {
            Host::Name(name) => {
                let parents = std::iter::successors(Some(name.as_str()), |name| {
                    name.split_once('.').map(|(_, parent)| parent)
                });
                places.extend(parents.filter_map(|name| index.names.get(name)).flatten());
            }
            Host::Address(own) => {
                address::aliases(*own).for_each(|alias| places.extend(index.at(alias)))
            }
            Host::Localhost => LOOPBACK.into_iter().for_each(|own| places.extend(index.at(own))),
        }
        places.sort_unstable();
        places.dedup();
        places
    }
}

impl Index {
    fn new(items: &[impl AsRef<Pattern>]) -> Self {
        let mut index = Self::default();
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

    fn at(&self, address: IpAddr) -> impl Iterator<Item = &usize> {
        let ranges =
            self.prefix_lengths.iter().filter_map(move |&length| IpNet::new(address, length).ok());
        ranges.filter_map(|range| self.ranges.get(&range.trunc())).flatten().chain(&self.localhost)
    }
}

impl<T> Deref for List<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.items
    }
}

impl<T> DerefMut for List<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        self.index.take();
        &mut self.items
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl<T> From<Vec<T>> for List<T> {
    fn from(items: Vec<T>) -> Self {
        Self { items, index: OnceLock::new() }
    }
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Vec::from_iter(items).into()
    }
}

impl<T> Extend<T> for List<T> {
    fn extend<I: IntoIterator<Item = T>>(&mut self, items: I) {
        self.deref_mut().extend(items);
    }
}
