//! Removes keys from a stream: for `sandbox redact`, and for a run with `output` under `[redact]`.
//!
//! `pump` copies one stream through the redactor. `relay` puts pumps between a run's command and
//! the standard streams, and gives the command a pseudo-terminal if it needs one. `keyboard` passes
//! the user's keys on to that terminal.

mod keyboard;
mod pump;
mod relay;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::Result;
use policy::{OutputFormat, RunSpec};

use crate::sources;
use pump::Pump;

pub(crate) use relay::{CommandEnd, Relay};

/// Copies `from` to `to`, without the policy's secrets and without well-known kinds of key.
/// `warn` hears of each secret that it cannot remove.
pub fn filter(
    spec: &RunSpec,
    format: OutputFormat,
    from: OwnedFd,
    to: OwnedFd,
    warn: impl Fn(String),
) -> Result<()> {
    // No core dump holds the secrets, and no other process of the user's can read them here.
    nix::sys::prctl::set_dumpable(false)?;
    spec.require_stored_secrets()?;
    let vault = sources::read_to_redact(spec, &warn)?;
    for name in vault.short_secrets() {
        warn(format!("{name} has under 8 characters, so it is not redacted: add a pattern for it"));
    }
    Pump { from: Arc::new(from.into()), to: to.into(), format, screen: None }
        .run(Arc::new(vault), None)
}
