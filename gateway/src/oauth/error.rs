//! Why there is no login. The agent reads each message after "the server NAME failed:".

use std::io;

use policy::StoreError;
use secrets::Name;

use crate::hooks::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// The caller reports the server's own response instead.
    #[error("it offers no login")]
    NotOffered,
    #[error("it needs a login, and this run is unattended; to log in, the user runs outside: {0}")]
    Unattended(String),
    #[error(
        "it needs a login, and there is no browser; to log in, the user runs in another terminal: {0}"
    )]
    NoBrowser(String),
    #[error(
        "its login is revoked; to allow a new one, run outside the sandbox: sandbox secret rm {0}"
    )]
    Revoked(Name),
    #[error(
        "it needs a login, and a run asks only {0} times; to log in, the user runs outside: {1}"
    )]
    TooManyLogins(usize, String),
    #[error(
        "it refuses the login that was just made: check your account's rights, and scopes in its oauth"
    )]
    StillRefused,
    #[error(
        "its metadata names {0:.200}, but a login goes only to https hosts with a name, or to the server's own host"
    )]
    UnsafeUrl(String),
    #[error("its metadata is for another server, {0:.200}: correct its url")]
    OtherResource(String),
    #[error("its authorisation server {0:.200} has no valid metadata")]
    NoMetadata(String),
    #[error("its authorisation server does not offer PKCE with S256, which MCP requires")]
    NoPkce,
    #[error(
        "its authorisation server does not register clients: register one there, and set oauth = {{ client_id = \"ID\", callback_port = PORT }}"
    )]
    NoRegistration,
    #[error(
        "its login cannot listen on port {port} of this machine, as callback_port asks: {cause}"
    )]
    CallbackPort { port: u16, cause: io::Error },
    #[error("its login needs a port on this machine: {cause}")]
    Port { cause: io::Error },
    #[error("the user has not finished logging in")]
    TimedOut,
    #[error("the login was answered by another authorisation server")]
    OtherIssuer,
    #[error("its authorisation server refuses {step}: {message:.300}")]
    Refused { step: &'static str, message: String },
    #[error("its login has failed: {cause}")]
    Failed { cause: BoxError },
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl LoginError {
    pub(super) fn failed(cause: impl Into<BoxError>) -> Self {
        Self::Failed { cause: cause.into() }
    }
}
