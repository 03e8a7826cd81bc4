//! Compiles everything that decides what a run may do into one immutable [`RunSpec`].
//!
//! The inputs are the project's `sandbox.toml`, the files and [`presets`] that it extends, the
//! command line's [`Flags`], the user's [`trust`] records, and the scope of stored secrets.
//! `sandbox run` and every `sandbox policy` command call [`RunSpec::compile`], so they cannot
//! disagree.
//!
//! To add a policy key, add a field in `file/format.rs`, which the JSON Schema is derived from, and
//! apply it in the reader beside that file.

#![forbid(unsafe_code)]

mod apply_presets;
mod connections;
mod credential;
mod door;
pub mod edit;
pub mod explain;
mod file;
mod flags;
mod hide;
pub mod host_command;
pub mod init;
pub mod mcp;
mod mcp_allowlist;
mod mistakes;
mod model;
pub mod offer;
mod origin;
mod pattern;
pub mod presets;
mod project;
mod registry;
pub mod settings;
mod spec;
pub mod store;
mod store_dir;
mod stored;
pub mod suggest;
pub mod system;
pub mod trust;
mod validate;

pub use file::schema;
pub use flags::Flags;
pub use hide::HideRule;
pub use mcp_allowlist::{McpAllowlist, Permission, entry_for};
pub use mistakes::check_rule;
pub use model::{
    AppliedPreset, Approvals, Files, LogSettings, McpServerRun, OutputFormat, Policy, Program,
    Redaction, Secret, Source,
};
pub use origin::{Located, Origin};
pub use pattern::{Part, PathPattern};
pub use project::Project;
pub use spec::{McpServerInputs, PolicyFile, RunSpec};
pub use store_dir::StoreDir;
