//! Presets: what a known agent, service or package tool needs, as the files in `presets/` describe it.

mod catalog;
mod command;
pub(crate) mod redirect;
pub mod registry;

pub use catalog::{Agent, Credential, Login, Offer, Preset, Settings, Tool, Way, named, names};
pub(crate) use command::agent_in;
pub use command::for_command;
