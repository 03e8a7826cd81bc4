//! What a run and its data door must agree on.
//!
//! The *door* is `sandbox-door`, a separate program that lets an agent query data files through MCP
//! tools. A run starts it outside the sandbox, and keeps its credentials hidden from the agent.

use std::env;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// The name of the door's connection at the MCP gateway.
pub const NAME: &str = "door";
/// The names of the door's tools.
pub const TOOLS: [&str; 5] = ["roots", "list", "describe", "summarize", "query"];
/// The largest value that `call_bytes` may have in the door's rules, and so the size of the largest
/// answer.
pub const MAX_ANSWER_BYTES: u64 = 256_000_000;

/// The value of [`Handover::v`] in this version.
pub const HANDOVER_VERSION: u32 = 1;
/// The JSON-RPC method that asks whether the door would admit a call, so that the gateway can log a
/// verdict before any data is read.
///
/// It takes the `params` of `tools/call`, and counts the call against the limits. If the call is
/// refused, the result has the reason in `blocked`.
pub const ADMIT: &str = "door/admit";
/// The key in a result's `_meta` whose value is for the log and not for the agent. It holds
/// `blocked`, and the fields of a `result` event as `outcome`.
pub const RECORD_KEY: &str = "sandbox/record";

/// AWS's default credentials file, relative to the home directory.
pub const AWS_FILE: &str = ".aws/credentials";
/// Google Cloud's default credentials file, relative to the home directory.
pub const GOOGLE_FILE: &str = ".config/gcloud/application_default_credentials.json";
/// The environment variables that name a credentials file of the door. Some have a default,
/// relative to the home directory.
pub const FILE_VARIABLES: [(&str, Option<&str>); 5] = [
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", None),
    ("AWS_SHARED_CREDENTIALS_FILE", Some(AWS_FILE)),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", None),
    ("AZURE_FEDERATED_TOKEN_FILE", None),
    ("GOOGLE_APPLICATION_CREDENTIALS", Some(GOOGLE_FILE)),
];
/// The environment variables that hold a credential of the door.
pub const KEY_VARIABLES: [&str; 8] = [
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AZURE_CLIENT_SECRET",
    "AZURE_STORAGE_ACCOUNT_KEY",
    "AZURE_STORAGE_SAS_TOKEN",
    "AZURE_STORAGE_TOKEN",
    "GOOGLE_BEARER_TOKEN",
    "GOOGLE_SERVICE_ACCOUNT_KEY",
];

/// What a run tells its door at the start, as JSON on the first line of the door's standard input.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    /// The version of this format: [`HANDOVER_VERSION`].
    pub v: u32,
    /// The process ID of the supervisor that has started the door.
    pub parent: u32,
    /// The run's ID.
    pub run: String,
    /// The path of the door's rules file.
    pub path: PathBuf,
    /// The text of the rules file, as the user has trusted it.
    pub text: String,
    /// The real paths of what the run keeps secret. The door reads none of them, even under one of
    /// its roots.
    pub closed: Vec<PathBuf>,
}

/// Returns every credentials file that the door may use. The files need not exist.
pub fn key_files(home: &Path) -> Vec<PathBuf> {
    let named = named_key_files(home).map(|(_, path)| path);
    named.chain([AWS_FILE, GOOGLE_FILE].map(|path| home.join(path))).collect()
}

/// Returns each of [`FILE_VARIABLES`] that is set or has a default, with the absolute path that it
/// stands for.
pub fn named_key_files(home: &Path) -> impl Iterator<Item = (&'static str, PathBuf)> {
    FILE_VARIABLES.into_iter().filter_map(move |(name, default)| {
        let given = env::var_os(name).and_then(|path| std::path::absolute(path).ok());
        Some((name, given.or(default.map(|path| home.join(path)))?))
    })
}

/// Returns the directory that a local root names. `text` is the root as written in the rules file
/// at `rules`: absolute, under `~`, or relative to that file. Links are not followed.
pub fn local_root(rules: &Path, home: &Path, text: &str) -> PathBuf {
    let whole = match Path::new(text).strip_prefix("~") {
        Ok(rest) => home.join(rest),
        Err(_) => rules.parent().unwrap_or(rules).join(text),
    };
    whole.components().fold(PathBuf::new(), |mut path, part| {
        match part {
            Component::ParentDir => _ = path.pop(),
            _ => path.push(part),
        }
        path
    })
}
