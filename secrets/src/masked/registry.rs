//! The masked keys of one run. A project can have any number of them, so each list has a limit.
//! Beyond it a key is still masked, but gets no hint and is not searched for.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use common::lock;
use memchr::memmem;
use netpolicy::Target;

use super::hosts::{LikelyHosts, is_api, target_of};
use super::key::{MaskedKey, placeholder_for, placeholders_in};
use super::words::{names_credential, names_public_value, names_url, service_of};
use crate::dotenv::Assignment;
use crate::{Database, Provider, Value};

const MAX_KEY_BYTES: usize = 8 << 20;
/// About the memory that a key takes besides its path and its name.
const KEY_OVERHEAD_BYTES: usize = 300;
const MAX_VALUES: usize = 512;
const MAX_VALUE_BYTES: usize = 256 << 10;
const MAX_COMMITTED_BYTES: usize = 256 << 10;
const MAX_UNREAD_HOSTS: usize = 64;
/// How many URLs of one file are matched with its keys.
const MAX_URLS_PER_FILE: usize = 32;

/// The keys that have been masked so far.
#[derive(Default)]
pub struct MaskedKeys {
    /// While this is false, no call takes the lock.
    has_keys: AtomicBool,
    value_count: AtomicUsize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_placeholder: HashMap<String, Arc<MaskedKey>>,
    key_bytes: usize,
    /// The first keys that are passwords in databases' URLs.
    databases: Vec<Arc<MaskedKey>>,
    /// It only grows, so a key that has been rotated is still searched for.
    values: Vec<Arc<MaskedValue>>,
    value_bytes: usize,
    /// The first texts of [`MaskedKeys::note_committed`], for values that are masked later.
    committed: Vec<u8>,
    hosts: LikelyHosts,
    unread: Vec<Target>,
}

/// A masked value that is searched for in requests and in the log.
pub(crate) struct MaskedValue {
    pub key: Arc<MaskedKey>,
    pub value: Arc<Value>,
    /// Set if the command is shown the same value elsewhere. Requests may then carry it.
    pub is_visible: AtomicBool,
}

/// A host that the command has called over TLS that the proxy did not read.
pub struct UnreadHost {
    /// The host and port.
    pub target: Target,
    /// The masked key that the host probably takes.
    pub key: Option<Arc<MaskedKey>>,
    /// Whether the host's name suggests that it takes some key.
    pub is_api: bool,
}

impl MaskedValue {
    fn look_in(&self, visible_text: &[u8]) {
        if memmem::find(visible_text, self.value.expose().as_bytes()).is_some() {
            self.is_visible.store(true, Ordering::Relaxed);
        }
    }
}

impl MaskedKeys {
    /// True if no key has been masked, apart from the run's secrets.
    pub fn is_empty(&self) -> bool {
        !self.has_keys.load(Ordering::Acquire)
    }

    /// Registers a key, and returns its placeholder.
    pub(crate) fn add(&self, key: MaskedKey, value: &str) -> String {
        let (placeholder, key) = (key.placeholder(), Arc::new(key));
        let state = &mut *lock(&self.state);
        if let Some(known) = state.by_placeholder.get_mut(&placeholder) {
            *known = key.clone();
        } else if state.key_bytes < MAX_KEY_BYTES {
            state.key_bytes += key.file.as_os_str().len() + key.name.len() + KEY_OVERHEAD_BYTES;
            state.by_placeholder.insert(placeholder.clone(), key.clone());
        }
        if is_credential(&key, value) {
            state.hosts.add_key(&key);
        }
        self.search_for(state, key, value);
        self.has_keys.store(true, Ordering::Release);
        placeholder
    }

    /// Registers only the value, for a setting that shows the placeholder of a run's secret.
    pub(crate) fn add_value(&self, key: MaskedKey, value: &str) {
        self.search_for(&mut lock(&self.state), Arc::new(key), value);
    }

    /// Takes the settings of a dotenv file that has been masked. With `ACME_URL=https://host` beside
    /// `ACME_KEY`, that host is expected to take that key.
    pub fn note_urls(&self, file: &Path, settings: &[Assignment]) {
        let named =
            || settings.iter().filter_map(|line| Some((line.name.as_ref()?.as_str(), line)));
        for (name, line) in named().filter(|(_, line)| Database::is_url(&line.value)) {
            let State { by_placeholder, databases, .. } = &mut *lock(&self.state);
            // A URL that refers to its password is not masked itself.
            let referring = || {
                line.refers_to_another()
                    .then(|| MaskedKey::new(file, name, &line.value, true).into())
            };
            let key = by_placeholder.get(&placeholder_for(file, name)).cloned().or_else(referring);
            if let Some(key) = key.filter(|key| !databases.contains(key))
                && databases.len() < MAX_URLS_PER_FILE
            {
                databases.push(key);
            }
        }
        let urls = named().filter_map(|(name, line)| Some((name, target_of(&line.value)?)));
        let urls = Vec::from_iter(urls.take(MAX_URLS_PER_FILE).map(|url| (service_of(url.0), url)));
        if urls.is_empty() {
            return;
        }
        for (name, _) in named() {
            let (service, is_key) = (service_of(name), names_credential(name));
            // A URL can hold a password itself.
            let takes_key = |url_name| is_key || url_name == name;
            for (_, (_, target)) in
                urls.iter().filter(|(of, url)| *of == service && takes_key(url.0))
            {
                let State { by_placeholder, hosts, .. } = &mut *lock(&self.state);
                if let Some(key) = by_placeholder.get(&placeholder_for(file, name)) {
                    hosts.add_configured(target.clone(), key);
                }
            }
        }
    }

