//! Compiles everything that decides what a run may do into one immutable [`RunSpec`].
//!
//! The inputs are the [`personal`] policy, the project's `sandbox.toml`, the files and [`presets`] that
//! they extend, the command line's [`Flags`], the user's [`trust`] records, and the scope of stored secrets.
//! `sandbox run` and `sandbox policy show`, `test` and `check` call [`RunSpec::compile`], so they cannot
//! disagree.
//!
//! Start reading at `spec.rs`. It calls the steps in `compile/`, which read the files through
//! `file/` into a [`Policy`], add flags and presets, and check the result. The commands that write a
//! policy or the secret store are in [`init`], [`edit`] and [`store`].
//!
//! To add a policy key, add a field in `file/format.rs`, which the JSON Schema is derived from, and
//! apply it in the reader beside that file.

#![forbid(unsafe_code)]
#![deny(missing_docs)]

pub mod agent_servers;
mod applied_preset;
mod compile;
mod credentials;
mod dotenv;
pub mod edit;
pub mod explain;
mod file;
mod flags;
mod hide;
pub mod host_command;
pub mod init;
pub mod mcp;
mod mcp_allowlist;
pub mod mcp_offer;
mod model;
mod origin;
mod origins;
mod parse;
mod pattern;
pub mod personal;
pub mod presets;
mod project;
mod rule_mistake;
mod secret;
mod sections;
pub mod settings;
mod spec;
pub mod store;
mod store_dir;
pub mod suggest;
pub mod system;
#[cfg(test)]
mod tests;
pub mod trust;
mod warning;
pub mod worktree;

pub use applied_preset::{AppliedPreset, PresetSummary};
pub use compile::flags::source_for_flag;
pub use compile::{
    Conflict, ConnectionFault, FlagError, PolicyError, PresetError, StoredSecretError,
};
pub use compile::{DatabaseError, GCLOUD_TOKEN, add_libpq_defaults};
pub use credentials::{AwsPart, ClientCertificate, GithubApp, Ssh};
pub use dotenv::MAX_DOTENV_MEGABYTES;
pub use file::{Fault, FileError, schema};
pub use flags::Flags;
pub use hide::HideRule;
pub use mcp_allowlist::{McpAllowlist, Permission, entry_for};
pub use model::{Files, McpServerRun, PersonalFiles, Policy};
pub use origin::{ErrorAt, Located, Origin};
pub use origins::Origins;
pub use parse::ParseError;
pub use pattern::{Part, PathPattern, PatternError};
pub use project::{PathError, Project, ProjectError};
pub use rule_mistake::{RuleMistake, check_rule};
pub use secret::{DotenvSource, Program, Secret, Source};
pub use sections::{Approvals, CheckpointSettings, LogSettings, OutputFormat, Redaction};
pub use spec::{McpServerInputs, PolicyFile, RunSpec, SpecError};
pub use store_dir::{Aborted, StoreDir, StoreError};
pub use warning::Warning;
