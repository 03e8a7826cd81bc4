//! Opens a run's log.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use lens::{Log, Reader};
use nix::fcntl::OFlag;
use ring::rand::SystemRandom;

use crate::files::View;
use crate::message::shown;
use crate::paths;
use crate::project::Project;
use crate::state::State;

pub fn new_id() -> Result<String> {
    const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
    let random = ring::rand::generate::<[u8; 6]>(&SystemRandom::new())
        .or(Err(anyhow!("the kernel gives no random bytes")))?;
    Ok(random.expose().iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}

/// The real path of a `--log` file.
pub fn locate(project: &Project, view: &View, path: &Path) -> Result<PathBuf> {
    let found = project.resolve(&project.absolute(path, &project.directory), &view.writable);
    Ok(found.with_context(|| unusable(path))?.real)
}

pub fn create(state: &State, id: &str, chosen: Option<&Path>) -> Result<Log> {
    let entry = state.new_run(id)?;
    let path = chosen.unwrap_or(&entry);
    let open = || -> Result<_> {
        let file = paths::open(path, OFlag::O_RDWR | OFlag::O_CREAT)?;
        if chosen.is_some() {
            clear_earlier_log(&file)?;
            std::os::unix::fs::symlink(path, &entry)?;
        }
        Ok(Log::new(file, id.to_owned())?)
    };
    open().with_context(|| unusable(path))
}

fn clear_earlier_log(file: &File) -> Result<()> {
    let mut reader = Reader::new(file.try_clone()?);
    ensure!(!reader.is_live()?, "another run is writing it: choose another file");
    // Only the name that we were given is hidden.
    ensure!(
        file.metadata()?.nlink() == 1,
        "it has a hard link, through which a sandbox could change it: remove it first"
    );
    let is_log = file.metadata()?.len() == 0 || matches!(reader.next_line(), Ok(Some(_)));
    ensure!(is_log, "it is not a sandbox log, so it is left as it is: choose another file");
    file.set_permissions(PermissionsExt::from_mode(0o600))?;
    Ok(file.set_len(0)?)
}

fn unusable(path: &Path) -> String {
    format!("cannot write the log to {}", shown(path))
}
