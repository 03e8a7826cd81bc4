//! The DNS stub. It answers a question for an address with a stand-in, and asks no other server.
//!
//! The decision about a name waits for the connection, when the port is known and a refusal can be
//! explained to the client. Only a question for other records of an allowed name leaves the machine,
//! once it is in the log.

mod names;
mod records;
mod refused_lookups;
mod response;
mod stub;

pub(crate) use refused_lookups::lookup_event;
pub(crate) use response::Transport;
pub(crate) use stub::{Answer, DnsStub};
