//! Limits each stored secret of a policy to the scope that the store gives it. A policy can narrow
//! that scope, and can never widen it.

use std::path::{Path, PathBuf};

use common::text::{comma_separated, escape_path};
use netpolicy::{Host, HostName};
use secrets::store::Entry;
use secrets::{Name, SecretSpec};

use crate::model::Policy;
use crate::origin::{ErrorAt, Origin};
use crate::project::Project;
use crate::secret::{Secret, Source};
use crate::store::describe;
use crate::store_dir::StoreError;
use crate::warning::Warning;

/// Why the store cannot give a secret to a run.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum StoredSecretError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "{name} is stored for other projects, and not for {}\n\
         to store one for this project: sandbox secret set {name}\n\
         to share another project's: sandbox secret edit {name} --add-project .",
        escape_path(.workspace)
    )]
    OfOtherProjects { name: Name, workspace: PathBuf },
    #[error(
        "{0} is stored for some projects only, and this run has no workspace\n\
         to store one for all projects: sandbox secret set {0} --all-projects --host HOST"
    )]
    NoWorkspace(Name),
    #[error(
        "the variable {name} is not set, and the store has no {name}, nor has any of {}\n\
         export it, put it in one of those files, or run `sandbox secret set {name}`",
        comma_separated(&Vec::from_iter(.files.iter().map(|file| describe_dotenv(file))))
    )]
    FoundNowhere { name: Name, files: Vec<PathBuf> },
    #[error(
        "{0} is not in the store: run `sandbox secret set {0}`, or add from = {{ env = \"{0}\" }}"
    )]
    NotStored(Name),
    #[error("{0} is stored with no hosts: write {0}@HOST")]
    NoHostsForFlag(Name),
    #[error(
        "{0} needs the hosts that may get it: hosts = [\"api.example.com\"], or `sandbox secret edit {0} --host HOST`"
    )]
    NoHosts(Name),
    #[error(
        "{name} is not stored for {}: a policy cannot widen a stored secret; see `sandbox secret show {name}`",
        comma_separated(.excess)
    )]
    OutOfScope { name: Name, excess: Vec<String> },
}

/// What comparing a policy with the store has shown.
#[derive(Default)]
pub struct StoreFindings {
    /// Any of these stops a run.
    pub errors: Vec<ErrorAt<StoredSecretError>>,
    pub warnings: Vec<Warning>,
}

/// Narrows each stored secret, and puts its entry into its [`Source::Store`]. Reads no value.
pub fn narrow_to_store(policy: &mut Policy, project: &Project) -> StoreFindings {
    let mut findings = StoreFindings::default();
    for (name, Secret { spec, source, .. }) in &mut policy.secrets {
        let origin = &source.origin;
        // A flag or a preset has preferred the variable, where the user may expect the store.
        if let (Source::Env(_), Origin::Flag(_) | Origin::Preset(_)) = (&source.value, origin)
            && matches!(project.stored(name), Ok(Some(_)))
        {
            findings.warnings.push(Warning::VariableShadowsStore(name.clone()));
        }
        let Source::Store(slot) = &mut source.value else { continue };
        let entry = match narrow(project, spec, origin, &mut findings.warnings) {
            Ok(entry) => entry,
            Err(error) => {
                findings.errors.push(origin.error(error));
                continue;
            }
        };
        // A policy that picks a host's address, and also its CA or plain HTTP, can send the secret
        // to any server.
        let is_unverified = !policy.ca_files.is_empty() || !entry.plaintext.is_empty();
        if is_unverified && let Some(host) = pinned_host(&policy.network, &entry) {
            let (origin, name, host) = (origin.clone(), name.clone(), host.clone());
            findings.warnings.push(Warning::PinnedHostUnverified { origin, name, host });
        }
        *slot = Some(Box::new(entry));
    }
    findings
}

/// The entry of the stored secret that a run in `project` gets. The error says how to store one.
pub fn entry(project: &Project, name: &Name, origin: &Origin) -> Result<Entry, StoredSecretError> {
    if let Some(entry) = project.stored(name)? {
        return Ok(entry);
    }
    let name = name.clone();
    Err(match (project.is_stored_anywhere(&name)?, project.workspace.clone(), origin) {
        (true, Some(workspace), _) => StoredSecretError::OfOtherProjects { name, workspace },
        (true, None, _) => StoredSecretError::NoWorkspace(name),
        (false, _, Origin::File(..)) => StoredSecretError::NotStored(name),
        (false, _, _) => StoredSecretError::FoundNowhere { name, files: project.dotenv_files() },
    })
}

fn describe_dotenv(file: &Path) -> String {
    let note = if file.is_symlink() { " (a symbolic link, which is not followed)" } else { "" };
    escape_path(file) + note
}

/// Cuts `spec` down to the stored scope, and returns the stored entry. Fails if nothing is left.
fn narrow(
    project: &Project,
    spec: &mut SecretSpec,
    origin: &Origin,
    warnings: &mut Vec<Warning>,
) -> Result<Entry, StoredSecretError> {
    let name = spec.name.clone();
    let entry = entry(project, &name, origin)?;
    let excess = Vec::from_iter(entry.narrow(spec).iter().map(ToString::to_string));
    if spec.hosts.is_empty() && excess.is_empty() {
        return Err(StoredSecretError::NoHosts(name));
    } else if spec.hosts.is_empty() || spec.places().is_empty() {
        return Err(StoredSecretError::OutOfScope { name, excess });
    } else if !excess.is_empty() {
        warnings.push(Warning::WiderThanStored { origin: origin.clone(), name, excess });
    }
    if let Some(unusable) = describe::unusable(&spec.name, &entry) {
        warnings.push(Warning::StoredSecretUnusable { origin: origin.clone(), unusable });
    }
    Ok(entry)
}

/// A stored host of the secret whose address the policy pins.
fn pinned_host<'a>(network: &'a netpolicy::Policy, entry: &Entry) -> Option<&'a HostName> {
    network.pins.keys().find(|name| {
        let host = Host::Name((*name).clone());
        entry.hosts.iter().any(|pattern| pattern.matches_host(&host))
    })
}
