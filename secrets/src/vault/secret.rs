//! One secret in a run: its values so far, and where its next value comes from.

use std::error::Error;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use common::{Interval, lock};
use percent_encoding::percent_decode_str;

use super::lookalike::lookalike;
use crate::store::{self, Entry, Store, StoredSecret};
use crate::{Moment, Name, Placeholder, SecretSpec, Value};

/// How many of a secret's values are scrubbed: the current value, and the latest before it.
const MAX_VALUES: usize = 16;

/// A secret whose value has been read, ready to go into a [`Vault`](crate::Vault).
pub struct LoadedSecret {
    /// Where the secret may go.
    pub spec: SecretSpec,
    /// The first value.
    pub value: Value,
    /// Where later values come from.
    pub renewal: Renewal,
}

/// Where a secret's later values come from.
pub enum Renewal {
    /// The first value is the only one.
    None,
    /// Each use reads the value, the scope and the limits from the store afresh.
    Store,
    /// A person gave the value for this run only, and it is kept nowhere else. The entry holds its
    /// limits, and whether it was revoked.
    ThisRun(Box<Mutex<Entry>>),
    /// Once the value is older than the interval, the next use calls the function for a new one.
    /// The function must give up when the flag that it is given becomes true.
    Refresh(Interval, Box<Fetch>),
}

type Fetch = dyn Fn(&AtomicBool) -> Result<Value, RefreshError> + Send + Sync;

/// Why the function of [`Renewal::Refresh`] gave no value. The message goes into a refusal, so it
/// must be one line and hold no secret.
pub type RefreshError = Box<dyn Error + Send + Sync>;

/// The store, and the run that uses it.
pub struct StoreAccess {
    /// The open store.
    pub store: Store,
    /// The run's ID, which goes into each secret's history.
    pub run: String,
    /// The run's workspace. With `None`, the run gets only the secrets that are for all projects.
    pub project: Option<PathBuf>,
}

/// A secret in a vault.
pub(crate) struct Secret {
    pub spec: SecretSpec,
    pub placeholder: String,
    pub renewal: Renewal,
    /// Never empty. The current value is last.
    values: Mutex<Vec<Arc<Value>>>,
    /// Stays locked during a refresh, so that requests wait for it and do not start another.
    pub(super) last_refresh: Mutex<LastRefresh>,
}

pub(super) struct LastRefresh {
    pub ended: Moment,
    pub failure: Option<Arc<dyn Error + Send + Sync>>,
}

impl StoreAccess {
    /// Returns the secret that this run's project gets under `name`, as the store has it now.
    pub(crate) fn find(&self, name: &Name) -> Result<Option<StoredSecret>, store::Error> {
        self.store.find(name, self.project.as_deref())
    }
}

impl Secret {
    pub(super) fn new(LoadedSecret { spec, value, renewal }: LoadedSecret) -> Self {
        Self {
            placeholder: match &spec.placeholder {
                Placeholder::Named => spec.name.placeholder(),
                Placeholder::Lookalike => lookalike(&spec.name, value.expose()),
                Placeholder::Given(text) => text.clone(),
            },
            spec,
            renewal,
            values: Mutex::new(vec![Arc::new(value)]),
            last_refresh: Mutex::new(LastRefresh { ended: Moment::now(), failure: None }),
        }
    }

    /// Every value that is still scrubbed, oldest first.
    pub fn values(&self) -> Vec<Arc<Value>> {
        lock(&self.values).clone()
    }

    /// True if `text` is one of the values, as it is or as a URL spells it.
    pub fn has_had(&self, text: &str) -> bool {
        let text = text.trim();
        let is_same = |value: &str| value == text || percent_decode_str(text).eq(value.bytes());
        lock(&self.values).iter().any(|value| is_same(value.expose()))
    }

    pub fn is_unguessable(&self) -> bool {
        self.current_value().is_unguessable()
    }

    pub fn current_value(&self) -> Arc<Value> {
        lock(&self.values).last().expect("a secret always has a value").clone()
    }

    /// Makes `value` the current value, and returns it. If it differs from the last one,
    /// `on_change` runs before any other thread can read it. Also returns whether it differed.
    pub(super) fn set_value(&self, value: Value, on_change: impl FnOnce()) -> (Arc<Value>, bool) {
        let mut values = lock(&self.values);
        if let Some(current) = values.last().filter(|last| last.expose() == value.expose()) {
            return (current.clone(), false);
        }
        let value = Arc::new(value);
        values.push(value.clone());
        if values.len() > MAX_VALUES {
            values.remove(0);
        }
        on_change();
        (value, true)
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.renewal, Renewal::Store)
    }

    /// The entry of a secret that a person gave for this run only.
    pub fn run_entry(&self) -> Option<&Mutex<Entry>> {
        match &self.renewal {
            Renewal::ThisRun(entry) => Some(entry),
            _ => None,
        }
    }
}
