//! The only way to the bytes of a root.
//!
//! Each function takes an [`AllowedPath`], and each name that a store lists is checked against the
//! rules before anything else sees it. Every read is reported to the door, for the log.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use common::lock;

use super::cloud::CloudStore;
use super::listing::{Object, Page};
use super::local;
use crate::fault::{Fault, Result};
use crate::report::Report;
use crate::rules::{AllowedPath, Location, Rules};

#[derive(Debug)]
pub struct GuardedStore {
    pub rules: Rules,
    /// The clients of the cloud roots that have been used, by the root's name.
    cloud_stores: Mutex<HashMap<String, Arc<CloudStore>>>,
    /// The objects that have been reported to the door.
    opened: Mutex<HashSet<AllowedPath>>,
}

enum Backend<'a> {
    Local { root: &'a Path },
    Cloud(Arc<CloudStore>),
}

#[derive(Debug, thiserror::Error)]
enum RangeError {
    #[error("it is damaged, and points past its own end")]
    OutOfBounds,
    #[error("it has changed while it was read: ask again")]
    ObjectChanged,
}

/// Reports the bytes that pass through it.
struct ReportingReader<R>(R);

impl GuardedStore {
    pub fn new(rules: Rules) -> Self {
        Self { rules, cloud_stores: Mutex::default(), opened: Mutex::default() }
    }

    /// The object at `path`, or `None` if that is a folder or does not exist.
    pub async fn object(&self, path: &AllowedPath) -> Result<Option<Object>> {
        let metadata = match self.backend(path)? {
            Backend::Local { root } => local::metadata(root, path),
            Backend::Cloud(_) if path.is_root() => Ok(None),
            Backend::Cloud(cloud) => cloud.metadata(path).await,
        };
        let metadata = metadata.map_err(|fault| fault.at(path))?;
        Ok(metadata.map(|metadata| Object { path: path.clone(), metadata }))
    }

    /// The first `max_len` allowed entries of `folder` whose names sort after `cursor`.
    pub async fn list(&self, folder: &AllowedPath, cursor: &str, max_len: usize) -> Result<Page> {
        let mut page = Page::new(folder.clone(), cursor.into(), max_len);
        let listed = match self.backend(folder)? {
            Backend::Local { root } => local::list(root, &self.rules, &mut page),
            Backend::Cloud(cloud) => cloud.list(&self.rules, &mut page).await,
        };
        listed.map_err(|fault| fault.at(folder))?;
        Ok(page)
    }

    /// Reads a range of an object. This fails if the object has been replaced since its metadata
    /// was taken, because in the new object the same range could belong to a hidden column.
    pub async fn read_range(&self, object: &Object, range: Range<u64>) -> Result<Bytes> {
        let Object { path, metadata: expected } = object;
        if range.start > range.end || range.end > expected.size {
            return Err(Fault::failed(RangeError::OutOfBounds).at(path));
        }
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        self.report_opened(path);
        let read = match self.backend(path)? {
            Backend::Local { root } => local::read_range(root, path, range),
            Backend::Cloud(cloud) => cloud.read_range(path, range).await,
        };
        let (bytes, found) = read.map_err(|fault| fault.at(path))?;
        Report::BytesRead(bytes.len() as u64).send();
        if found.size != expected.size || found.version != expected.version {
            return Err(Fault::failed(RangeError::ObjectChanged).at(path));
        }
        Ok(bytes)
    }

    /// Opens an object to read it from its start. The reader blocks, so keep it out of async tasks.
    pub async fn open(&self, path: &AllowedPath) -> Result<Box<dyn Read + Send>> {
        self.report_opened(path);
        Ok(match self.backend(path)? {
            Backend::Local { root } => Box::new(ReportingReader(local::open_file(root, path)?)),
            Backend::Cloud(cloud) => Box::new(ReportingReader(cloud.open(path).await?)),
        })
    }

    fn backend(&self, path: &AllowedPath) -> Result<Backend<'_>> {
        let bucket = match &self.rules.root_of(path).location {
            Location::Local(root) => return Ok(Backend::Local { root }),
            Location::Cloud(bucket) => bucket,
        };
        let mut cloud_stores = lock(&self.cloud_stores);
        if !cloud_stores.contains_key(path.root()) {
            let cloud =
                CloudStore::new(bucket).map_err(|error| Fault::failed(error).at(path.root()))?;
            cloud_stores.insert(path.root().into(), cloud.into());
        }
        Ok(Backend::Cloud(cloud_stores[path.root()].clone()))
    }

    fn report_opened(&self, path: &AllowedPath) {
        if lock(&self.opened).insert(path.clone()) {
            Report::ObjectOpened(path.to_string()).send();
        }
    }
}

/// Finds out in advance whether a local path would be refused, for being a link for example. Such a
/// call can then be logged as Blocked from the start. No data is read, and no cloud store is asked.
pub fn check_local_path(rules: &Rules, path: &AllowedPath) -> Result<()> {
    if let Location::Local(root) = &rules.root_of(path).location
        && let Err(fault) = local::metadata(root, path)
        && fault.is_blocked()
    {
        return Err(fault);
    }
    Ok(())
}

impl<R: Read> Read for ReportingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| Report::BytesRead(count as u64).send())
    }
}
