//! A certificate with which the proxy identifies itself to a host, in the command's place.

use std::sync::Arc;

use netpolicy::{CaBundle, Pattern};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use zeroize::Zeroizing;

use super::provider::crypto_provider;

/// A certificate and its private key, for some hosts.
#[derive(Clone)]
pub struct ClientCertificate {
    /// The hosts that are shown it.
    pub hosts: Pattern,
    /// The CAs that these hosts' own certificates may come from, besides the run's usual ones.
    pub(super) cas: CaBundle,
    /// The chain and the key.
    pub(super) pem: Zeroizing<String>,
    pub(super) key: Arc<CertifiedKey>,
}

/// Why the files of a client certificate cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ClientCertificateError {
    #[error("cert has no certificate in PEM format; to convert one: openssl x509 -inform der")]
    NoCertificate,
    #[error("key is encrypted; to make a copy without a passphrase: openssl pkey")]
    EncryptedKey,
    #[error("key has no private key in PEM format; to convert one: openssl pkey -inform der")]
    NoKey,
    #[error("key is not the private key of the first certificate in cert")]
    Mismatch,
    #[error("key must be RSA of 2048 bits or more, ECDSA with P-256 or P-384, or Ed25519")]
    Unsupported,
}

impl ClientCertificate {
    /// Takes the contents of the two files, which may be the same.
    pub fn new(
        hosts: Pattern,
        cert: &[u8],
        key: &[u8],
        cas: CaBundle,
    ) -> Result<Self, ClientCertificateError> {
        let text = |bytes| Zeroizing::new(String::from_utf8_lossy(bytes).replace('\u{feff}', ""));
        let (cert, key) = (text(cert), text(key));
        let certified = certified_key(&cert, &key)?;
        let pem = if cert == key { cert } else { format!("{}\n{}", *cert, *key).into() };
        Ok(Self { hosts, cas, pem, key: certified })
    }

    /// What the events of its calls have among their `secrets`.
    pub(crate) fn name(&self) -> String {
        format!("certificate:{}", self.hosts)
    }
}

pub(super) fn certified_key(
    cert: &str,
    key: &str,
) -> Result<Arc<CertifiedKey>, ClientCertificateError> {
    let chain =
        Vec::from_iter(CertificateDer::pem_slice_iter(cert.as_bytes()).map_while(Result::ok));
    if chain.is_empty() {
        return Err(ClientCertificateError::NoCertificate);
    } else if key.contains("ENCRYPTED") {
        return Err(ClientCertificateError::EncryptedKey);
    }
    let key =
        PrivateKeyDer::from_pem_slice(key.as_bytes()).or(Err(ClientCertificateError::NoKey))?;
    let key = crypto_provider()
        .key_provider
        .load_private_key(key)
        .or(Err(ClientCertificateError::Unsupported))?;
    let certified = CertifiedKey::new(chain, key);
    // Any other error only means that rustls cannot read the certificate, as one of X.509 version 1.
    match certified.keys_match() {
        Err(rustls::Error::InconsistentKeys(rustls::InconsistentKeys::KeyMismatch)) => {
            Err(ClientCertificateError::Mismatch)
        }
        _ => Ok(Arc::new(certified)),
    }
}
