//! One secret in a run: its values so far, and where its next value comes from.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use common::lock;
use netpolicy::HttpUrl;
use percent_encoding::percent_decode_str;

use super::renewal::{Schedule, Source};
use crate::issued::{Token, TokenKind};
use crate::lookalike::lookalike;
use crate::store::{self, Entry, Store, StoredSecret};
use crate::{Database, Name, Placeholder, SecretSpec, Value};

/// How many of a secret's values are scrubbed: the current value, and the latest before it.
const MAX_VALUES: usize = 16;
/// The same for an issued token, whose earlier values soon stop working.
const MAX_TOKEN_VALUES: usize = 2;
/// How many look-alikes of one token a run keeps.
const MAX_LOOKALIKES: usize = 16;

/// A secret whose value has been read, ready to go into a [`Vault`](crate::Vault).
pub struct LoadedSecret {
    /// Where the secret may go.
    pub spec: SecretSpec,
    /// The first value. For a database, it is the password.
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
    /// The value is a source's.
    Source {
        /// Gives the next value, and takes a rotated one.
        source: Box<dyn Source>,
        /// For how long the first value may be used.
        lifetime: Option<Duration>,
    },
}

/// What sets a secret apart that is the look-alike of an issued token.
pub(crate) struct Issued {
    /// The token's ID in the store.
    pub id: String,
    pub kind: TokenKind,
    pub issuer: HttpUrl,
    pub parents: Vec<String>,
    pub is_foreign: bool,
    pub is_login: bool,
}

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
    /// For a database: its URL, with the placeholder for its password.
    pub url: Option<String>,
    pub renewal: Renewal,
    /// Never empty. The current value is last.
    values: Mutex<Vec<Arc<Value>>>,
    /// Stays locked during a renewal, so that requests wait for it and do not start another.
    pub(super) schedule: Mutex<Schedule>,
    issued: Option<Issued>,
    /// False if texts are not searched for the values. That is so for all but the newest look-alike of
    /// a token, and for a database's password that the command sees anyway.
    is_searched: AtomicBool,
    /// Set once a token has left the store.
    is_retired: AtomicBool,
}

impl Issued {
    pub(super) fn new(token: &Token, issuer: HttpUrl, is_login: bool) -> Self {
        let (id, parents) = (token.id.clone(), token.parents.clone());
        Self { id, kind: token.kind, issuer, parents, is_foreign: token.is_foreign, is_login }
    }
}

impl StoreAccess {
    /// Returns the secret that this run's project gets under `name`, as the store has it now.
    pub(crate) fn find(&self, name: &Name) -> Result<Option<StoredSecret>, store::Error> {
        self.store.find(name, self.project.as_deref())
    }
}

impl Secret {
    pub(super) fn new(LoadedSecret { spec, value, renewal }: LoadedSecret) -> Self {
        let lifetime = match &renewal {
            Renewal::Source { lifetime, .. } => *lifetime,
            _ => None,
        };
        let is_public =
            |database: &Arc<Database>| value.is_common() || database.shows(value.expose());
        let placeholder = match &spec.placeholder {
            Placeholder::Given(text) => text.clone(),
            _ if spec.database.is_some() => Database::placeholder(&spec.name),
            Placeholder::Named => spec.name.placeholder(),
            Placeholder::Lookalike => lookalike(spec.name.as_str(), value.expose()),
        };
        Self {
            url: spec.database.as_ref().map(|database| database.url(&placeholder)),
            placeholder,
            is_searched: AtomicBool::new(!spec.database.as_ref().is_some_and(is_public)),
            spec,
            renewal,
            values: Mutex::new(vec![Arc::new(value)]),
            schedule: Mutex::new(Schedule::new(lifetime)),
            issued: None,
            is_retired: AtomicBool::new(false),
        }
    }

    pub(super) fn for_token(spec: SecretSpec, value: Value, issued: Issued) -> Self {
        Self {
            issued: Some(issued),
            ..Self::new(LoadedSecret { spec, value, renewal: Renewal::Store })
        }
    }

    /// Gives the look-alike of a token its value. `age` is how many newer look-alikes the token has.
    pub(super) fn set_token(&self, value: Value, age: usize) {
        self.set_value(value, || {});
        self.is_searched.store(age == 0, Ordering::Release);
        if age >= MAX_LOOKALIKES {
            self.retire();
        }
    }

    pub(super) fn retire(&self) {
        self.is_retired.store(true, Ordering::Release);
        *lock(&self.values) = vec![Arc::new(Value::exact(&self.placeholder))];
        self.is_searched.store(false, Ordering::Release);
    }

    pub fn is_retired(&self) -> bool {
        self.is_retired.load(Ordering::Acquire)
    }

    pub fn issued(&self) -> Option<&Issued> {
        self.issued.as_ref()
    }

    /// True for one of a login's tokens.
    pub fn is_login(&self) -> bool {
        self.issued().is_some_and(|issued| issued.is_login)
    }

    pub(super) fn source(&self) -> Option<&dyn Source> {
        match &self.renewal {
            Renewal::Source { source, .. } => Some(&**source),
            _ => None,
        }
    }

    /// True if a use may have to wait for a disk or a command.
    pub(super) fn may_block(&self) -> bool {
        !matches!(self.renewal, Renewal::None | Renewal::Source { lifetime: None, .. })
    }

    /// Every value that is still scrubbed, oldest first.
    pub fn values(&self) -> Vec<Arc<Value>> {
        match self.is_searched.load(Ordering::Acquire) {
            true => lock(&self.values).clone(),
            false => Vec::new(),
        }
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
        if values.len() > if self.issued.is_some() { MAX_TOKEN_VALUES } else { MAX_VALUES } {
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
