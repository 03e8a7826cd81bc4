//! A file of the host's that is parsed again whenever it has changed, as when a VPN connects.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use common::lock;

/// The device, inode, size and change time of a file. `None` if it is missing.
type Version = Option<(u64, u64, u64, i64, i64)>;

pub(super) struct SettingsFile<T> {
    path: &'static str,
    parse: fn(&[u8]) -> T,
    parsed: Mutex<Option<(Version, Arc<T>)>>,
}

impl<T> SettingsFile<T> {
    pub fn new(path: &'static str, parse: fn(&[u8]) -> T) -> Self {
        Self { path, parse, parsed: Mutex::default() }
    }

    /// The settings. As for the C library, a missing or forbidden file is an empty one.
    pub fn current(&self) -> io::Result<Arc<T>> {
        let version = fs::metadata(self.path)
            .ok()
            .map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        let mut parsed = lock(&self.parsed);
        if let Some((_, settings)) = parsed.as_ref().filter(|(known, _)| *known == version) {
            return Ok(settings.clone());
        }
        let bytes = fs::read(self.path).or_else(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::PermissionDenied => Ok(Vec::new()),
            _ => Err(error),
        })?;
        Ok(parsed.insert((version, Arc::new((self.parse)(&bytes)))).1.clone())
    }
}
