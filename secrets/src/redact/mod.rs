//! Takes keys out of text that is stored or shown, such as the log and a command's output.
//!
//! Three things are redacted: the run's values, anything in a well-known key format, and matches of
//! the policy's [`Pattern`]s. All three are looked for in the original text, so that replacing one
//! match cannot break up another and leave a part of it behind.
//!
//! Use [`Vault::redact_all`](crate::Vault::redact_all) for a complete text, [`Redactor`] for a
//! stream of bytes, and [`AcpRedactor`] for a stream of Agent Client Protocol messages.

mod acp;
mod last_word;
mod stream;
mod text;

pub use acp::{AcpRedactor, LineTooLong};
pub use stream::Redactor;

pub use crate::detect::{Pattern, PatternError, Rules};

#[cfg(test)]
mod tests;
