//! An SSH agent for the sandbox, which passes only some requests on to the user's own agent.
//!
//! A request to sign does not say which host it is for. But OpenSSH first *binds* its connection to
//! the agent: it sends the host's key, with that key's signature of the session. The user's
//! `known_hosts` then says whose key that is.

pub(crate) mod judge;
mod known_hosts;
mod serve;
pub(crate) mod wire;

pub use serve::SshAgent;
pub(crate) use serve::serve;
