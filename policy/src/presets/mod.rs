//! Presets: what a known agent, service or package tool needs.
//!
//! Each preset is a file in the repository's `presets/`, which is built into the binary. To add one,
//! write that file, and add its name to `TEXTS` in `catalog.rs`. `compile/presets.rs` applies them.

mod catalog;
pub mod cloud_settings;
mod command;
mod login;
pub mod redirect;
pub mod registry;
pub mod setup;

pub(crate) use catalog::CloudProvider;
pub(crate) use catalog::{Credential, Expansion, PackageTool, named, names};
pub use catalog::{Delivery, GitServer, McpOffer, Preset, UnknownPreset};
pub use catalog::{agents, with_login};
pub use command::agent_in;
pub(crate) use command::for_command;
pub use login::{Login, LoginFile};
