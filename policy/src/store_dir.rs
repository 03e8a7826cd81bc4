//! Opens the secret store, and names its directory in each error.

use std::path::PathBuf;

use anyhow::Result;
use common::paths;
use common::state::create_private;
use common::text::shown;
use secrets::store::{self, Store};

/// The directory of the user's secret store, which may not exist yet.
pub struct StoreDir {
    pub(crate) path: PathBuf,
}

impl StoreDir {
    pub fn exists(&self) -> bool {
        paths::exists(&self.path)
    }

    /// `None` if nothing was ever stored.
    pub fn open(&self) -> Result<Option<Store>> {
        Store::open(&self.path).map_err(|error| self.blame_store(error))
    }

    pub fn read<T>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, store::Error>,
    ) -> Result<Option<T>> {
        self.open()?.map(|store| read(&store).map_err(|error| self.blame_store(error))).transpose()
    }

    /// Makes all of `change` or none.
    pub fn change<T>(&self, change: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        create_private(self.path.parent().unwrap_or(&self.path))?;
        let store = Store::open_or_create(&self.path).map_err(|error| self.blame_store(error))?;
        let result = store.change(true, || change(&store)).map_err(|error| self.blame(error))?;
        // Should this fail, the last process to close the store does it.
        let _ = store.purge();
        Ok(result)
    }

    /// Adds the store's place to an error, if the error is the store's.
    pub fn blame(&self, error: anyhow::Error) -> anyhow::Error {
        error.downcast().map_or_else(|other| other, |error| self.blame_store(error))
    }

    pub fn blame_store(&self, error: store::Error) -> anyhow::Error {
        anyhow::anyhow!("cannot use the secret store in {}: {error}", shown(&self.path))
    }
}
