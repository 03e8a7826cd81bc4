//! The TLS settings for connections to origin servers.

use std::sync::{Arc, OnceLock};

use netpolicy::CaBundle;
use rustls::ClientConfig;

/// TLS client settings that trust a run's CA bundle.
pub(crate) struct Roots {
    bundle: CaBundle,
    /// Built on first use, as many runs intercept no TLS: for HTTP/1.1 alone, and with HTTP/2.
    configs: OnceLock<[Arc<ClientConfig>; 2]>,
}

impl Roots {
    pub fn new(bundle: CaBundle) -> Self {
        Self { bundle, configs: OnceLock::new() }
    }

    pub fn client_config(&self, offer_http2: bool) -> Arc<ClientConfig> {
        let configs = self.configs.get_or_init(|| {
            let base = ClientConfig::builder_with_provider(crate::cryptography().into())
                .with_safe_default_protocol_versions()
                .expect("ring has cipher suites for the default versions")
                .with_root_certificates(self.bundle.store())
                .with_no_client_auth();
            [&["http/1.1"][..], &["h2", "http/1.1"]].map(|protocols| {
                let mut config = base.clone();
                config.alpn_protocols = protocols.iter().map(|&name| name.into()).collect();
                Arc::new(config)
            })
        });
        configs[usize::from(offer_http2)].clone()
    }
}
