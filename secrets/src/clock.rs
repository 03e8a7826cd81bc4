//! Time that cannot be set back.
//!
//! The wall clock can be set to any time. The kernel's time since boot cannot, and it goes on while
//! the machine sleeps. A limit reads both, and believes whichever says that more time has passed.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use nix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// The first 64 bits of the kernel's random ID for this boot.
static BOOT_ID: LazyLock<Option<u64>> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u64::from_str_radix(text.replace('-', "").get(..16)?, 16).ok()
});

/// One reading of both clocks. The store keeps it as JSON, so the fields' names are fixed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Moment {
    /// What the wall clock showed.
    pub wall: Timestamp,
    /// The ID of the boot, if the kernel gives one.
    boot: Option<u64>,
    uptime_ms: u64,
}

impl Moment {
    /// Reads the clocks.
    pub fn now() -> Self {
        let uptime = clock_gettime(ClockId::CLOCK_BOOTTIME).map(Duration::from).unwrap_or_default();
        Self { wall: Timestamp::now(), boot: *BOOT_ID, uptime_ms: uptime.as_millis() as u64 }
    }

    /// Returns the time at `later`, as if nobody had set the wall clock back since this moment.
    pub fn time_at(self, later: Self) -> Timestamp {
        let passed = later.uptime_ms.checked_sub(self.uptime_ms).filter(|_| self.same_boot(later));
        let counted = passed.and_then(|ms| self.wall.checked_add(Duration::from_millis(ms)).ok());
        counted.map_or(later.wall, |counted| counted.max(later.wall))
    }

    /// How long ago this moment was.
    pub fn elapsed(self) -> Duration {
        self.time_at(Self::now()).duration_since(self.wall).try_into().unwrap_or_default()
    }

    /// True if both readings are from one boot. Only then can their times since boot be compared.
    pub(crate) fn same_boot(self, other: Self) -> bool {
        self.boot == other.boot
    }

    #[cfg(test)]
    pub(crate) fn at(wall_ms: i64, boot: u64, uptime_ms: u64) -> Self {
        Self { wall: Timestamp::from_millisecond(wall_ms).unwrap(), boot: Some(boot), uptime_ms }
    }
}
