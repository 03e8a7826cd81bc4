//! The table between names and the addresses that stand in for them.
//!
//! An address is never given to a second name, so no cached answer can send a client astray.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Mutex;

use netpolicy::{Capture, Host, HostName};

use crate::lock;

const CAPACITY: usize = (1 << 17) - 2;
/// A flood of unlisted names leaves room for the listed ones.
const CAPACITY_FOR_UNLISTED: usize = CAPACITY / 4 * 3;

#[derive(Default)]
pub(crate) struct Names(Mutex<Table>);

#[derive(Default)]
struct Table {
    names: Vec<HostName>,
    numbers: HashMap<HostName, u32>,
}

impl Names {
    /// `None` when the table is full.
    pub fn stand_ins(&self, name: &HostName, listed: bool) -> Option<(Ipv4Addr, Ipv6Addr)> {
        let mut table = lock(&self.0);
        let number = match table.numbers.get(name) {
            Some(&number) => number,
            None if table.names.len() >= if listed { CAPACITY } else { CAPACITY_FOR_UNLISTED } => {
                return None;
            }
            None => {
                table.names.push(name.clone());
                let number = table.names.len() as u32;
                table.numbers.insert(name.clone(), number);
                number
            }
        };
        let (v4, v6) = (Capture::STAND_INS_V4.network(), Capture::STAND_INS_V6.network());
        Some(((v4.to_bits() + number).into(), (v6.to_bits() + u128::from(number)).into()))
    }

    /// What a client meant by an address. `None` for a stand-in that was never handed out.
    pub fn host(&self, address: IpAddr) -> Option<Host> {
        let (v4, v6) = (Capture::STAND_INS_V4, Capture::STAND_INS_V6);
        let number = match address.to_canonical() {
            IpAddr::V4(address) if v4.contains(&address) => {
                (address & v4.hostmask()).to_bits() as usize
            }
            IpAddr::V6(address) if v6.contains(&address) => {
                (address & v6.hostmask()).to_bits() as usize
            }
            address => return Some(address.into()),
        };
        lock(&self.0).names.get(number.checked_sub(1)?).cloned().map(Host::Name)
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
        let names = Names::default();
        let given: Vec<_> =
            (0..).map_while(|number| names.stand_ins(&name(number), false)).collect();
        assert_eq!(given.len(), CAPACITY_FOR_UNLISTED);
        assert_eq!(names.stand_ins(&name(0), false), Some(given[0]));
        assert_eq!(names.host(given[7].1.into()), Some(Host::Name(name(7))));
        let (listed, _) = names.stand_ins(&name(CAPACITY), true).unwrap();
        assert_eq!(names.host(listed.into()), Some(Host::Name(name(CAPACITY))));
        assert_eq!(names.host(Ipv4Addr::from_bits(listed.to_bits() + 1).into()), None);
    }
}
