//! Finds keys whose values we do not know, by what they look like: the providers' formats, the
//! password in a URL, private keys in PEM form, and a policy's own patterns.
//!
//! [`Rules::find`] searches a complete text, and [`KeyDetector`] a stream. Both only report where
//! the keys are. [`crate::redact`] replaces them.

mod pattern;
mod pem;
mod position;
mod rules;
mod shapes;
mod spans;

pub use pattern::{Pattern, PatternError};
pub(crate) use position::{MAX_ESCAPE_LEN, ends_in_redis_scheme};
pub use rules::Rules;
pub(crate) use rules::{KeyDetector, LOOK_BEHIND_LEN};
pub(crate) use spans::{MAX_MATCH_BYTES, Spans, Window};
