//! Secrets stay outside: a sandbox gets placeholders, which are swapped for values on the way out
//! and back again on the way in.

#![forbid(unsafe_code)]

mod scrub;
mod source;
mod spec;
mod swap;
mod websocket;

pub use scrub::Scrubber;
pub use source::{SourceError, Value};
pub use spec::{Name, Place, Spec};
pub use swap::{Swapped, Vault};
pub use websocket::FrameScrubber;