    /// The keys that are passwords in databases' URLs.
    pub fn databases(&self) -> Vec<Arc<MaskedKey>> {
        lock(&self.state).databases.clone()
    }

    /// Takes a text that the command is shown. A value of `file` that is in it no longer blocks a
    /// request, or an agent could never send a prompt again once it has read that text.
    pub fn note_visible(&self, file: &Path, text: &[u8]) {
        for masked in self.values().iter().filter(|masked| masked.key.file == file) {
            masked.look_in(text);
        }
    }

    /// Like [`MaskedKeys::note_visible`], for the committed content of a key file. It counts for the
    /// values of every file, because `.env.local` is often a copy of a committed `.env`.
    pub fn note_committed(&self, text: &[u8]) {
        let values = {
            let state = &mut *lock(&self.state);
            if state.committed.len() + text.len() <= MAX_COMMITTED_BYTES {
                state.committed.extend(text);
            }
            state.values.clone()
        };
        values.iter().for_each(|masked| masked.look_in(text));
    }

    /// True if TLS to `target` is worth intercepting, because its calls probably carry a masked key.
    pub fn is_expected_at(&self, target: &Target) -> bool {
        !self.is_empty() && lock(&self.state).hosts.needs_key(target)
    }

    /// Notes that TLS to `target` has not been read, so that a placeholder may have reached it.
    pub fn note_unread(&self, target: &Target) {
        if !self.is_empty() {
            let unread = &mut lock(&self.state).unread;
            if unread.len() < MAX_UNREAD_HOSTS && !unread.contains(target) {
                unread.push(target.clone());
            }
        }
    }

    /// The hosts of [`MaskedKeys::note_unread`], in the order of their first calls.
    pub fn unread_hosts(&self) -> Vec<UnreadHost> {
        let state = lock(&self.state);
        let describe = |target: &Target| UnreadHost {
            target: target.clone(),
            key: state.hosts.key_for(target).cloned(),
            is_api: is_api(&target.host),
        };
        state.unread.iter().map(describe).collect()
    }

    /// The keys that work only together with `key`. AWS signs with a secret key that is never sent.
    pub fn companions_of(&self, key: &MaskedKey) -> Vec<Arc<MaskedKey>> {
        const AWS_PARTS: [&str; 3] = ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN"];
        let prefix = AWS_PARTS.iter().find_map(|part| key.name.strip_suffix(part));
        let names =
            prefix.into_iter().flat_map(|prefix| AWS_PARTS.map(|part| [prefix, part].concat()));
        let state = lock(&self.state);
        let others = names.filter(|name| *name != key.name);
        others
            .filter_map(|name| {
                state.by_placeholder.get(&placeholder_for(&key.file, &name)).cloned()
            })
            .collect()
    }

    /// The keys whose placeholders are in `text`.
    pub(crate) fn keys_in(&self, text: &[u8]) -> impl Iterator<Item = Arc<MaskedKey>> {
        placeholders_in(text)
            .filter_map(|found| lock(&self.state).by_placeholder.get(found).cloned())
    }

    pub(crate) fn values(&self) -> Vec<Arc<MaskedValue>> {
        lock(&self.state).values.clone()
    }

    pub(crate) fn value_count(&self) -> usize {
        self.value_count.load(Ordering::Acquire)
    }

    fn search_for(&self, state: &mut State, key: Arc<MaskedKey>, text: &str) {
        let has_room = state.values.len() < MAX_VALUES && state.value_bytes < MAX_VALUE_BYTES;
        if has_room
            && is_credential(&key, text)
            && let Ok(value) = Value::new(text.as_bytes())
            && value.is_unguessable()
            && state.values.iter().all(|known| known.value.expose() != value.expose())
        {
            state.value_bytes += text.len();
            let (value, is_visible) = (Arc::new(value), AtomicBool::new(false));
            let masked = MaskedValue { key, value, is_visible };
            masked.look_in(&state.committed);
            state.values.push(Arc::new(masked));
            self.value_count.store(state.values.len(), Ordering::Release);
        }
    }
}

/// A file masks every value that might be secret. This picks those that surely are, and leaves out
/// project IDs, bucket names and the like, which ordinary requests are full of.
fn is_credential(key: &MaskedKey, value: &str) -> bool {
    let is_part_of_url = names_url(&key.name) && !value.contains("://");
    !names_public_value(&key.name)
        && (names_credential(&key.name) || is_part_of_url || Provider::of_value(value).is_some())
}
