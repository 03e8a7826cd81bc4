//! The sandbox's end of a connection: its socket, the process behind it, and what it speaks.

mod callers;
mod detect;
mod stream;

pub use callers::CallerLookup;
pub(crate) use callers::receive_with_mark;
pub use detect::DetectedProtocol;
pub(crate) use detect::rules_out_http;
#[cfg(feature = "fuzzing")]
pub(crate) use detect::{Detection, Detector};
pub(crate) use stream::Client;
