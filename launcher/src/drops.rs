//! The packets that the ruleset has dropped.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;

use crate::{netlink, nftables};

const LOG_GROUP: u16 = 1;

/// Its descriptor is readable when packets are waiting.
pub struct DropLog {
    records: OwnedFd,
    counters: OwnedFd,
}

pub struct Packet {
    /// Its first bytes, from the IP header on.
    pub bytes: Vec<u8>,
    /// Its socket's, or 0.
    pub mark: u32,
}

impl DropLog {
    pub(crate) fn new(records: OwnedFd, counters: OwnedFd) -> Self {
        Self { records, counters }
    }

    /// Some dropped packets, if any are waiting.
    pub fn next_packets(&self) -> io::Result<Option<Vec<Packet>>> {
        let messages = match netlink::receive(&self.records) {
            // Records were lost in a flood. `total` still counts them.
            Err(Errno::ENOBUFS) => Some(Vec::new()),
            messages => messages?,
        };
        let packet = |(_, body): &netlink::Received| {
            let find = |kind| netlink::find(body.get(4..)?, kind as u16);
            let mark = find(libc::NFULA_MARK).and_then(|mark| mark.try_into().ok());
            let mark = mark.map_or(0, u32::from_be_bytes);
            Some(Packet { bytes: find(libc::NFULA_PAYLOAD)?.to_vec(), mark })
        };
        Ok(messages.map(|messages| messages.iter().filter_map(packet).collect()))
    }

    /// How many packets were dropped in all, with a record or without.
    pub fn total(&self) -> io::Result<u64> {
        let (data, packets) = (4, 2);
        let count = |body: &Vec<u8>| {
            let count = netlink::find(netlink::find(body.get(4..)?, data)?, packets)?;
            Some(u64::from_be_bytes(count.try_into().ok()?))
        };
        Ok(netlink::request(&self.counters, &nftables::counter_query())?
            .iter()
            .filter_map(count)
            .sum())
    }
}

impl AsFd for DropLog {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }
}

/// Makes `socket` the receiver of the ruleset's log records.
pub(crate) fn subscribe(socket: &OwnedFd) -> io::Result<()> {
    let kind = (libc::NFNL_SUBSYS_ULOG << 8 | libc::NFULNL_MSG_CONFIG) as u16;
    let mode = [0, 0, 0, 128, libc::NFULNL_COPY_PACKET as u8, 0];
    let options = netlink::attributes()
        .bytes(libc::NFULA_CFG_CMD as u16, &[libc::NFULNL_CFG_CMD_BIND as u8])
        .bytes(libc::NFULA_CFG_MODE as u16, &mode);
    let header = netlink::netfilter_header(libc::AF_UNSPEC, LOG_GROUP);
    netlink::request(socket, &netlink::message(kind, 0, &header, options)).map(drop)
}
