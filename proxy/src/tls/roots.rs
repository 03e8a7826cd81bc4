//! The TLS settings for connections to origin servers.

use std::sync::{Arc, OnceLock};

use netpolicy::CaBundle;
use rustls::ClientConfig;

use super::provider::crypto_provider;

/// TLS client settings that trust a run's CA bundle.
pub(crate) struct TrustRoots {
    bundle: CaBundle,
    /// Built on first use, as many runs intercept no TLS.
    configs: OnceLock<Configs>,
}

struct Configs {
    http1_only: Arc<ClientConfig>,
    any_http: Arc<ClientConfig>,
}

impl TrustRoots {
    pub fn new(bundle: CaBundle) -> Self {
        Self { bundle, configs: OnceLock::new() }
    }

    /// Settings that offer only HTTP/1.1.
    pub fn http1_config(&self) -> Arc<ClientConfig> {
        self.configs().http1_only.clone()
    }

    /// Settings that offer HTTP/2 and HTTP/1.1.
    pub fn any_http_config(&self) -> Arc<ClientConfig> {
        self.configs().any_http.clone()
    }

    fn configs(&self) -> &Configs {
        self.configs.get_or_init(|| {
            let base = ClientConfig::builder_with_provider(crypto_provider().into())
                .with_safe_default_protocol_versions()
                .expect("ring has cipher suites for the default versions")
                .with_root_certificates(self.bundle.store())
                .with_no_client_auth();
            let offering = |protocols: &[&str]| {
                let mut config = base.clone();
                config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
                Arc::new(config)
            };
            Configs { http1_only: offering(&["http/1.1"]), any_http: offering(&["h2", "http/1.1"]) }
        })
    }
}
