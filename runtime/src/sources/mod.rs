//! Reads the values of a policy's secrets from their sources: variables, files, dotenv files,
//! commands, clouds' tools, GitHub Apps and the store.
//!
//! A source is refused if a sandbox could have tampered with it. To add one, implement
//! [`secrets::Source`] in a file here, and name it in `reader.rs`.

mod aws;
mod database;
pub mod dotenv;
mod error;
mod file;
mod gcloud;
mod github_app;
mod host;
mod program;
mod reader;
mod vaults;

pub use error::{FetchError, SecretFault, SecretWarning, SecretsError, ValueError};
pub use vaults::{Vaults, read_to_redact, token_settings};
