//! Redacts what an agent says in the Agent Client Protocol (ACP), versions 1 and 2.
//!
//! Each line of the stream is a JSON-RPC message. Redacting its raw bytes could break the protocol,
//! and would miss a key that is escaped or split over several messages. So:
//!
//! - `redactor` splits the stream into lines, and is the place to start reading.
//! - `fields` redacts the strings of one message, except those that the protocol depends on.
//! - `topics` redacts text that arrives in chunks, as one stream for each `topic`.

mod fields;
mod json;
mod redactor;
mod topic;
mod topics;

pub use redactor::{AcpRedactor, LineTooLong};

#[cfg(test)]
mod tests;
