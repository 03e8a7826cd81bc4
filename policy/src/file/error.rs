//! What can be wrong with a policy file. No message holds a value that may be a pasted secret.

use std::path::PathBuf;

use common::text::escape_path;

use super::format::ONE_SOURCE;
use crate::origin::ErrorAt;
use crate::parse::ParseError;
use crate::pattern::PatternError;
use crate::presets::UnknownPreset;
use crate::project::PathError;
use crate::settings::ReadError;

pub const MAX_FILES: usize = 64;
pub const MAX_SERVER_NAME_LEN: usize = 64;

/// Why a policy file cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum FileError {
    #[error("cannot read {}: {cause}", escape_path(.path))]
    Unreadable { path: PathBuf, cause: PathError },
    #[error(transparent)]
    NotText(#[from] ReadError),
    #[error("a policy is made of at most {MAX_FILES} files")]
    TooManyFiles,
    #[error(transparent)]
    At(#[from] ErrorAt<Fault>),
}

/// What is wrong at one place in a policy file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Fault {
    // The file does not have the shape of a policy.
    #[error("not valid TOML: {0}")]
    NotToml(String),
    #[error("this does not belong in a policy")]
    Misplaced,
    #[error("unknown key {name:?}: did you mean {meant}?")]
    MisspeltKey { name: String, meant: String },
    #[error("unknown key {name:?}: the keys here are {}", .known.join(", "))]
    UnknownKey { name: String, known: Vec<String> },
    #[error("a name with dots needs quotes, as in \"a.b\" = ...")]
    DottedName,
    #[error(
        "hide and unhide have at most {0} patterns together, where each name with a wildcard counts as one"
    )]
    TooManyPathPatterns(usize),
    #[error("[redact] has at most {0} patterns")]
    TooManyRedactPatterns(usize),
    #[error("{name} must be {expected}")]
    WrongType { name: String, expected: String },
    #[error("{name} is {choices}")]
    NotAChoice { name: String, choices: String },
    /// A wrong type for a key whose schema has an `errorMessage`.
    #[error("{hint}")]
    WrongTypeWithHint { hint: String },

    // Values of any table.
    #[error(transparent)]
    Invalid(#[from] ParseError),
    #[error(transparent)]
    Pattern(#[from] PatternError),
    #[error("expected a path")]
    NotAPath,
    #[error("variables are not expanded in a path: write ~ for your home")]
    VariableInPath,
    #[error("the personal policy applies in every project, so start this path with ~/ or /")]
    RelativePersonalGrant,
    #[error("a variable cannot hold a NUL")]
    NulInVariable,
    #[error("name a program")]
    NoProgram,

    // Other files that this one names.
    #[error(transparent)]
    NamedFile(#[from] FileError),
    #[error("{UnknownPreset}; or name policy files, which end in .toml")]
    UnknownPreset,
    #[error("these files extend each other in a cycle")]
    ExtendsCycle,
    #[error("door takes a rules file, whose name ends in .toml")]
    DoorFileNotToml,
    #[error(
        "expected a UTF-8 file of PEM certificates; `openssl x509 -inform der -in FILE` converts a binary one"
    )]
    NotPem,

    // `[network.hosts]`
    #[error("expected a host name, with no wildcard and no port")]
    NotAHostName,
    #[error("expected an IP address, with no port")]
    NotAnAddress,
    #[error("give at least one address")]
    NoAddress,

    // `[secrets.NAME]`
    #[error("{ONE_SOURCE}")]
    NotOneSource,
    #[error(
        "variable goes only with dotenv, as in from = {{ dotenv = \".env\", variable = \"NAME\" }}"
    )]
    VariableWithoutDotenv,
    #[error("{key} is only for a secret with from = {{ command = [...] }}")]
    OnlyForCommandSource { key: &'static str },
    #[error("name at least one host")]
    NoHost,
    #[error("with plaintext, name the hosts that it is for")]
    PlaintextWithoutHosts,
    #[error(
        "with keep_tokens = false the command has the tokens, so token_hosts has no effect: remove one of them"
    )]
    TokenHostsWithoutKeeping,
    #[error(
        "github_app needs id, key and repositories, as in {{ id = 1234, key = \"~/keys/app.pem\", repositories = [\"acme/shop\"] }}"
    )]
    IncompleteGithubApp,
    #[error("expected OWNER/NAME, such as acme/shop")]
    NotARepository,
    #[error(
        "one token is for the repositories of one owner: declare another secret for the other's"
    )]
    SeveralOwners,

    // `[ssh]`, `[aws]`, `[gcloud]` and `client_certificates`
    #[error(
        "expected a key's fingerprint, which starts with SHA256: in the output of `ssh-add -l`"
    )]
    NotAFingerprint,
    #[error(
        "[ssh] needs the keys that the command may use: keys = [\"SHA256:...\"], from `ssh-add -l`"
    )]
    NoSshKey,
    #[error(
        "a client certificate needs both files: {{ cert = \"client.pem\", key = \"client.key\" }}"
    )]
    IncompleteClientCertificate,
    #[error("expected a name alone, in lower case, with no scheme, path or wildcard")]
    NotAPlainName,
    #[error("anybody can own a bucket there, so name yours: buckets = [\"NAME\"]")]
    WholeStorageService,
    #[error("expected an http:// or https:// URL with no password and no query")]
    BadApiUrl,

    // `[mcp.NAME]`
    #[error(
        "a connection's name has up to {MAX_SERVER_NAME_LEN} letters, digits, - and _, and starts with a letter or a digit"
    )]
    BadServerName,
    #[error("this name is taken by the built-in tools: choose another")]
    ReservedServerName,
    #[error("a connection has a url or a command, not both")]
    UrlAndCommand,
    #[error("expected a server's URL, such as https://mcp.example.com/mcp, with no password")]
    BadServerUrl,
    #[error("a command cannot hold a NUL")]
    NulInCommand,
    #[error("each word is its own string, as in command = [\"node\", \"~/server.mjs\"]")]
    CommandLineInOneString,
    #[error("secret takes a name, from [secrets.NAME] or the store, and not a value")]
    NotASecretName,
    #[error(
        "expected the header that carries the secret, without its value, as in \"X-Api-Key\" or \"Authorization: Token\""
    )]
    BadHeader,
    #[error("name each tool: there is no wildcard")]
    WildcardTool,
    #[error("* may stand only at the end")]
    InnerWildcard,
    #[error("a timeout is at most a day")]
    TimeoutTooLong,

    // `[approvals]`, `[lens]` and `[limits]`
    #[error("expected a time of up to a day, such as \"30s\" or \"10m\"")]
    BadApprovalTimeout,
    #[error("expected a size of 1M or more, such as \"200M\" or \"4G\"")]
    BadDiskSize,
    #[error("expected a line as in .gitignore, such as \"data/\" or \"*.ckpt\"")]
    BadExclusion,
    #[error("expected a time such as \"12h\" or \"90d\", or \"forever\"")]
    BadRetention,
    #[error("expected a size of 16M or more, such as \"512M\" or \"4G\"")]
    BadMemorySize,
}
