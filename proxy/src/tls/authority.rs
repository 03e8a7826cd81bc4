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
use secrets::Engine;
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
    configs: Mutex<HashMap<(Host, Purpose), Arc<ServerConfig>>>,
}

/// What a client speaks inside its TLS.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Purpose {
    /// With whether the client offers one of [`FAST_GROUPS`].
    Http {
        has_fast_group: bool,
    },
    Postgres,
    OtherDatabase,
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
        self.config(host, Purpose::Http { has_fast_group })
    }

    /// The same for a client of a database.
    pub(crate) fn database_config(
        &self,
        host: &Host,
        engine: Engine,
    ) -> io::Result<Arc<ServerConfig>> {
        self.config(
            host,
            if engine == Engine::Postgres { Purpose::Postgres } else { Purpose::OtherDatabase },
        )
    }

    fn config(&self, host: &Host, purpose: Purpose) -> io::Result<Arc<ServerConfig>> {
        let (key, mut configs) = ((host.clone(), purpose), lock(&self.configs));
        if let Some(config) = configs.get(&key) {
            return Ok(config.clone());
        }
        let mut provider = crypto_provider();
        if purpose != (Purpose::Http { has_fast_group: false }) {
            provider.kx_groups.retain(|group| FAST_GROUPS.contains(&group.name()));
        }
        let mut config = self.issue(host, provider).map_err(io::Error::other)?;
        config.alpn_protocols = match purpose {
            Purpose::Http { .. } => vec![b"h2".into(), b"http/1.1".into()],
            Purpose::Postgres => vec![b"postgresql".into()],
            Purpose::OtherDatabase => Vec::new(),
        };
        let config = Arc::new(config);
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
        let config = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?;
        Ok(config)
    }
}

/// A certificate and its key, in PEM, that no server accepts. A client that is set up to use a client
/// certificate can load these, and the proxy never asks for them.
pub fn stand_in_certificate() -> io::Result<(String, String)> {
    let make = || {
        let key = new_key()?;
        Ok((params(Vec::new(), "sandbox stand-in")?.self_signed(&key)?.pem(), key.serialize_pem()))
    };
    make().map_err(|error: rcgen::Error| io::Error::other(error))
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
