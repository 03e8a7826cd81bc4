//! Reads the files of `client_certificates` for the proxy, and makes the files that stand in for them.

use std::io;
use std::path::{Path, PathBuf};

use common::paths;
use common::text::escape_path;
use launcher::GeneratedFile;
use netpolicy::CaBundle;
use policy::{ErrorAt, PathError, RunSpec};
use proxy::{
    CertificateAuthority, ClientCertificate, ClientCertificateError, stand_in_certificate,
};
use workspace::View;
use workspace::client_certificates::{STAND_IN_FILE, ca_file};
use zeroize::Zeroizing;

const MAX_FILE_MEGABYTES: u64 = 16;

/// Why an entry of `client_certificates` cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum CertificateError {
    #[error("cannot read {}: {cause}", escape_path(.file))]
    Unreadable { file: PathBuf, cause: PathError },
    #[error("ca has no certificate in PEM format; to convert one: openssl x509 -inform der")]
    NoCa,
    #[error(transparent)]
    Unusable(#[from] ClientCertificateError),
    #[error("cannot make its stand-in: {0}")]
    StandIn(#[from] io::Error),
}

pub fn load(
    spec: &RunSpec,
    view: &View,
    authority: &CertificateAuthority,
) -> Result<(Vec<ClientCertificate>, Vec<GeneratedFile>), ErrorAt<CertificateError>> {
    let _users_files = launcher::UsersFiles::enter();
    let read = |file: &Path| {
        let bytes = spec
            .project()
            .resolve(file, &view.writable)
            .and_then(|path| Ok(paths::read(&path.real, MAX_FILE_MEGABYTES)?));
        bytes
            .map(Zeroizing::new)
            .map_err(|cause| CertificateError::Unreadable { file: file.into(), cause })
    };
    let (mut certificates, mut files) = (Vec::new(), Vec::new());
    for (index, entry) in spec.policy().client_certificates.iter().enumerate() {
        let mut load = || -> Result<_, CertificateError> {
            let mut cas = CaBundle::default();
            if let Some(file) = &entry.ca {
                cas.add(&read(file)?);
                if cas.pem().is_empty() {
                    return Err(CertificateError::NoCa);
                }
                files.push(GeneratedFile {
                    name: ca_file(index),
                    bytes: [cas.pem(), &authority.certificate_pem()].concat().into(),
                });
            }
            if index == 0 {
                let (certificate, key) = stand_in_certificate()?;
                files.push(GeneratedFile {
                    name: STAND_IN_FILE.into(),
                    bytes: (certificate + &key).into(),
                });
            }
            Ok(ClientCertificate::new(
                entry.hosts.value.clone(),
                &read(&entry.cert)?,
                &read(&entry.key)?,
                cas,
            )?)
        };
        certificates.push(load().map_err(|cause| entry.hosts.origin.error(cause))?);
    }
    Ok((certificates, files))
}
