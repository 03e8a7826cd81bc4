//! Verifies a server's certificate: in full for HTTP, and for a database as far as its URL asks.

use netpolicy::CaBundle;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use secrets::{TlsMode, TlsOptions};

use super::provider::crypto_provider;
use super::self_signed::{is_self_issued, verify_trusted};

#[derive(Debug)]
pub(super) struct Verifier {
    mode: TlsMode,
    roots: RootCertStore,
    /// A self-signed certificate is its own CA file.
    trusted: Vec<CertificateDer<'static>>,
    /// With no trust in the certificate, its signature shows nothing. Not reading it lets the old
    /// certificates of X.509 version 1 pass, as they do with libpq.
    checks_signature: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Verifies the chain and the name.
    pub fn new(cas: &CaBundle) -> Self {
        Self {
            mode: TlsMode::VerifyFull,
            roots: cas.store(),
            trusted: CertificateDer::pem_slice_iter(cas.pem().as_bytes()).flatten().collect(),
            checks_signature: true,
            algorithms: crypto_provider().signature_verification_algorithms,
        }
    }

    /// Verifies as far as a database's URL asks, which may be not at all.
    pub fn for_database(options: &TlsOptions, cas: impl FnOnce() -> CaBundle) -> Self {
        let is_verified = options.mode >= TlsMode::VerifyCa;
        let cas = if is_verified { cas() } else { CaBundle::default() };
        let checks_signature = is_verified || options.binds_channel;
        Self { mode: options.mode, checks_signature, ..Self::new(&cas) }
    }

    fn verify_chain(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: Option<&ServerName<'_>>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let parsed = ParsedCertificate::try_from(end_entity)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )
        .map_err(|error| match error {
            // webpki objects first that the certificate is a CA's, which hides the remedy.
            Error::InvalidCertificate(CertificateError::Other(_)) if is_self_issued(end_entity) => {
                CertificateError::UnknownIssuer.into()
            }
            error => error,
        })?;
        name.map_or(Ok(()), |name| verify_server_name(&parsed, name))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.mode >= TlsMode::VerifyCa {
            let name = (self.mode == TlsMode::VerifyFull).then_some(name);
            self.verify_chain(end_entity, intermediates, name, now).or_else(|error| match self
                .trusted
                .iter()
                .any(|trusted| trusted == end_entity)
            {
                true => verify_trusted(end_entity, name, now),
                false => Err(error),
            })?;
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
