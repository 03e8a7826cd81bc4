//! An index of rules or patterns by host, so that a decision costs the same among 10,000 rules as
//! among a few.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::address::{self, LOOPBACK};
use crate::host::{Host, HostName};
use crate::pattern::Pattern;

/// Finds the items of one list that could match a host. It holds positions, not the items.
///
/// An index that is used with any other list yields every item of that list, so a stale or empty
/// index is slow but never wrong.
#[derive(Debug, Default)]
pub struct RuleIndex {
    /// The memory address and the length of the list that was indexed.
    list_identity: (usize, usize),
    /// Keyed by the exact name, or by the name that follows a wildcard.
    names: HashMap<HostName, Vec<usize>>,
    ranges: HashMap<IpNet, Vec<usize>>,
    /// The prefix lengths that occur in `ranges`.
    prefix_lengths: BTreeSet<u8>,
    localhost: Vec<usize>,
}

/// The indexes of a policy's lists. [`Policy::into_indexed`](crate::Policy::into_indexed) builds
/// them.
#[derive(Debug, Default)]
pub struct RuleIndexes {
    pub(crate) allow: RuleIndex,
    pub(crate) deny: RuleIndex,
    pub(crate) inspect: RuleIndex,
}

impl RuleIndex {
    /// Indexes `items`, which must not change while the index is in use.
    pub fn new(items: &[impl AsRef<Pattern>]) -> Self {
        let mut index = Self { list_identity: identity(items), ..Self::default() };
        for (position, pattern) in items.iter().map(AsRef::as_ref).enumerate() {
            match (pattern.range(), pattern.base_host()) {
                (Some(range), _) => {
                    index.prefix_lengths.insert(range.prefix_len());
                    index.ranges.entry(range).or_default().push(position);
                }
                (None, Host::Name(name)) => index.names.entry(name).or_default().push(position),
                (None, _) => index.localhost.push(position),
            }
        }
        index
    }

    /// The items that could match `host` under any of its spellings, in the list's order. Some may
    /// not match, so the caller still tests each.
    pub fn candidates_for<'a, T>(
        &self,
        items: &'a [T],
        host: &Host,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        let is_indexed = self.list_identity == identity(items);
        let positions =
            if is_indexed { self.positions_for(host) } else { (0..items.len()).collect() };
        positions.into_iter().map(|position| &items[position])
    }

    /// Like [`RuleIndex::candidates_for`], for the items that could cover `pattern`.
    pub fn candidates_covering<'a, T>(
        &self,
        items: &'a [T],
        pattern: &Pattern,
    ) -> impl Iterator<Item = &'a T> + use<'a, T> {
        self.candidates_for(items, &pattern.base_host())
    }

    fn positions_for(&self, host: &Host) -> Vec<usize> {
        let mut positions = Vec::new();
        match host {
            Host::Name(name) => {
                let suffixes = std::iter::successors(Some(name.as_str()), |name| {
                    name.split_once('.').map(|(_, parent)| parent)
                });
                positions.extend(suffixes.filter_map(|name| self.names.get(name)).flatten());
            }
            Host::Address(address) => {
                let aliases = address::aliases(*address);
                positions.extend(aliases.flat_map(|alias| self.positions_for_address(alias)));
            }
            Host::Localhost => {
                let aliases = LOOPBACK.into_iter();
                positions.extend(aliases.flat_map(|alias| self.positions_for_address(alias)));
            }
        }
        positions.sort_unstable();
        positions.dedup();
        positions
    }

    fn positions_for_address(&self, address: IpAddr) -> impl Iterator<Item = &usize> {
        let ranges =
            self.prefix_lengths.iter().filter_map(move |&length| IpNet::new(address, length).ok());
        ranges.filter_map(|range| self.ranges.get(&range.trunc())).flatten().chain(&self.localhost)
    }
}

/// A policy is cloned in order to be changed, so the clone starts without indexes.
impl Clone for RuleIndexes {
    fn clone(&self) -> Self {
        Self::default()
    }
}

fn identity<T>(items: &[T]) -> (usize, usize) {
    (items.as_ptr().addr(), items.len())
}
