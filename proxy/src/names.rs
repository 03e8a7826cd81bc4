//! The table between names and the addresses that stand in for them.
//!
//! An address is never given to a second name, so no cached answer can send a client astray.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use common::lock;
use netpolicy::{Host, HostName, StandIns};

const MOST_IN_HOSTS_FILE: usize = 32;

pub(crate) struct Names {
    ranges: StandIns,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    names: Vec<HostName>,
    numbers: HashMap<HostName, u32>,
}

impl Names {
    pub fn new(ranges: StandIns) -> Self {
        Self { ranges, table: Mutex::default() }
    }

    /// `None` when the table is full.
    pub fn stand_ins(&self, name: &HostName, listed: bool) -> Option<(Ipv4Addr, Option<Ipv6Addr>)> {
        // A flood of unlisted names leaves room for the listed ones.
        let capacity = self.ranges.capacity() as usize;
        let capacity = if listed { capacity } else { capacity / 8 * 7 };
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

    /// Lines for a hosts file, which spare a client the question. It reads them all at each lookup.
    pub fn hosts_lines(&self, listed: impl Iterator<Item = HostName>) -> String {
        let most = MOST_IN_HOSTS_FILE.min(self.ranges.capacity() as usize / 16);
        let (mut lines, mut seen) = (String::new(), HashSet::new());
        for name in listed.filter(|name| seen.insert(name.clone())).take(most) {
            let Some((v4, v6)) = self.stand_ins(&name, true) else { break };
            let addresses = [IpAddr::V4(v4)].into_iter().chain(v6.map(IpAddr::V6));
            lines.extend(addresses.map(|address| format!("{address} {}\n", name.as_str())));
        }
        lines
    }

    /// What a client meant by an address. `None` for a stand-in that was never handed out.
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
        let names = Names::new(StandIns::default());
        let given: Vec<_> =
            (0..).map_while(|number| names.stand_ins(&name(number), false)).collect();
        assert_eq!(given.len(), 114_681);
        assert_eq!(names.stand_ins(&name(0), false), Some(given[0]));
        assert_eq!(names.host(given[7].1.unwrap().into()), Some(Host::Name(name(7))));
        let (listed, _) = names.stand_ins(&name(200_000), true).unwrap();
        assert_eq!(names.host(listed.into()), Some(Host::Name(name(200_000))));
        assert_eq!(names.host(Ipv4Addr::from_bits(listed.to_bits() + 1).into()), None);
    }
}
