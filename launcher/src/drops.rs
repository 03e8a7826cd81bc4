//! Reads the kernel's records and counters of the packets that the ruleset has dropped.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::errno::Errno;

use crate::netlink::{self, Message};
use crate::nftables;

/// The nflog group that the ruleset logs to.
const LOG_GROUP: u16 = 1;
/// How much of each packet is recorded: enough for its IP and transport headers.
const RECORDED_BYTES: u8 = 128;

/// The source of dropped packets. Its descriptor is readable when records are waiting.
pub struct DropLog {
    records: OwnedFd,
    counters: OwnedFd,
}

/// A packet that the ruleset has dropped.
pub struct Packet {
    /// The start of the packet, from its IP header on.
    pub bytes: Vec<u8>,
    /// The mark that the observer gave to the sending socket, or 0.
    pub mark: u32,
}

impl DropLog {
    pub(crate) fn new(records: OwnedFd, counters: OwnedFd) -> Self {
        Self { records, counters }
    }

    /// Returns the next batch of dropped packets, or `None` if no record is waiting. It never blocks.
    pub fn next_packets(&self) -> io::Result<Option<Vec<Packet>>> {
        let records = match netlink::receive(&self.records) {
            // Records were lost in a flood. `total` still counts their packets.
            Err(Errno::ENOBUFS) => Some(Vec::new()),
            records => records?,
        };
        Ok(records.map(|records| records.iter().filter_map(packet_in).collect()))
    }

    /// How many packets were dropped in all, with a record or without.
    pub fn total(&self) -> io::Result<u64> {
        let counters = netlink::request(&self.counters, &nftables::counter_query())?;
        Ok(counters.iter().filter_map(nftables::packets_counted).sum())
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
    // A `struct nfulnl_msg_config_mode`: a big-endian length, the mode, and padding.
    let mode = [0, 0, 0, RECORDED_BYTES, libc::NFULNL_COPY_PACKET as u8, 0];
    let options = netlink::attributes()
        .bytes(libc::NFULA_CFG_CMD as u16, &[libc::NFULNL_CFG_CMD_BIND as u8])
        .bytes(libc::NFULA_CFG_MODE as u16, &mode);
    let header = netlink::netfilter_header(libc::AF_UNSPEC, LOG_GROUP);
    netlink::request(socket, &netlink::message(kind, 0, &header, options)).map(drop)
}

fn packet_in(record: &Message) -> Option<Packet> {
    let bytes = record.netfilter_attribute(libc::NFULA_PAYLOAD as u16)?.to_vec();
    let mark = record.netfilter_attribute(libc::NFULA_MARK as u16);
    let mark = mark.and_then(|mark| mark.try_into().ok()).map_or(0, u32::from_be_bytes);
    Some(Packet { bytes, mark })
}
