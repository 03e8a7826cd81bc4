//! What a sandbox may reach: host names, patterns, request rules and the decisions made from them.
//!
//! Nothing here does I/O, so every decision can be tested and explained without a network.

#![forbid(unsafe_code)]

mod address;
mod asking;
mod ca_bundle;
mod host;
mod http_url;
mod index;
mod pattern;
mod policy;
mod request;
mod rule;
mod ruleset;
mod stand_ins;

pub use address::is_sensitive;
pub use asking::APPROVED_ONCE;
pub use ca_bundle::CaBundle;
pub use host::{Host, HostName, Target};
pub use http_url::HttpUrl;
pub use index::{Index, Indexes};
pub use pattern::{Effect, Pattern};
pub use policy::{Grant, Policy, Provenance, Reach, Refusal};
pub use request::{Request, RequestPattern};
pub use rule::Rule;
pub use ruleset::{Capture, ruleset};
pub use stand_ins::StandIns;

/// Text that is not a host, a pattern or a rule. The message says what to write instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SyntaxError(String);

fn invalid<T>(message: impl Into<String>) -> Result<T, SyntaxError> {
    Err(SyntaxError(message.into()))
}
