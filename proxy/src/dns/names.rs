//! The table between names and the addresses that stand in for them.
//!
//! An address is never given to a second name, so no cached answer can send a client astray.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use common::lock;
use netpolicy::{Host, HostName, StandIns};

const MAX_HOSTS_FILE_NAMES: usize = 32;

pub(super) struct NameTable {
    ranges: StandIns,
    table: Mutex<Table>,
}

/// What the policy says of the name that is looked up.
#[derive(Clone, Copy)]
pub(super) enum Lookup {
    Allowed,
    Refused,
}

#[derive(Default)]
struct Table {
    /// Name number n is at index n - 1.
    names: Vec<HostName>,
    numbers: HashMap<HostName, u32>,
}

impl NameTable {
    pub fn new(ranges: StandIns) -> Self {
        Self { ranges, table: Mutex::default() }
    }

    /// The stand-in addresses of `name`, which gets new ones if it has none. `None` if the table is
    /// full.
    pub fn stand_ins(
        &self,
        name: &HostName,
        lookup: Lookup,
    ) -> Option<(Ipv4Addr, Option<Ipv6Addr>)> {
        // The last eighth is kept for allowed names, so that a flood of others cannot lock them
        // out.
        let capacity = match lookup {
            Lookup::Allowed => self.ranges.capacity() as usize,
            Lookup::Refused => self.ranges.capacity() as usize / 8 * 7,
        };
        let mut table = lock(&self.table);
        let number = match table.numbers.get(name) {
            Some(&number) => number,
            None if table.names.len() >= capacity => return None,
            None => {
                table.names.push(name.clone());
                let number = table.names.len() as u32;
                table.numbers.insert(name.clone(), number);
                number
            }
        };
        Some(self.ranges.addresses(number))
    }

    /// Lines for a hosts file, which spare a client the DNS question. A client reads the whole file
    /// at each lookup, so only the first few names get a line.
    pub fn hosts_lines(&self, allowed: impl Iterator<Item = HostName>) -> String {
        let max_names = MAX_HOSTS_FILE_NAMES.min(self.ranges.capacity() as usize / 16);
        let (mut lines, mut seen) = (String::new(), HashSet::new());
        for name in allowed.filter(|name| seen.insert(name.clone())).take(max_names) {
            let Some((v4, v6)) = self.stand_ins(&name, Lookup::Allowed) else { break };
            let addresses = [IpAddr::V4(v4)].into_iter().chain(v6.map(IpAddr::V6));
            lines.extend(addresses.map(|address| format!("{address} {}\n", name.as_str())));
        }
        lines
    }

    /// The host that a client meant by `address`. `None` for a stand-in address that no name has.
    pub fn host(&self, address: IpAddr) -> Option<Host> {
        let Some(number) = self.ranges.number(address) else { return Some(address.into()) };
        let index = usize::try_from(number).ok()?.checked_sub(1)?;
        lock(&self.table).names.get(index).cloned().map(Host::Name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(number: usize) -> HostName {
        let Ok(Host::Name(name)) = format!("n{number}.test").parse() else { panic!("not a name") };
        name
    }

    #[test]
    fn a_full_table_keeps_its_names_and_has_room_for_listed_ones() {
        let names = NameTable::new(StandIns::default());
        let given: Vec<_> =
            (0..).map_while(|number| names.stand_ins(&name(number), Lookup::Refused)).collect();
        assert_eq!(given.len(), 114_681);
        assert_eq!(names.stand_ins(&name(0), Lookup::Refused), Some(given[0]));
        assert_eq!(names.host(given[7].1.unwrap().into()), Some(Host::Name(name(7))));
        let (listed, _) = names.stand_ins(&name(200_000), Lookup::Allowed).unwrap();
        assert_eq!(names.host(listed.into()), Some(Host::Name(name(200_000))));
        assert_eq!(names.host(Ipv4Addr::from_bits(listed.to_bits() + 1).into()), None);
    }
}
