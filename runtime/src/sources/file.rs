//! A file that holds only a secret's value.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;

use common::paths;
use nix::fcntl::OFlag;
use secrets::{Lease, RefreshError, Source, Value};

use super::error::FetchError;
use super::host::Host;

pub struct FileSource {
    pub host: Host,
    pub path: PathBuf,
}

impl FileSource {
    pub fn fetch(&self) -> Result<Lease, FetchError> {
        let _users_files = launcher::UsersFiles::enter();
        let file = paths::open(&self.host.real(&self.path)?, OFlag::O_RDONLY)?;
        Ok(Lease { value: Value::from_file(file)?, lifetime: None })
    }
}

impl Source for FileSource {
    fn renew(&self, _: &AtomicBool) -> Result<Lease, RefreshError> {
        self.fetch().map_err(|cause| cause.of_renewal("its file"))
    }

    /// Writes in place, because a new file would be without its mask for a moment.
    fn write_back(&self, old: &Value, new: &Value) -> bool {
        let _users_files = launcher::UsersFiles::enter();
        let write = || -> Result<bool, FetchError> {
            let current = self.fetch()?.value;
            if current.is_same(old) {
                paths::overwrite_text(
                    &paths::open(&self.host.real(&self.path)?, OFlag::O_WRONLY)?,
                    new.as_file().as_bytes(),
                )?;
            }
            Ok(current.is_same(old) || current.is_same(new))
        };
        write().unwrap_or(false)
    }
}
