//! The DNS stub. It answers each well-formed name with a stand-in address, and asks no other
//! server.
//!
//! The decision about a name waits for the connection, when the port is known and a refusal can be
//! explained to the client. No name that the sandbox looks up leaves the machine this way.

mod names;
mod refused_lookups;
mod stub;

pub(crate) use refused_lookups::lookup_event;
pub(crate) use stub::DnsStub;
