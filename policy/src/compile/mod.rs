//! The steps that turn policy files, flags and presets into a finished policy. `spec.rs` calls them
//! in this order:
//!
//! 1. [`load`] reads the files, and completes their `door` and their MCP [`connections`].
//! 2. [`flags`] adds the command line's flags.
//! 3. [`presets`] adds the presets, with their `credentials`, `registries` and `clouds`.
//! 4. [`databases`] gives each secret that is a database's URL its host.
//! 5. [`validate()`] rejects settings that contradict each other.
//! 6. [`stored`] limits each stored secret to its stored scope.
//!
//! [`lint`] finds the warnings in the result.

mod agent_servers;
mod clouds;
pub mod connections;
mod credentials;
pub mod databases;
mod door;
pub mod flags;
pub mod lint;
pub mod presets;
mod registries;
pub mod stored;
mod validate;

use std::path::Path;

pub use clouds::GCLOUD_TOKEN;
pub use connections::ConnectionFault;
pub use credentials::PresetError;
pub use databases::{DatabaseError, add_libpq_defaults};
pub use flags::FlagError;
pub use stored::StoredSecretError;
pub use validate::Conflict;

use crate::file::{self, FileError, Input};
use crate::model::{Files, Policy};
use crate::origin::ErrorAt;
use crate::project::Project;

/// With `capture = "proxy"`, each port of localhost has two listeners. One message hands all of
/// them out of the sandbox, and the kernel limits the descriptors in a message.
const MAX_PROXIED_LOCALHOST_PORTS: usize = 100;

/// Why a policy is not valid.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PolicyError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Connection(#[from] ErrorAt<ConnectionFault>),
    #[error(transparent)]
    Preset(#[from] PresetError),
    #[error(transparent)]
    Database(#[from] ErrorAt<DatabaseError>),
    #[error(transparent)]
    Conflict(#[from] ErrorAt<Conflict>),
    #[error(
        "with capture = \"proxy\", at most {MAX_PROXIED_LOCALHOST_PORTS} ports of localhost can be allowed"
    )]
    TooManyLocalhostPorts,
}

/// Reads the policy at `path`, with the files that it names. A file's bytes come from `known` if
/// they are there, and else from the disk.
pub fn load(project: &Project, path: &Path, known: Files) -> Result<Policy, PolicyError> {
    load_both(project, None, Some((path, known)))
}

/// As [`load`], for the personal policy alone.
pub fn load_personal(project: &Project, path: &Path, known: Files) -> Result<Policy, PolicyError> {
    load_both(project, Some((path, known)), None)
}

/// As [`load`], for the personal policy together with the project's.
pub fn load_both(
    project: &Project,
    personal: Option<Input<'_>>,
    main: Option<Input<'_>>,
) -> Result<Policy, PolicyError> {
    let (mut policy, door_rules) = file::read(project, personal, main)?;
    if let Some(rules) = door_rules {
        door::add(&mut policy, project, rules)?;
    }
    connections::complete(&mut policy)?;
    validate::commands_have_hosts(&policy)?;
    Ok(policy)
}

/// Gives each database's URL its host, and then fails if a secret has none. This depends on the secrets'
/// values, so a policy can be trusted and edited without it.
pub fn settle_hosts(policy: &mut Policy, project: &Project) -> Result<(), PolicyError> {
    databases::add_hosts(policy, project)?;
    Ok(validate::secrets_have_hosts(policy)?)
}

/// Fails if the settings of a whole policy contradict each other.
pub fn validate(policy: &Policy) -> Result<(), PolicyError> {
    validate::one_ssh_agent(policy)?;
    validate::variables(policy)?;
    validate::published_ports(policy)?;
    let network = &policy.network;
    if network.explicit_proxy && network.localhost_ports().len() > MAX_PROXIED_LOCALHOST_PORTS {
        return Err(PolicyError::TooManyLocalhostPorts);
    }
    Ok(validate::stand_ins(policy)?)
}
