//! Opens the secret store, and names its directory in each error.

use std::path::PathBuf;

use common::paths;
use common::state::{StateError, create_private};
use common::text::escape_path;
use secrets::store::{self, Store};

/// The directory of the user's secret store, which may not exist yet.
pub struct StoreDir {
    pub(crate) path: PathBuf,
}

/// Why the secret store cannot be used.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum StoreError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error("cannot use the secret store in {}: {cause}", escape_path(.directory))]
    Unusable { directory: PathBuf, cause: store::Error },
}

/// Why work on an open store was given up. `?` turns an error of the store into this type.
#[derive(Debug)]
pub enum Aborted<E> {
    /// The store has failed. [`StoreDir`] adds its directory to the message.
    Store(store::Error),
    /// The caller has refused to go on, for a reason of its own.
    Refused(E),
}

impl StoreDir {
    pub(crate) fn exists(&self) -> bool {
        paths::exists(&self.path)
    }

    /// Opens the store. Returns `None` if nothing was ever stored.
    pub fn open(&self) -> Result<Option<Store>, StoreError> {
        Store::open(&self.path).map_err(|cause| self.error(cause))
    }

    /// Opens the store and calls `read` with it. Returns `None` if nothing was ever stored.
    pub fn read<T>(
        &self,
        read: impl FnOnce(&Store) -> Result<T, store::Error>,
    ) -> Result<Option<T>, StoreError> {
        self.open()?.map(|store| read(&store).map_err(|cause| self.error(cause))).transpose()
    }

    /// Runs `change` in one transaction, which an error rolls back. Creates the store if need be.
    pub fn change<T, E: From<StoreError>>(
        &self,
        change: impl FnOnce(&Store) -> Result<T, Aborted<E>>,
    ) -> Result<T, E> {
        create_private(self.path.parent().unwrap_or(&self.path)).map_err(StoreError::from)?;
        let store = Store::open_or_create(&self.path).map_err(|cause| self.error(cause))?;
        let result = store
            .transaction(store::Durability::PowerLoss, || change(&store))
            .map_err(|aborted| self.error_of(aborted))?;
        // This wipes old values from the write-ahead log. If it fails, the last process to close
        // the store does it.
        let _ = store.purge();
        Ok(result)
    }

    /// Adds the store's directory to an error of the store.
    pub fn error(&self, cause: store::Error) -> StoreError {
        StoreError::Unusable { directory: self.path.clone(), cause }
    }

    pub(crate) fn error_of<E: From<StoreError>>(&self, aborted: Aborted<E>) -> E {
        match aborted {
            Aborted::Store(cause) => self.error(cause).into(),
            Aborted::Refused(error) => error,
        }
    }
}

impl<E> Aborted<E> {
    /// For `map_err`: gives up for a reason of the caller's own.
    pub fn refused(error: impl Into<E>) -> Self {
        Self::Refused(error.into())
    }
}

impl<E> From<store::Error> for Aborted<E> {
    fn from(cause: store::Error) -> Self {
        Self::Store(cause)
    }
}
