//! Puts generated files at the paths that `client_certificates` names.
//!
//! A client that is set up for a certificate must find one, and a key that fits it. So both are replaced
//! with a made-up pair. The CA file gains the run's CA, since the client talks to the proxy.

use std::path::Path;

use launcher::{GENERATED_DIR, MountKind};
use policy::{ErrorAt, PathError, Policy, Project};

use crate::view::{MountReason, View};

/// The name of the generated file that has a made-up certificate and its key.
pub const STAND_IN_FILE: &str = "client-certificate.key";

/// The name of the generated file for the `ca` of the entry with this index.
pub fn ca_file(index: usize) -> String {
    format!("client-ca-{index}.pem")
}

pub(crate) fn add(
    view: &mut View,
    project: &Project,
    policy: &Policy,
) -> Result<(), ErrorAt<PathError>> {
    for (index, entry) in policy.client_certificates.iter().enumerate() {
        let pair = [&entry.cert, &entry.key].map(|path| (path, STAND_IN_FILE.to_owned()));
        for (path, name) in
            pair.into_iter().chain(entry.ca.iter().map(|path| (path, ca_file(index))))
        {
            let resolved = project
                .resolve(path, &view.writable)
                .map_err(|cause| entry.hosts.origin.error(cause))?;
            let link = MountKind::Link(Path::new(GENERATED_DIR).join(&name));
            // The first entry that names a file decides what stands in for it.
            if view.access(&resolved.real).is_none() {
                view.mounts.entry(resolved.real).or_insert((link, MountReason::ClientCertificate));
            } else if view.replaced.iter().all(|(replaced, _)| *replaced != resolved.real) {
                view.replaced.push((resolved.real, name));
            }
            view.add_links(resolved.links, &MountReason::ClientCertificate);
        }
    }
    Ok(())
}
