//! Reads a secret's value from a dotenv file.
//!
//! Such a file usually lies in the workspace, where the command of an earlier run could have planted
//! a link to another project's file, or a file with its own author's key. Both are refused.

use std::io::{self, Read};
use std::path::PathBuf;

use common::paths;
use nix::fcntl::OFlag;
use policy::{DotenvSource, MAX_DOTENV_MEGABYTES, PathError, Project};
use secrets::{Name, SourceError, Value, dotenv};
use zeroize::Zeroizing;

/// Why a dotenv file gave no value. No message quotes the file.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum DotenvError {
    #[error("a symbolic link in its path has just changed: check it, and try again")]
    Moved,
    #[error("it is larger than {MAX_DOTENV_MEGABYTES} MB")]
    TooLarge,
    #[error(
        "a sandboxed command has written it, so the key in it may be somebody else's\n\
         remove the file; or if the key is yours, change the file outside the sandbox, as by adding an empty line"
    )]
    WrittenInside,
    #[error(
        "unhide shows it to the command, with the value: remove it from unhide under [filesystem]"
    )]
    Unhidden,
    #[error(
        "it does not set {0}: add a line {0}=VALUE, or name another variable with variable = \"NAME\" in from"
    )]
    NotSet(Name),
    /// The name is left out, because it may be a pasted key.
    #[error("it does not set that variable: variable takes a name, and not a value")]
    NotAName,
    #[error(
        "line {0} refers to another variable: write the value out, in single quotes if it has a $"
    )]
    Reference(usize),
    #[error("the value on line {line}: {cause}")]
    Value { line: usize, cause: SourceError },
    #[error(transparent)]
    Syntax(#[from] dotenv::Error),
    #[error(transparent)]
    Path(#[from] PathError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Of several assignments, the last counts. `writable` lists the paths that this run's sandbox can
/// write.
pub fn read(
    project: &Project,
    writable: &[PathBuf],
    DotenvSource { path, real, variable }: &DotenvSource,
) -> Result<Value, DotenvError> {
    if project.resolve(path, writable)?.real != *real {
        return Err(DotenvError::Moved);
    }
    let (file, max_bytes) = (paths::open(real, OFlag::O_RDONLY)?, MAX_DOTENV_MEGABYTES << 20);
    let capacity = file.metadata()?.len().min(max_bytes) as usize + 1;
    let mut bytes = Zeroizing::new(Vec::with_capacity(capacity));
    if (&file).take(max_bytes + 1).read_to_end(&mut bytes)? as u64 > max_bytes {
        return Err(DotenvError::TooLarge);
    } else if workspace::was_written_inside(project, real, file, &bytes)? {
        return Err(DotenvError::WrittenInside);
    }
    let lines = dotenv::parse(&bytes)?;
    match lines.iter().find(|line| line.name.as_ref() == Some(variable)) {
        None if variable.looks_like_a_key() => Err(DotenvError::NotAName),
        None => Err(DotenvError::NotSet(variable.clone())),
        Some(found) if found.refers_to_another() => Err(DotenvError::Reference(found.line)),
        Some(found) => Value::new(found.value.as_bytes())
            .map_err(|cause| DotenvError::Value { line: found.line, cause }),
    }
}
