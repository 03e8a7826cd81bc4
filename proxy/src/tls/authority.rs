//! The run's certificate authority. Its key is never written anywhere.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use common::lock;
use netpolicy::Host;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::ClientHello;
use rustls::{NamedGroup, ServerConfig};
use time::{Duration, OffsetDateTime};

use super::provider::crypto_provider;
use crate::error::BoxError;

const MAX_CACHED_CONFIGS: usize = 1024;
/// The key exchanges to use with a client in the sandbox, whose packets never leave the sandbox's
/// network. rustls would otherwise pick P-384, which costs each connection 3 ms. That is more than
/// the round trip that asks the client for one of these.
const FAST_GROUPS: [NamedGroup; 2] = [NamedGroup::X25519, NamedGroup::secp256r1];

/// The CA that the sandbox trusts. It signs a certificate for each host whose TLS is intercepted.
pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Keyed by the host, and by whether the client offers one of [`FAST_GROUPS`].
    configs: Mutex<HashMap<(Host, bool), Arc<ServerConfig>>>,
}

impl CertificateAuthority {
    /// Makes a CA with a new key. `run` is the run's ID, which goes in the CA's name.
    pub fn new(run: &str) -> io::Result<Self> {
        let make = || {
            let mut params = params(Vec::new(), &format!("sandbox run {run}"))?;
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            CertifiedIssuer::self_signed(params, new_key()?)
        };
        Ok(Self { issuer: make().map_err(io::Error::other)?, configs: Mutex::default() })
    }

    /// The CA's certificate, for the sandbox's CA bundle.
    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// The TLS settings and the certificate with which to answer a client as `host`.
    pub(crate) fn server_config(
        &self,
        host: &Host,
        hello: &ClientHello<'_>,
    ) -> io::Result<Arc<ServerConfig>> {
        let offered = hello.named_groups().unwrap_or_default();
        let has_fast_group = FAST_GROUPS.iter().any(|group| offered.contains(group));
        let (key, mut configs) = ((host.clone(), has_fast_group), lock(&self.configs));
        if let Some(config) = configs.get(&key) {
            return Ok(config.clone());
        }
        let mut provider = crypto_provider();
        provider.kx_groups.retain(|group| !has_fast_group || FAST_GROUPS.contains(&group.name()));
        let config = Arc::new(self.issue(host, provider).map_err(io::Error::other)?);
        if configs.len() >= MAX_CACHED_CONFIGS {
            configs.clear();
        }
        configs.insert(key, config.clone());
        Ok(config)
    }

    fn issue(&self, host: &Host, provider: CryptoProvider) -> Result<ServerConfig, BoxError> {
        let mut names = vec![host.to_string()];
        if *host == Host::Localhost {
            names.extend(["127.0.0.1".into(), "::1".into()]);
        }
        // Strict X.509 checks, which Python makes by default, require each of these extensions.
        let mut params = params(names, "sandbox proxy")?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let key = new_key()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.der().clone()];
        let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
        let mut config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}

/// ring makes and uses a P-256 key many times faster than a P-384 one, which is rcgen's default.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn params(names: Vec<String>, common_name: &str) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    params.not_after = params.not_before + Duration::days(365);
    Ok(params)
}
