//! What a sandbox may reach: host names, patterns, request rules and the decisions made from them.
//!
//! Read [`Policy`] first. It holds the `allow` and `deny` [`Rule`]s, and turns a [`Target`] into a
//! [`Grant`] or a [`Refusal`]. Nothing here does I/O, so every decision can be tested and explained
//! without a network. The proxy enforces the decisions.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

mod address;
mod approval;
mod ca_bundle;
mod grant;
mod host;
mod http_url;
mod index;
mod pattern;
mod policy;
mod records;
mod refusal;
mod reload;
mod request;
mod rule;
mod ruleset;
mod stand_ins;
mod syntax_error;

pub use address::{SensitiveKind, is_sensitive};
pub use approval::{APPROVED_ONCE, NotAskable, ProposalError, RuleWarning};
pub use ca_bundle::CaBundle;
pub use grant::{Grant, Reach};
pub use host::{Host, HostName, Target};
pub use http_url::HttpUrl;
pub use index::{RuleIndex, RuleIndexes};
pub use pattern::{Effect, Pattern};
pub use policy::{Policy, Provenance};
pub use refusal::Refusal;
pub use request::{Request, RequestPattern};
pub use rule::Rule;
pub use ruleset::{Capture, ruleset};
pub use stand_ins::StandIns;
pub use syntax_error::SyntaxError;
