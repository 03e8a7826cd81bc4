//! The reasons for which one of the user's MCP servers stays out.

use std::path::PathBuf;

use common::text::escape_path;

/// Why the gateway cannot offer a server.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Unusable {
    #[error(
        "its settings have no command or URL that sandbox can use; describe it under [mcp.NAME] in a policy"
    )]
    Malformed,
    #[error(
        "it uses the old SSE transport; change it to the server's HTTP address, which often ends in /mcp"
    )]
    OldTransport,
    #[error(
        "it runs in a container, which a sandbox cannot start; change it to the server's URL or its own program"
    )]
    Container,
    #[error(
        "a program or a client secret gives its login; describe it under [mcp.NAME] in a policy"
    )]
    OwnLogin,
    #[error("it needs the variable {0}, which is not set")]
    VariableUnset(String),
    #[error("it needs {}, which cannot be read", escape_path(.0))]
    FileUnreadable(PathBuf),
    #[error("it reads its key from {}, so the key could not stay outside", escape_path(.0))]
    KeyInFile(PathBuf),
    #[error(
        "its key cannot be replaced by a placeholder; describe it under [mcp.NAME] in a policy"
    )]
    KeyCannotBeSwapped,
    #[error("the policy has a server or a secret of the same name, which is used instead")]
    NameTaken,
}
