//! TLS settings: the run's CA for the client's side, and the trusted roots for the origin's side.

mod authority;
mod client_certificate;
mod provider;
mod roots;
mod self_signed;
mod verifier;

pub use authority::{CertificateAuthority, stand_in_certificate};
pub use client_certificate::{ClientCertificate, ClientCertificateError};
pub(crate) use roots::{PortableTls, TrustRoots};
