//! Finds and reads the CAs that the host trusts.

use std::io;
use std::path::PathBuf;

use common::paths;
use common::text::escape_path;
use netpolicy::CaBundle;
use policy::{PathError, Project, RunSpec};

use crate::view::View;

/// Where the distributions keep their bundle of root certificates.
pub const SYSTEM_BUNDLES: [&str; 7] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/cert.pem",
    // Fedora, which from release 44 has none of the links above.
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    // Arch.
    "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
];
const MAX_BUNDLE_MEGABYTES: u64 = 16;

/// Why the host's CA bundle cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum CaBundleError {
    #[error("cannot read the CA bundle {}: {cause}", escape_path(.path))]
    Resolve { path: PathBuf, cause: PathError },
    #[error("cannot read the CA bundle {} (SSL_CERT_FILE names another): {cause}", escape_path(.path))]
    Read { path: PathBuf, cause: io::Error },
}

/// The real path of the host's CA bundle, if it has one: `$SSL_CERT_FILE`, or else the system's.
/// `writable` is what the run can write besides the workspace.
pub fn host_bundle_path(
    project: &Project,
    writable: &[PathBuf],
) -> Result<Option<PathBuf>, CaBundleError> {
    let path = match std::env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty()) {
        Some(path) => Some(project.directory.join(path)),
        None => SYSTEM_BUNDLES.iter().map(PathBuf::from).find(|path| path.exists()),
    };
    let Some(path) = path else { return Ok(None) };
    match project.resolve(&path, writable) {
        Ok(resolved) => Ok(Some(resolved.real)),
        Err(cause) => Err(CaBundleError::Resolve { path, cause }),
    }
}

/// The CAs that the host trusts.
pub fn host_ca_bundle(project: &Project, writable: &[PathBuf]) -> Result<CaBundle, CaBundleError> {
    let mut bundle = CaBundle::default();
    if let Some(path) = host_bundle_path(project, writable)? {
        let pem = paths::read(&path, MAX_BUNDLE_MEGABYTES);
        bundle.add(&pem.map_err(|cause| CaBundleError::Read { path, cause })?);
    }
    Ok(bundle)
}

/// The CAs that a run trusts: the host's, and those in the policy's `ca_files`.
pub fn ca_bundle(spec: &RunSpec, view: &View) -> Result<CaBundle, CaBundleError> {
    let mut bundle = host_ca_bundle(spec.secrets_owner(), &view.writable)?;
    spec.policy().add_ca_files(&mut bundle);
    Ok(bundle)
}
