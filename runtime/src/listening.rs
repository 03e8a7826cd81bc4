//! Reads from `/proc` which ports have a server that `localhost` would reach. No server is connected to.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::IpAddr;

use netpolicy::Host;
use nix::unistd::Pid;

const LISTEN_STATE: &str = "0A";

pub fn on_host() -> io::Result<BTreeSet<u16>> {
    read_tables("/proc/self/net")
}

/// The ports in the sandbox whose pid 1 is `init`.
pub fn inside(init: Pid) -> io::Result<BTreeSet<u16>> {
    read_tables(&format!("/proc/{init}/net"))
}

fn read_tables(directory: &str) -> io::Result<BTreeSet<u16>> {
    let open = |name| File::open(format!("{directory}/{name}")).map(BufReader::new);
    let mut ports = ports_in(open("tcp")?);
    // The kernel may have no IPv6.
    ports.extend(open("tcp6").into_iter().flat_map(ports_in));
    Ok(ports)
}

/// The kernel lists the listeners first, so the connections need not be read.
fn ports_in(table: impl BufRead) -> BTreeSet<u16> {
    let listeners = table.lines().map_while(Result::ok).skip(1).map_while(|line| listener(&line));
    let is_reached = |address: IpAddr| {
        address.to_canonical().is_unspecified() || Host::from(address) == Host::Localhost
    };
    listeners.filter(|(address, _)| is_reached(*address)).map(|(_, port)| port).collect()
}

fn listener(line: &str) -> Option<(IpAddr, u16)> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    fields.nth(1).filter(|state| *state == LISTEN_STATE)?;
    // Each four bytes of the address are printed as one number, in the machine's byte order.
    let word = |at| Some(u32::from_str_radix(address.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let address = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some((address.ok()?, u16::from_str_radix(port, 16).ok()?))
}
