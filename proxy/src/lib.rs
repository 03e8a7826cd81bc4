//! The proxy: it answers a sandbox's DNS questions, and decides, logs and carries its connections.
//!
//! It runs in the supervisor, outside the sandbox, and holds the real keys. [`Proxy`] is the entry
//! point. To follow a call, read `protocol/dispatch.rs` and then `protocol/http/pipeline.rs`. To
//! add a protocol, read `protocol/interface.rs`.
//!
//! The modules form four layers, and each uses only those below it:
//!
//! | Layer | Modules | Job |
//! |---|---|---|
//! | Server | `server` | The public API and the accept loops |
//! | Protocols | `protocol`, `ssh_agent` | One module for each protocol, behind one trait |
//! | Context | `context` | The services of one run, in one struct |
//! | Services | all others | One job each. A service is given only what it needs. |
//!
//! The rule that holds throughout: dialling on a sandbox's behalf takes a `Permit`, and only a decision that is in the
//! log yields one.

#![forbid(unsafe_code)]
// The feature exports private parsers, for the fuzz targets alone.
#![cfg_attr(not(feature = "fuzzing"), deny(missing_docs))]

mod bounded_set;
mod callback;
mod client;
mod compression;
mod context;
mod credentials;
mod decision;
mod delivery;
mod direct;
mod dns;
mod error;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod internal_host;
mod key_advisor;
mod limits;
mod message;
mod protocol;
mod refresh;
mod relay;
mod resolve;
mod server;
mod shutdown;
mod ssh_agent;
#[cfg(test)]
mod tests;
mod tls;
mod upstream;

pub use callback::{CallbackListener, Visit};
pub use client::CallerLookup;
pub use context::Config;
pub use decision::HostApprover;
pub use direct::DirectClient;
pub use error::{BodyError, BodyKind, BoxError, Cause};
pub use internal_host::{InternalHost, MAX_MESSAGE_BYTES, Reply};
pub use key_advisor::KeyAdvisor;
pub use limits::{LimitExceeded, MemoryAccount, MemoryShare};
pub use refresh::serve_as_refresh_helper;
pub use resolve::serve_as_resolver_helper;
pub use server::{
    ClosedPort, FetchError, FetchedBody, InsideSockets, Listeners, PortConflict, Proxy, get_inside,
};
pub use ssh_agent::SshAgent;
pub use tls::{
    CertificateAuthority, ClientCertificate, ClientCertificateError, stand_in_certificate,
};
pub use upstream::{InvalidProxyVariable, UpstreamProxy};
