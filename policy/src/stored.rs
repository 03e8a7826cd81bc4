//! Holds a policy's stored secrets to what the store allows them.

use anyhow::{Context, Result, bail, ensure};
use common::text::shown;
use netpolicy::{Host, HostName};
use secrets::store::Entry;
use secrets::{Name, SecretSpec};

use super::{Origin, Policy, Source};
use crate::project::Project;
use crate::store::describe;

/// What the store has to say about a policy.
#[derive(Default)]
pub struct Findings {
    /// Any of these stops a run.
    pub errors: Vec<anyhow::Error>,
    pub warnings: Vec<String>,
}

impl Policy {
    /// Reads no value.
    pub(crate) fn narrow_to_store(&mut self, project: &Project) -> Findings {
        let mut findings = Findings::default();
        for (name, secret) in &mut self.secrets {
            let origin = &secret.source.origin;
            if let (Source::Env(_), Origin::Flag(_)) = (&secret.source.value, origin)
                && entry(project, name, origin).is_ok()
            {
                findings.warnings.push(format!(
                    "your variable {name} is used, and not the stored {name} with its scope and limits: unset it to use that"
                ));
            }
            let Source::Store(slot) = &mut secret.source.value else { continue };
            let narrowed = entry(project, name, origin)
                .and_then(|entry| Ok((narrow(&entry, &mut secret.spec)?, entry)));
            match narrowed {
                Ok((mut warnings, entry)) => {
                    let is_stored = |host: &&HostName| {
                        entry.hosts.iter().any(|own| own.matches_host(&Host::Name((*host).clone())))
                    };
                    let pinned = self.network.pins.keys().find(is_stored);
                    let is_unverified = !self.ca_files.is_empty() || !entry.plaintext.is_empty();
                    warnings.extend(pinned.filter(|_| is_unverified).map(|host| {
                        format!("the policy picks the address of {host}, and no public CA need vouch for it: {name} goes to whoever is there")
                    }));
                    let warnings =
                        warnings.iter().map(|text| format!("{}: {text}", origin.place()));
                    findings.warnings.extend(warnings);
                    *slot = Some(Box::new(entry));
                }
                Err(error) => findings.errors.push(origin.error(error)),
            }
        }
        findings
    }
}

/// The entry of the stored secret that a run in `project` gets. The error says how to store one.
pub(crate) fn entry(project: &Project, name: &Name, origin: &Origin) -> Result<Entry> {
    let entry = project.stored(name)?;
    if entry.is_none() && project.is_stored_anywhere(name)? {
        match &project.workspace {
            Some(workspace) => bail!(
                "{name} is stored for other projects, and not for {}\n\
                 to store one for this project: sandbox secret set {name}\n\
                 to share another project's: sandbox secret edit {name} --add-project .",
                shown(workspace)
            ),
            None => bail!(
                "{name} is stored for some projects only, and this run has no workspace\n\
                 to store one for all projects: sandbox secret set {name} --all-projects --host HOST"
            ),
        }
    }
    entry.with_context(|| match origin {
        Origin::Flag(_) => format!("the variable {name} is not set, and the store has no {name}: export it, or run `sandbox secret set {name}` or `sandbox secret import .env {name}`"),
        Origin::File(..) => format!("{name} is not in the store: run `sandbox secret set {name}`, or add from = {{ env = \"{name}\" }}"),
    })
}

/// Returns the warnings.
fn narrow(entry: &Entry, spec: &mut SecretSpec) -> Result<Vec<String>> {
    let name = spec.name.clone();
    let wider = entry.narrow(spec).join(", ");
    let remedy = format!("a policy cannot widen a stored secret; see `sandbox secret show {name}`");
    ensure!(
        !spec.hosts.is_empty() || !wider.is_empty(),
        "{name} needs the hosts that may get it: hosts = [\"api.example.com\"], or `sandbox secret edit {name} --host HOST`"
    );
    ensure!(
        !spec.hosts.is_empty() && !spec.places().is_empty(),
        "{name} is not stored for {wider}: {remedy}"
    );
    let widened =
        (!wider.is_empty()).then(|| format!("{name} is not stored for all of {wider}: {remedy}"));
    Ok(widened.into_iter().chain(describe::unusable(&name, entry)).collect())
}
