//! Why a secret cannot be read, and what the user should know about one that can.

use std::io;
use std::path::PathBuf;

use common::text::escape_path;
use netpolicy::Target;
use policy::host_command::HostCommandError;
use policy::{ErrorAt, PathError, StoreError};
use secrets::{Name, RefreshError, SourceError, VaultError};

use super::dotenv::DotenvError;

/// Why a policy's secrets cannot be loaded.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SecretsError {
    #[error(transparent)]
    Secret(#[from] ErrorAt<SecretFault>),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// What is wrong with one secret.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SecretFault {
    #[error("cannot read the secret {name}: {cause}")]
    Unreadable { name: Name, cause: ValueError },
    #[error("cannot read the secret {name}, and so cannot redact it: {cause}")]
    CannotRedact { name: Name, cause: ValueError },
    #[error(
        "{} holds the value of {name}, and is visible inside: move the value to the store, with `sandbox secret set {name}`",
        escape_path(.script)
    )]
    ScriptHoldsValue { script: PathBuf, name: Name },
}

/// Why a secret's source gave no usable value. No message quotes the value.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ValueError {
    #[error("the store has just been removed")]
    StoreRemoved,
    #[error("it is not stored for this project")]
    NotStored,
    #[error("the variable {0} is not set: export it first")]
    VariableUnset(Name),
    /// The name is left out, because it may be a pasted key.
    #[error("env takes the name of a variable that is set, not its value")]
    NotAVariableName,
    #[error("the variable {name}: {cause}")]
    Variable { name: Name, cause: SourceError },
    #[error("the file {}: {cause}", escape_path(.path))]
    File { path: PathBuf, cause: FetchError },
    #[error("the file {}: {cause}", escape_path(.path))]
    Dotenv { path: PathBuf, cause: DotenvError },
    #[error("the command {}: {cause}", escape_path(.program))]
    Command { program: PathBuf, cause: FetchError },
    #[error("{tool}: {cause}")]
    Tool { tool: &'static str, cause: FetchError },
    #[error("the CA file {} of its database: {cause}", escape_path(.path))]
    CaFile { path: PathBuf, cause: FetchError },
    #[error(
        "its URL names a client key, which the proxy needs: add \"{0}\" to client_certificates under [network]"
    )]
    NoClientCertificate(Target),
    #[error(
        "its URL is in {}, which a commit or a sandboxed command could have changed, so the URL alone does not allow its host\n\
         if {target} is your database, run again with --allow {target}, or add it to allow under [network]",
        escape_path(.path)
    )]
    HostNotAllowed { path: PathBuf, target: Target },
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Unfit(#[from] SourceError),
}

/// Why a file or a command gave no value.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FetchError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Refused(#[from] HostCommandError),
    #[error(transparent)]
    Value(#[from] SourceError),
    #[error("it printed no credential; to see why, run: {0}")]
    NoCredential(String),
    #[error("{cause}\nif your login has expired, run: {login}")]
    CloudTool { cause: SourceError, login: String },
    #[error("its key is not an RSA key in PEM format: use the file that GitHub gave you")]
    NoRsaKey,
    #[error(
        "GitHub answers {status}{message}\ncheck the app's id and key, and that it is installed for these repositories with these permissions"
    )]
    Github { status: http::StatusCode, message: String },
}

impl FetchError {
    /// The error for a refusal, whose reason is one line. `source` is what has failed, such as "its command".
    pub(super) fn of_renewal(&self, source: &str) -> RefreshError {
        format!("{source}: {}", self.to_string().replace('\n', "; ")).into()
    }
}

/// A secret that is missing, or that cannot be removed from text reliably.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum SecretWarning {
    #[error("no {name} after all, from {cause}")]
    OptionalKeyMissing { name: Name, cause: ValueError },
    #[error("no {name} to redact, from {cause}")]
    NothingToRedact { name: Name, cause: ValueError },
    #[error("{0} has under 8 characters, so it is not taken out of the log")]
    TooShortForLog(Name),
    #[error("{0} has under 8 characters, so it is not redacted: add a pattern for it")]
    TooShortToRedact(Name),
    #[error(
        "{0} is a well-known password or very short, so a response loses it only after a label such as password="
    )]
    TooCommonToScrub(Name),
    #[error(
        "{name} is the URL of a database, which is not among its hosts, so nothing can log in there: name {target} as its host"
    )]
    DatabaseNotAmongHosts { name: Name, target: Target },
}
