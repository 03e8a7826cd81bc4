//! Verifies a database's certificate as far as its URL asks, which may be not at all.

use netpolicy::CaBundle;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use secrets::{TlsMode, TlsOptions};

use super::provider::crypto_provider;

#[derive(Debug)]
pub(super) struct DatabaseVerifier {
    mode: TlsMode,
    roots: RootCertStore,
    /// A database's certificate is often self-signed, and is then its own CA file.
    trusted: Vec<CertificateDer<'static>>,
    /// With no trust in the certificate, its signature shows nothing. Not reading it lets the old
    /// certificates of X.509 version 1 pass, as they do with libpq.
    checks_signature: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl DatabaseVerifier {
    pub fn new(options: &TlsOptions, cas: impl FnOnce() -> CaBundle) -> Self {
        let is_verified = options.mode >= TlsMode::VerifyCa;
        let cas = if is_verified { cas() } else { CaBundle::default() };
        Self {
            mode: options.mode,
            roots: cas.store(),
            trusted: CertificateDer::pem_slice_iter(cas.pem().as_bytes()).flatten().collect(),
            checks_signature: is_verified || options.binds_channel,
            algorithms: crypto_provider().signature_verification_algorithms,
        }
    }
}

impl ServerCertVerifier for DatabaseVerifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.mode >= TlsMode::VerifyCa {
            let parsed = ParsedCertificate::try_from(end_entity)?;
            if !self.trusted.iter().any(|trusted| trusted == end_entity) {
                verify_server_cert_signed_by_trust_anchor(
                    &parsed,
                    &self.roots,
                    intermediates,
                    now,
                    self.algorithms.all,
                )?;
            }
            if self.mode == TlsMode::VerifyFull {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.checks_signature {
            true => verify_tls12_signature(message, certificate, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self.checks_signature {
            true => verify_tls13_signature(message, certificate, signature, &self.algorithms),
            false => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
