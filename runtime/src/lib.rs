//! A run's life, from the command line's flags to its exit status.
//!
//! Read [`run`] first: each of its four steps is a module of the same name. The process that calls
//! it is the *supervisor*. It stays outside the sandbox, holds the real keys, and runs the proxy.
//!
//! This crate prints nothing. It reports through [`Notice`]s while a run lasts, and in a [`Report`]
//! at its end.
//!
//! The public modules and [`Inspection`] do the work of the other commands that need parts of a
//! run, such as `sandbox doctor`, `sandbox stop` and `sandbox policy show`.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod cgroup;
mod checkpoints;
mod client_certificates;
mod closed_ports;
pub mod doctor;
mod ending;
mod environment;
pub mod exec;
pub mod export;
mod finish;
pub mod helpers;
mod inspect;
mod key_hints;
mod listening;
pub mod live;
mod log;
pub mod logins;
mod masks;
pub mod mcp;
mod new_servers;
mod observe;
mod packets;
mod paste;
mod plan;
mod prepare;
mod publish;
pub mod redact;
mod reload;
mod request;
mod services;
mod signals;
mod sources;
mod ssh_agent;
mod start;
mod strays;
pub mod suggest;
mod supervise;
mod terminal;
mod tools;
mod warning;

pub use cgroup::LimitHit;
pub use checkpoints::CopyError;
pub use client_certificates::CertificateError;
pub use ending::{FAILURE, die_of_ctrl_c};
pub use environment::{CommandError, is_inside_sandbox};
pub use finish::Report;
pub use inspect::{InspectError, Inspection, TargetError, TestVerdict};
pub use key_hints::UnreadCall;
pub use log::{LogError, LogFileError, Unlogged};
pub use observe::{BlockedPath, Findings, ObserverRequired, Verb};
pub use plan::{InvalidLandlockAbi, ruleset};
pub use prepare::PrepareError;
pub use publish::{Port, PublishError};
pub use request::{Notice, RunRequest};
pub use services::ServicesError;
pub use sources::dotenv::DotenvError;
pub use sources::{FetchError, SecretFault, SecretWarning, SecretsError, ValueError};
pub use ssh_agent::SshAgentError;
pub use strays::{Hazard, Stray, Strays};
pub use warning::Warning;
pub use workspace::{ChangeKind, FileNotice, PrivateChange};

/// Runs a command in a sandbox, to its end. Call it before the process has a second thread.
///
/// An error means that nothing was run and nothing was logged. From the moment that the run has a
/// log, a failure ends up in that log and in the report.
pub fn run(request: &RunRequest<'_>) -> Result<Report, PrepareError> {
    // Compile the policy, read the secrets, and build the proxy and the other services.
    let (mut run, launch) = prepare::prepare(request)?;
    // Mask the protected paths, confine the sandbox, log the first event, and start the command.
    let running = start::start(&mut run, launch, request).map_err(finish::RunError::from);
    // Pass signals on and keep the masks in place, until the command ends.
    let ending = running.and_then(|running| Ok(supervise::supervise(&mut run, running, request)?));
    // Check the repositories, close the log, and sum up.
    Ok(finish::finish(run, ending, request))
}
