//! Logs the packets that the sandbox's ruleset drops, such as UDP and ICMP.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use launcher::DropLog;
use proxy::Proxy;

/// The kernel's records of dropped packets. It is readable when some are waiting.
pub struct DroppedPackets {
    drops: DropLog,
    logged: u64,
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
    pub fn new(drops: DropLog) -> Self {
        Self { drops, logged: 0 }
    }

    /// Logs one batch of records, and returns whether there was one.
    pub fn log_next(&mut self, proxy: &Proxy) -> Result<bool, PacketLogError> {
        let batch = self.drops.next_packets().map_err(|cause| PacketLogError::Read { cause })?;
        for packet in batch.iter().flatten() {
            proxy.log_dropped(&packet.bytes, packet.mark);
            self.logged += 1;
        }
        Ok(batch.is_some())
    }

    /// Logs the records that are still waiting, and one event for the packets that left no record.
    pub fn log_rest(&mut self, proxy: &Proxy) -> Result<(), PacketLogError> {
        while self.log_next(proxy)? {}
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
