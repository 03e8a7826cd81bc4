//! Reads a secret's value from a dotenv file.
//!
//! Such a file usually lies in the workspace, where the command of an earlier run could have planted
//! a link to another project's file, or a file with its own author's key. Both are refused.

use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use common::paths;
use nix::fcntl::OFlag;
use policy::{DotenvSource, MAX_DOTENV_MEGABYTES, PathError, Project};
use secrets::dotenv::{self, Expanded, Variables};
use secrets::dotenv_secret::{self, DotenvSecretError};
use secrets::{Lease, Name, RefreshError, Source, SourceError, Value};
use zeroize::Zeroizing;

use super::host::Host;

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
    #[error(transparent)]
    Reference(#[from] DotenvSecretError),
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
    source: &DotenvSource,
) -> Result<Value, DotenvError> {
    value_of(&find(&read_file(project, writable, source)?, &source.variable)?)
}

/// A variable in a dotenv file, which takes a rotated value.
pub(super) struct DotenvFile {
    pub host: Host,
    pub source: DotenvSource,
}

impl Source for DotenvFile {
    fn renew(&self, _: &AtomicBool) -> Result<Lease, RefreshError> {
        Ok(Lease {
            value: read(&self.host.project, &self.host.writable, &self.source)?,
            lifetime: None,
        })
    }

    fn write_back(&self, old: &Value, new: &Value) -> bool {
        let _users_files = launcher::UsersFiles::enter();
        let DotenvSource { real, variable, .. } = &self.source;
        let write = || {
            let bytes = read_file(&self.host.project, &self.host.writable, &self.source).ok()?;
            // A value would cut the line off from the variables that it refers to.
            let found = find(&bytes, variable).ok().filter(|found| found.reference_count == 0)?;
            let current = value_of(&found).ok()?;
            if current.is_same(new) {
                return Some(());
            }
            let values = [(variable.clone(), Value::new(new.as_file().as_bytes()).ok()?)];
            let text = dotenv::set(&bytes, &values).ok().filter(|_| current.is_same(old))?;
            paths::overwrite_text(&paths::open(real, OFlag::O_WRONLY).ok()?, text.as_bytes()).ok()
        };
        write().is_some()
    }
}

fn read_file(
    project: &Project,
    writable: &[PathBuf],
    DotenvSource { path, real, .. }: &DotenvSource,
) -> Result<Zeroizing<Vec<u8>>, DotenvError> {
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
    Ok(bytes)
}

fn find(bytes: &[u8], variable: &Name) -> Result<Expanded, DotenvError> {
    match dotenv_secret::value(&Variables::parse(bytes)?, variable) {
        None if variable.looks_like_a_key() => Err(DotenvError::NotAName),
        None => Err(DotenvError::NotSet(variable.clone())),
        Some(found) => Ok(found?),
    }
}

fn value_of(Expanded { line, text, .. }: &Expanded) -> Result<Value, DotenvError> {
    Value::new(text.as_bytes()).map_err(|cause| DotenvError::Value { line: *line, cause })
}
