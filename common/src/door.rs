//! What a run and its data door must agree on.

use std::env;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Of the connection at the gateway.
pub const NAME: &str = "door";
pub const TOOLS: [&str; 5] = ["roots", "list", "describe", "summarize", "query"];
/// The most that `call_bytes` can be.
pub const LONGEST_ANSWER: u64 = 256_000_000;

pub const HANDOVER_VERSION: u32 = 1;
/// A method with the `params` of `tools/call`. It counts the call, and its result has the reason
/// as `blocked` if there is one. So the gateway can log a verdict before anything is read.
pub const ADMIT: &str = "door/admit";
/// In a result's `_meta`, for the log alone: `blocked`, and the fields of a `result` event as `outcome`.
pub const RECORD_KEY: &str = "sandbox/record";

/// From the home.
pub const AWS_FILE: &str = ".aws/credentials";
pub const GOOGLE_FILE: &str = ".config/gcloud/application_default_credentials.json";
/// They name files that the door may sign in with. Some have a default, from the home.
pub const FILE_VARIABLES: [(&str, Option<&str>); 5] = [
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", None),
    ("AWS_SHARED_CREDENTIALS_FILE", Some(AWS_FILE)),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", None),
    ("AZURE_FEDERATED_TOKEN_FILE", None),
    ("GOOGLE_APPLICATION_CREDENTIALS", Some(GOOGLE_FILE)),
];
/// They hold what the door may sign in with.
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

/// The first line of the door's standard input.
#[derive(Serialize, Deserialize)]
pub struct Handover {
    pub v: u32,
    pub parent: u32,
    pub run: String,
    /// The rules file, and its trusted text.
    pub path: PathBuf,
    pub text: String,
    /// What the run keeps secret, by real paths. No root opens them.
    pub closed: Vec<PathBuf>,
}

/// All files that the door may sign in with. They need not exist.
pub fn key_files(home: &Path) -> Vec<PathBuf> {
    let named = named_key_files(home).map(|(_, path)| path);
    named.chain([AWS_FILE, GOOGLE_FILE].map(|path| home.join(path))).collect()
}

/// The absolute path that each variable, or its default, stands for.
pub fn named_key_files(home: &Path) -> impl Iterator<Item = (&'static str, PathBuf)> {
    FILE_VARIABLES.into_iter().filter_map(move |(name, usual)| {
        let given = env::var_os(name).and_then(|path| std::path::absolute(path).ok());
        Some((name, given.or(usual.map(|path| home.join(path)))?))
    })
}

/// The folder that a root in the file at `rules` names.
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
