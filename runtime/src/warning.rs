//! Everything that a run, or a check of its policy, can warn of.

use policy::{ErrorAt, StoredSecretError};
use workspace::nested::NestedError;

use crate::logins::LoginWarning;
use crate::mcp::{DoorWarning, ServerWarning};
use crate::sources::SecretWarning;

/// How to turn off the events that need the observer.
pub const OBSERVER_OFF_HINT: &str = "set files = \"off\" and processes = false under [lens]";

/// How to give a machine root certificates.
pub const CA_BUNDLE_REMEDY: &str =
    "install your system's ca-certificates, or name a PEM file in SSL_CERT_FILE";

/// Something that will not work as the user may expect. No warning stops a run.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Warning {
    #[error(transparent)]
    Policy(#[from] policy::Warning),
    #[error(transparent)]
    Workspace(#[from] workspace::Warning),
    #[error(transparent)]
    Secret(#[from] SecretWarning),
    #[error(transparent)]
    Login(#[from] LoginWarning),
    #[error(transparent)]
    McpServer(#[from] ServerWarning),
    #[error(transparent)]
    Door(#[from] DoorWarning),
    #[error(
        "found no CA certificates on this machine, so HTTPS will fail inside\n{CA_BUNDLE_REMEDY}"
    )]
    NoCaCertificates,
    #[error("with --learn, the command can send what it reads to any public host")]
    Learning,
    #[error(
        "with nested = true, Landlock's file rules are off, and git's config and hooks can be replaced"
    )]
    Nested,
    #[error(
        "{cause}\nonly network calls are logged, and mounts alone protect the files: a key file that you save is \
         readable for a moment, git cannot change its config, and `git add` can take a masked file"
    )]
    NoObserver { cause: launcher::Error },

    // Only `sandbox policy check` warns of these. For a run they are errors.
    #[error(transparent)]
    StoredSecret(#[from] ErrorAt<StoredSecretError>),
    #[error("a run would be refused: {cause}")]
    NestingRefused { cause: NestedError },
}
