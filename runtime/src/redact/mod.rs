//! Removes keys from a stream: for `sandbox redact`, and for a run with `output` under `[redact]`.
//!
//! `pump` copies one stream through the redactor. `relay` puts pumps between a run's command and
//! the standard streams, and gives the command a pseudo-terminal if it needs one. `keyboard` passes
//! the user's keys on to that terminal.

mod keyboard;
mod pump;
mod relay;

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use nix::errno::Errno;
use policy::{ErrorAt, OutputFormat, RunSpec, StoredSecretError};

use crate::sources::{self, SecretWarning, SecretsError};
use crate::warning::Warning;
use pump::Pump;

pub use pump::PumpError;
pub use relay::RelayError;
pub(crate) use relay::{CommandEnd, Relay};

/// Why [`filter`] has stopped before the end of its input.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FilterError {
    #[error(transparent)]
    NotStored(#[from] ErrorAt<StoredSecretError>),
    #[error(transparent)]
    Secrets(#[from] SecretsError),
    #[error(transparent)]
    Pump(#[from] PumpError),
    #[error(transparent)]
    Errno(#[from] Errno),
}

impl FilterError {
    /// Whether the output's reader has left.
    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Self::Pump(error) if error.io_kind() == Some(ErrorKind::BrokenPipe))
    }
}

/// Copies `from` to `to`, without the policy's secrets and without well-known kinds of key.
/// `warn` is called for each secret that cannot be removed.
pub fn filter(
    spec: &RunSpec,
    format: OutputFormat,
    from: OwnedFd,
    to: OwnedFd,
    warn: impl Fn(Warning),
) -> Result<(), FilterError> {
    // No core dump holds the secrets, and no other process of the user's can read them here.
    nix::sys::prctl::set_dumpable(false)?;
    spec.require_stored_secrets()?;
    let warn = |warning: SecretWarning| warn(warning.into());
    let vault = sources::read_to_redact(spec, &warn)?;
    vault.short_secrets().cloned().map(SecretWarning::TooShortToRedact).for_each(warn);
    let pump = Pump { from: Arc::new(from.into()), to: to.into(), format, screen: None };
    Ok(pump.run(Some(Arc::new(vault)), None)?)
}
