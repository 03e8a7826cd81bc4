//! TLS settings: the run's CA for the client's side, and the trusted roots for the origin's side.

mod authority;
mod provider;
mod roots;

pub use authority::CertificateAuthority;
pub(crate) use roots::TrustRoots;
