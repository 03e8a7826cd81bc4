//! Why a package tool's registries cannot be allowed. No message quotes a settings file or a tool's
//! output, because those may hold tokens.

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

use common::text::escape_path;

use crate::host_command::HostCommandError;
use crate::origin::ErrorAt;
use crate::parse::ParseError;
use crate::project::PathError;
use crate::settings::ReadError;

/// Why a package tool's registries cannot be allowed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum RegistryError {
    #[error("cannot ask {program}: {cause}")]
    Query { program: &'static str, cause: QueryError },
    #[error("the python3 on your PATH may have no pip: cannot ask python3: {cause}")]
    NoPip { cause: QueryError },
    #[error("npm has printed no settings")]
    NoNpmSettings,
    #[error("cargo has used no registry here yet: run `cargo info serde` once, outside")]
    CargoHasNoCache,
    #[error("a sandbox that can write {} could have changed {}", escape_path(.writable), escape_path(.file))]
    Tainted { file: PathBuf, writable: PathBuf },
    #[error(
        "a sandbox that can write {} could have changed {}\nif all there is as you left it, remove {}",
        escape_path(.writable),
        escape_path(.file),
        escape_path(.record)
    )]
    TaintedByEarlierRun { file: PathBuf, writable: PathBuf, record: PathBuf },
    #[error("{} is not valid TOML", escape_path(.0))]
    NotToml(PathBuf),
    #[error("a registry's address is no http:// or https:// URL")]
    NotHttp,
    #[error("a registry's address holds a password: move it to credentials.toml")]
    PasswordInIndexUrl,
    #[error("a registry's name makes no variable: {cause}")]
    TokenName { cause: ParseError },
    #[error("a registry's path makes no request rule")]
    PathMakesNoRule,
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Invalid(#[from] ParseError),
    #[error(transparent)]
    InvalidRule(#[from] ErrorAt<ParseError>),
    #[error(transparent)]
    CargoConfig(#[from] toml::ser::Error),
}

/// Why a program on the host has given no usable answer.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum QueryError {
    #[error(transparent)]
    Refused(#[from] HostCommandError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it ended with {0}")]
    Failed(ExitStatus),
    #[error("its answer is not JSON")]
    NotJson,
    #[error("its answer does not have the expected form")]
    UnexpectedJson,
}
