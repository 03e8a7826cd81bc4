//! Secrets stay outside: a sandbox gets placeholders, which are swapped for values on the way out
//! and back again on the way in.

#![forbid(unsafe_code)]

mod call;
mod clock;
pub mod dotenv;
mod exclusive;
mod filter;
mod find;
mod limits;
mod lookalike;
mod providers;
pub mod redact;
mod scrub;
mod share;
mod shelf;
mod sieve;
mod sigv4;
mod source;
mod spec;
pub mod store;
mod stream;
mod swap;
mod syntax;
mod typeset;
mod vault;
mod websocket;
mod write_back;

pub use call::{Call, Purpose};
pub use clock::Moment;
pub use filter::{Filter, Next};
pub use limits::{Expiry, Limits, Rate, UsageLimits};
pub use providers::Provider;
pub use scrub::Scrubber;
pub use source::{SourceError, Value};
pub use spec::{Name, Place, Placeholder, SecretSpec};
pub use swap::Need;
pub use vault::{LoadedSecret, Renewal, StoreAccess, Vault};
pub use websocket::FrameScrubber;
pub use write_back::WriteBackCheck;
