//! Keeps sandboxes from the ports of our own pages.

use netpolicy::Refusal;

/// Passes only if the kernel says that nobody has claimed the port.
pub(crate) fn check(port: u16) -> Result<(), Refusal> {
    Err(Refusal::new(match common::reserved::is_claimed(port) {
        Ok(false) => return Ok(()),
        Err(error) => format!("cannot tell whether sandbox's own page is on port {port}: {error}"),
        Ok(true) => format!("sandbox's own page is on port {port}, which no rule opens"),
    }))
}
