//! The keys that are masked in a project's key files, and are not secrets of the run.
//!
//! Such a key has no hosts, so its placeholder is never swapped. The run keeps track of it to tell the
//! user how to make it work, and to keep its real value out of requests and out of the log.

mod hosts;
mod key;
mod registry;
mod words;

pub use key::MaskedKey;
pub use key::PREFIX as MASKED_PREFIX;
pub(crate) use registry::MaskedValue;
pub use registry::{MaskedKeys, UnreadHost};
pub(crate) use words::names_address_part;
