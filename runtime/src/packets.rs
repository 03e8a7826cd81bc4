//! Logs the packets that the sandbox's ruleset drops, such as UDP and ICMP, and passes on those
//! that report a closed port.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use launcher::DropLog;
use proxy::{ClosedPort, Proxy};

use crate::closed_ports::ClosedPorts;
use crate::publish::Publisher;

/// How many batches are read at a time. All their closed ports share one look at the listening servers.
const MAX_BATCHES: usize = 64;

/// The kernel's records of dropped packets. It is readable when some are waiting.
pub struct DroppedPackets {
    drops: DropLog,
    logged: u64,
    closed_ports: ClosedPorts,
}

/// Why the kernel's records of dropped packets are not available.
#[derive(Debug, thiserror::Error)]
pub enum PacketLogError {
    #[error("cannot read dropped packets: {cause}")]
    Read { cause: io::Error },
    #[error("cannot count dropped packets: {cause}")]
    Count { cause: io::Error },
}

impl DroppedPackets {
    pub fn new(drops: DropLog, closed_ports: ClosedPorts) -> Self {
        Self { drops, logged: 0, closed_ports }
    }

    /// Logs some of the waiting records, and returns whether there were any.
    pub fn log_next(
        &mut self,
        proxy: &Proxy,
        publisher: &Publisher,
    ) -> Result<bool, PacketLogError> {
        let batches =
            std::iter::from_fn(|| self.drops.next_packets().transpose()).take(MAX_BATCHES);
        let batches: Vec<_> =
            batches.collect::<Result<_, _>>().map_err(|cause| PacketLogError::Read { cause })?;
        let mut refused = Vec::new();
        for packet in batches.iter().flatten() {
            if let Some(closed) = ClosedPort::reported_by(&packet.bytes, packet.mark) {
                refused.push(closed);
            } else {
                proxy.log_dropped(&packet.bytes, packet.mark);
                self.logged += 1;
            }
        }
        self.closed_ports.log(refused, proxy, publisher);
        Ok(!batches.is_empty())
    }

    /// Logs the records that are still waiting, and one event for the packets that left no record.
    pub fn log_rest(&mut self, proxy: &Proxy, publisher: &Publisher) -> Result<(), PacketLogError> {
        while self.log_next(proxy, publisher)? {}
        let total = self.drops.total().map_err(|cause| PacketLogError::Count { cause })?;
        if let lost @ 1.. = total.saturating_sub(self.logged) {
            proxy.log_dropped_without_details(lost);
        }
        Ok(())
    }
}

impl AsFd for DroppedPackets {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.drops.as_fd()
    }
}
