//! The cryptography behind all of the proxy's TLS.

use rustls::crypto::CryptoProvider;

#[allow(
    deprecated,
    reason = "ring has no post-quantum key exchange; docs/architecture.md weighs that"
)]
pub(super) fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}
