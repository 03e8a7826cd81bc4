//! The TLS settings for connections to origin servers.

use std::io;
use std::sync::{Arc, OnceLock};

use netpolicy::{CaBundle, Target};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use secrets::Database;
use serde::{Deserialize, Serialize};

use super::client_certificate::{ClientCertificate, certified_key};
use super::provider::crypto_provider;
use super::verifier::Verifier;

/// TLS client settings that trust a run's CA bundle, and show a host its client certificate.
pub(crate) struct TrustRoots {
    bundle: CaBundle,
    /// Built on first use, as many runs intercept no TLS.
    configs: OnceLock<Configs>,
    certificates: Vec<(ClientCertificate, OnceLock<Configs>)>,
}

struct Configs {
    http1_only: Arc<ClientConfig>,
    any_http: Arc<ClientConfig>,
}

/// The settings for one host, in a form that another process can be given.
#[derive(Serialize, Deserialize)]
pub(crate) struct PortableTls {
    host: String,
    cas: String,
    client_certificate: Option<String>,
}

impl TrustRoots {
    pub fn new(bundle: CaBundle, certificates: Vec<ClientCertificate>) -> Self {
        let certificates =
            certificates.into_iter().map(|certificate| (certificate, OnceLock::new()));
        Self { bundle, configs: OnceLock::new(), certificates: certificates.collect() }
    }

    /// Settings that offer only HTTP/1.1.
    pub fn http1_config(&self, target: &Target) -> Arc<ClientConfig> {
        self.configs(target).http1_only.clone()
    }

    /// Settings that offer HTTP/2 and HTTP/1.1.
    pub fn any_http_config(&self, target: &Target) -> Arc<ClientConfig> {
        self.configs(target).any_http.clone()
    }

    /// Settings that verify a database's server as far as its URL asks.
    pub fn database_config(&self, database: &Database) -> Arc<ClientConfig> {
        let cas = || database.cas.clone().unwrap_or_else(|| self.bundle_for(&database.target));
        let verifier = Verifier::for_database(&database.tls, cas);
        let key = self.certificate_for(&database.target).map(|certificate| certificate.key.clone());
        Arc::new(client_config(verifier, key))
    }

    pub fn portable(&self, target: &Target) -> PortableTls {
        PortableTls {
            host: target.host.to_string(),
            cas: self.bundle_for(target).pem().into(),
            client_certificate: self
                .certificate_for(target)
                .map(|certificate| certificate.pem.to_string()),
        }
    }

    pub fn certificate_for(&self, target: &Target) -> Option<&ClientCertificate> {
        self.entry_for(target).map(|(certificate, _)| certificate)
    }

    /// Of several certificates for a host, that with the narrowest pattern counts.
    fn entry_for(&self, target: &Target) -> Option<&(ClientCertificate, OnceLock<Configs>)> {
        let matching =
            self.certificates.iter().filter(|(certificate, _)| certificate.hosts.matches(target));
        matching
            .reduce(|best, other| if best.0.hosts.covers(&other.0.hosts) { other } else { best })
    }

    fn bundle_for(&self, target: &Target) -> CaBundle {
        let mut bundle = self.bundle.clone();
        if let Some(certificate) = self.certificate_for(target) {
            bundle.add(certificate.cas.pem().as_bytes());
        }
        bundle
    }

    fn configs(&self, target: &Target) -> &Configs {
        let entry = self.entry_for(target);
        entry.map_or(&self.configs, |(_, configs)| configs).get_or_init(|| {
            let key = entry.map(|(certificate, _)| certificate.key.clone());
            let base = client_config(Verifier::new(&self.bundle_for(target)), key);
            let offering = |protocols: &[&str]| {
                let mut config = base.clone();
                config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
                Arc::new(config)
            };
            Configs { http1_only: offering(&["http/1.1"]), any_http: offering(&["h2", "http/1.1"]) }
        })
    }
}

impl PortableTls {
    pub fn into_config(self) -> io::Result<(Arc<ClientConfig>, ServerName<'static>)> {
        let mut bundle = CaBundle::default();
        bundle.add(self.cas.as_bytes());
        let key = self.client_certificate.map(|pem| certified_key(&pem, &pem)).transpose();
        let config = client_config(Verifier::new(&bundle), key.map_err(io::Error::other)?);
        Ok((Arc::new(config), ServerName::try_from(self.host).map_err(io::Error::other)?))
    }
}

fn client_config(verifier: Verifier, key: Option<Arc<CertifiedKey>>) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring has cipher suites for the default versions")
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match key {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    }
}
