//! The secrets of one run: their values, their placeholders, and what is left of their limits.
//!
//! Elsewhere in this crate a secret is identified by its index in the [`Vault`]. A vault only
//! grows, so an index stays valid for the whole run.

mod append_only_vec;
mod encodings;
mod host_secrets;
mod known_values;
mod lookalike;
mod scrub_history;
mod scrub_targets;
mod secret;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use common::{Interval, lock};
use jiff::Timestamp;
use netpolicy::{Pattern, Target};

use crate::detect::Rules;
use crate::search::{Encoding, Finder, Needle};
use crate::{
    LimitReached, MaskedKey, MaskedKeys, Moment, Name, Placeholder, SourceError, UsageLimits, Value,
};
use append_only_vec::AppendOnlyVec;
use encodings::needles_for;
use host_secrets::HostCache;
use scrub_history::ScrubHistory;
use secret::LastRefresh;

pub(crate) use host_secrets::HostSecrets;
pub(crate) use known_values::{KnownValue, KnownValues};
pub(crate) use scrub_targets::{Derived, ScrubTargets};
pub(crate) use secret::Secret;
pub use secret::{LoadedSecret, RefreshError, Renewal, StoreAccess};

/// For this long after a refresh has failed, it is not tried again. So the requests that have
/// queued behind the refresh share its failure.
const PAUSE_AFTER_FAILED_REFRESH: Duration = Duration::from_secs(1);
/// How many secrets can be added while a run is under way.
const MAX_ADMITTED: usize = 64;

/// The secrets of one run. No other crate can read a value out of it: a value leaves only in a
/// request that a [`Call`](crate::Call) has rewritten.
pub struct Vault {
    /// If several secrets have the same name, only the last is swapped. The others are still
    /// scrubbed.
    pub(crate) secrets: AppendOnlyVec<Secret>,
    /// The use of each secret's limits in the policy, in the order of `secrets`.
    pub(crate) usage: Mutex<Vec<UsageLimits>>,
    /// Set if the run uses the store.
    pub(crate) store: OnceLock<Mutex<StoreAccess>>,
    /// Hosts that accept no credential from outside this run, even if the run has no secret for
    /// them.
    pub(crate) exclusive_hosts: Vec<Pattern>,
    /// Set once a response has paused after the start of a value, which suggests that the command
    /// is guessing the value. See
    /// [`Scrubber::flush_after_pause`](crate::Scrubber::flush_after_pause).
    pub(crate) guessing_suspected: AtomicBool,
    pub(crate) scrub_history: Mutex<ScrubHistory>,
    pub(crate) redaction: Rules,
    /// Another vault, whose values are redacted too and are never swapped by this one.
    pub(crate) withheld: Option<Arc<Vault>>,
    masked: MaskedKeys,
    /// Built when it is first needed, and again after a value has been added.
    known_values: Mutex<Option<Arc<KnownValues>>>,
    /// Finds the placeholders. A needle's tag is an index into `secrets`.
    placeholder_finder: Mutex<Arc<Finder>>,
    /// Finds every value that is long enough not to match by chance, with the same tags.
    value_finder: Mutex<Finder>,
    host_cache: Mutex<HostCache>,
    /// Counts the changes of a value, so that a scrubber can tell when it is out of date.
    generation: AtomicU64,
    may_block: AtomicBool,
    closed: AtomicBool,
}

/// Why a vault does not take some secrets.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum VaultError {
    #[error("{0} and {1} have one placeholder: give each its own")]
    SamePlaceholder(Name, Name),
    #[error(
        "the placeholder of {name} holds the value of {owner}: a placeholder must be made up, and a value real"
    )]
    ValueInPlaceholder { name: Name, owner: Name },
    #[error("a run takes at most {MAX_ADMITTED} new secrets: start another")]
    Full,
}

impl Vault {
    /// Makes the vault of a run, and starts to count the policy's limits. `store` is needed if any
    /// secret has [`Renewal::Store`].
    pub fn new(secrets: Vec<LoadedSecret>, store: Option<StoreAccess>) -> Result<Self, VaultError> {
        let vault = Self::unchecked(secrets, store);
        vault.check_placeholders()?;
        Ok(vault)
    }

    /// A vault with no secrets.
    pub fn empty() -> Self {
        Self::unchecked(Vec::new(), None)
    }

    fn unchecked(secrets: Vec<LoadedSecret>, store: Option<StoreAccess>) -> Self {
        let now = Moment::now();
        let secrets =
            AppendOnlyVec::new(secrets.into_iter().map(Secret::new).collect(), MAX_ADMITTED);
        let usage = secrets.iter().map(|secret| UsageLimits::new(secret.spec.limits, now));
        let may_block = secrets.iter().any(|secret| !matches!(secret.renewal, Renewal::None));
        Self {
            usage: Mutex::new(usage.collect()),
            store: store.map(Mutex::new).map(OnceLock::from).unwrap_or_default(),
            exclusive_hosts: Vec::new(),
            guessing_suspected: AtomicBool::new(false),
            scrub_history: Mutex::default(),
            redaction: Rules::default(),
            withheld: None,
            masked: MaskedKeys::default(),
            known_values: Mutex::default(),
            placeholder_finder: Mutex::new(build_placeholder_finder(&secrets)),
            value_finder: Mutex::new(build_value_finder(&secrets)),
            host_cache: Mutex::default(),
            generation: AtomicU64::new(0),
            may_block: may_block.into(),
            closed: AtomicBool::new(false),
            secrets,
        }
    }

    /// Takes note of a value that is masked in a key file, and returns what the file shows in its place.
    ///
    /// That is the placeholder of the secret that has this value, or else of the secret that has this
    /// variable's name. For any other value it is a placeholder that is never swapped.
    ///
    /// A guessable value counts only under its secret's own name. In a file that the command has
    /// planted, the working placeholder would confirm a guess.
    pub fn note_masked(&self, file: &Path, name: &str, value: &str, is_dotenv: bool) -> String {
        self.note_masked_in_source(file, name, value, is_dotenv, &[])
    }

    /// Like [`Vault::note_masked`], for a file that is the source of the secrets `own`. Their values
    /// count under any name.
    pub fn note_masked_in_source(
        &self,
        file: &Path,
        name: &str,
        value: &str,
        is_dotenv: bool,
        own: &[&Name],
    ) -> String {
        let key = MaskedKey::new(file, name, value, is_dotenv);
        let is_named = |secret: &Secret| is_dotenv && secret.spec.name.as_str() == name;
        let secrets = || latest(&self.secrets).map(|(_, secret)| secret);
        let with_value = secrets().filter(|secret| secret.has_had(value)).filter(|secret| {
            let name = &secret.spec.name;
            secret.is_unguessable()
                || is_named(secret)
                || own.contains(&name)
                || key.is_stored_as(name)
        });
        let secret = match with_value.min_by_key(|secret| !is_named(secret)) {
            Some(secret) => secret,
            None => match secrets().find(|secret| is_named(secret)) {
                Some(secret) => {
                    self.masked.add_value(key, value);
                    secret
                }
                None => return self.masked.add(key, value),
            },
        };
        // A look-alike may have a `/`, which would break a URL. The default placeholder works too.
        match is_named(secret) || !secret.placeholder.contains(['+', '/', '=']) {
            true => secret.placeholder.clone(),
            false => secret.spec.name.placeholder(),
        }
    }

    /// The keys that are masked in key files, and are not among the secrets.
    pub fn masked(&self) -> &MaskedKeys {
        &self.masked
    }

    /// True if `key` has the value of one of the secrets.
    pub fn holds(&self, key: &MaskedKey) -> bool {
        self.secrets.iter().flat_map(Secret::values).any(|value| key.has_value(&value))
    }

    /// Treats these hosts like the hosts of an exclusive secret.
    pub fn with_exclusive_hosts(self, exclusive_hosts: Vec<Pattern>) -> Self {
        Self { exclusive_hosts, ..self }
    }

    /// Records in `directory` which paths' responses were scrubbed, so that a later run cannot
    /// write the scrubbed content back either.
    pub fn with_scrub_records(self, directory: PathBuf) -> Self {
        Self { scrub_history: ScrubHistory::recorded_in(directory).into(), ..self }
    }

    /// Sets the policy's patterns and replacement for redaction.
    pub fn with_rules(self, redaction: Rules) -> Self {
        Self { redaction, ..self }
    }

    /// Also redacts the values of `withheld` from the command's output and from the log.
    pub fn with_withheld(self, withheld: Arc<Self>) -> Self {
        Self { withheld: Some(withheld), ..self }
    }

    /// Adds secrets to a run that is under way. A secret that replaces another of the same name
    /// keeps the old placeholder, the old `exclusive`, and what is left of the policy's limits.
    ///
    /// `before_use` runs when every new call is scrubbed of the values, but none can acquire them
    /// yet.
    pub fn admit(
        &self,
        secrets: Vec<LoadedSecret>,
        store: StoreAccess,
        before_use: impl FnOnce(),
    ) -> Result<(), VaultError> {
        // Held to the end. It keeps out other writers, and every call that would acquire a secret.
        let mut all_usage = lock(&self.usage);
        self.check_room(secrets.len())?;
        self.store.get_or_init(|| Mutex::new(store));
        for LoadedSecret { mut spec, value, renewal } in secrets {
            self.may_block.store(true, Ordering::Release);
            let usage = match self.latest_named(&spec.name) {
                Some((index, old)) => {
                    spec.placeholder = Placeholder::Given(old.placeholder.clone());
                    spec.exclusive = old.spec.exclusive;
                    spec.limits = old.spec.limits;
                    all_usage[index].clone()
                }
                None => UsageLimits::new(spec.limits, Moment::now()),
            };
            all_usage.push(usage);
            self.secrets.push(Secret::new(LoadedSecret { spec, value, renewal }));
        }
        self.rebuild_value_finder();
        *lock(&self.placeholder_finder) = build_placeholder_finder(&self.secrets);
        before_use();
        Ok(())
    }

    /// Checks that [`Vault::admit`] has room for `count` more secrets.
    pub fn check_room(&self, count: usize) -> Result<(), VaultError> {
        if self.secrets.len() + count > self.secrets.capacity() {
            return Err(VaultError::Full);
        }
        Ok(())
    }

    /// True if the run has this secret from a variable, a file or a command.
    pub fn has_from_policy(&self, name: &Name) -> bool {
        self.all_named(name)
            .any(|secret| matches!(secret.renewal, Renewal::None | Renewal::Refresh(..)))
    }

    /// Fails if the policy's limits allow no more uses of this name in this run, even with a new
    /// value.
    pub fn check_policy_limits(&self, name: &Name) -> Result<(), LimitReached> {
        let all_usage = lock(&self.usage);
        let Some((index, _)) = self.latest_named(name) else { return Ok(()) };
        match all_usage[index].check(Moment::now()) {
            // A rate only delays the next use.
            Err(LimitReached::OverRate { .. }) => Ok(()),
            verdict => verdict,
        }
    }

    /// Revokes a secret that was given for this run only. Returns false if there is no such secret.
    pub fn revoke(&self, name: &Name) -> bool {
        let mut found = false;
        for entry in self.all_named(name).filter_map(Secret::run_entry) {
            lock(entry).revoked.get_or_insert(Timestamp::now());
            found = true;
        }
        found
    }

    /// Each secret's name, with the placeholder that the sandbox gets for it.
    pub fn placeholders(&self) -> impl Iterator<Item = (&Name, &str)> {
        latest(&self.secrets).map(|(_, secret)| (&secret.spec.name, secret.placeholder.as_str()))
    }

    /// The secrets whose value is too short to be told from ordinary text. They are not redacted,
    /// and [`Vault::found_in`] does not find them.
    pub fn short_secrets(&self) -> impl Iterator<Item = &Name> {
        self.names_with_value(|value| !value.is_distinctive())
    }

    /// The secrets whose value is a well-known password, or very short. They are scrubbed only
    /// where a response presents them as a credential.
    pub fn common_secrets(&self) -> impl Iterator<Item = &Name> {
        self.names_with_value(Value::is_common)
    }

    /// True if the proxy must read the requests to `target`, because the host has a secret or is
    /// exclusive.
    pub fn must_inspect(&self, target: &Target) -> bool {
        let host = self.host_secrets(&Some(target.clone()));
        !host.indices.is_empty() || host.is_exclusive
    }

    /// Returns the name of a secret whose value is in `text`, in any encoding that we know.
    pub fn found_in(&self, text: &[u8]) -> Option<&Name> {
        let found = self.value_finder().find(text)?;
        Some(&self.secrets[found.tag].spec.name)
    }

    /// Like [`Vault::found_in`], for a text that the command may have written. A guessable value
    /// counts only if its secret is among `own`.
    pub fn found_in_untrusted(&self, text: &[u8], own: &[&Name]) -> Option<&Name> {
        let tags = Vec::from_iter(self.value_finder().find_all(text).map(|found| found.tag));
        let mut secrets = tags.into_iter().map(|tag| &self.secrets[tag]);
        let found =
            secrets.find(|secret| secret.is_unguessable() || own.contains(&&secret.spec.name));
        found.map(|secret| &secret.spec.name)
    }

    /// Cancels any refresh that is under way. Call it when the run ends.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// True if acquiring a secret may have to wait for a disk or a command.
    pub(crate) fn may_block(&self) -> bool {
        self.may_block.load(Ordering::Acquire)
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    pub(crate) fn placeholder_finder(&self) -> Arc<Finder> {
        lock(&self.placeholder_finder).clone()
    }

    pub(crate) fn value_finder(&self) -> MutexGuard<'_, Finder> {
        lock(&self.value_finder)
    }

    /// The values that no request may carry to a foreign host, or `None` if there is no secret and no
    /// masked value.
    pub(crate) fn known_values(&self) -> Option<Arc<KnownValues>> {
        let changes =
            self.and_withheld().map(|vault| vault.generation() + vault.secrets.len() as u64);
        let version = changes.sum::<u64>() + self.masked.value_count() as u64;
        if version == 0 {
            return None;
        }
        let mut cached = lock(&self.known_values);
        cached.take_if(|known| known.version < version);
        let build = || {
            let secrets =
                self.and_withheld().zip([false, true]).flat_map(|(vault, is_withheld)| {
                    vault
                        .secrets
                        .iter()
                        .enumerate()
                        .map(move |(index, secret)| (is_withheld, index, secret))
                });
            Arc::new(KnownValues::new(secrets, self.masked.values(), version))
        };
        Some(cached.get_or_insert_with(build).clone())
    }

    /// This vault, followed by the withheld vault if there is one.
    pub(crate) fn and_withheld(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.withheld.as_deref())
    }

    /// Returns the secrets of `target`, or every secret for `None`.
    pub(crate) fn host_secrets(&self, target: &Option<Target>) -> Arc<HostSecrets> {
        lock(&self.host_cache).get(&self.secrets, &self.exclusive_hosts, target)
    }

    /// Returns what to scrub from a response of `host`, to a request that has sent `derived`.
    pub(crate) fn scrub_targets(
        &self,
        host: &HostSecrets,
        derived: &[Derived],
    ) -> Arc<ScrubTargets> {
        // The generation is read before the values. If a value changes in between, the result is
        // marked as out of date and is built again.
        host.scrub_targets(&self.secrets, derived, self.generation())
    }

    /// Runs the secret's refresh function if its value is due for one.
    pub(crate) fn refresh_if_due(
        &self,
        secret: &Secret,
    ) -> Result<(), Arc<dyn Error + Send + Sync>> {
        let Renewal::Refresh(Interval(interval), fetch) = &secret.renewal else { return Ok(()) };
        let mut last = lock(&secret.last_refresh);
        let pause = if last.failure.is_some() { PAUSE_AFTER_FAILED_REFRESH } else { *interval };
        if last.ended.elapsed() >= pause {
            let outcome = fetch(&self.closed).and_then(|value| Ok(self.set_value(secret, value)?));
            *last = LastRefresh { ended: Moment::now(), failure: outcome.err().map(Arc::from) };
        }
        last.failure.clone().map_or(Ok(()), Err)
    }

    /// Makes `value` the secret's current value. Every scrubber learns of it before it can be sent.
    pub(crate) fn set_value(
        &self,
        secret: &Secret,
        value: Value,
    ) -> Result<Arc<Value>, SourceError> {
        value.fits(secret.spec.places())?;
        let (value, has_changed) = secret.set_value(value, || {
            self.generation.fetch_add(1, Ordering::Release);
        });
        if has_changed {
            self.rebuild_value_finder();
        }
        Ok(value)
    }

    fn rebuild_value_finder(&self) {
        // Lock before reading the values, so that a slower thread cannot install an older finder.
        let mut finder = self.value_finder();
        *finder = build_value_finder(&self.secrets);
    }

    fn all_named(&self, name: &Name) -> impl Iterator<Item = &Secret> {
        self.secrets.iter().filter(move |secret| secret.spec.name == *name)
    }

    fn latest_named(&self, name: &Name) -> Option<(usize, &Secret)> {
        self.secrets.iter().enumerate().filter(|(_, secret)| secret.spec.name == *name).last()
    }

    fn names_with_value(&self, test: fn(&Value) -> bool) -> impl Iterator<Item = &Name> {
        let has_such_value =
            move |secret: &&Secret| secret.values().iter().any(|value| test(value));
        self.secrets.iter().filter(has_such_value).map(|secret| &secret.spec.name)
    }

    fn check_placeholders(&self) -> Result<(), VaultError> {
        for (index, Secret { spec, placeholder, .. }) in self.secrets.iter().enumerate() {
            let mut earlier = self.secrets.iter().take(index);
            if let Some(other) = earlier.find(|other| other.placeholder == *placeholder) {
                return Err(VaultError::SamePlaceholder(
                    other.spec.name.clone(),
                    spec.name.clone(),
                ));
            }
            if let Some(owner) = self.found_in(placeholder.as_bytes()).cloned() {
                return Err(VaultError::ValueInPlaceholder { name: spec.name.clone(), owner });
            }
        }
        Ok(())
    }
}

/// The secrets that no later secret of the same name has replaced, with their indices.
fn latest(secrets: &AppendOnlyVec<Secret>) -> impl Iterator<Item = (usize, &Secret)> {
    secrets.iter().enumerate().filter(|(index, secret)| {
        secrets.iter().skip(index + 1).all(|later| later.spec.name != secret.spec.name)
    })
}

/// The default placeholder is found too, even for a secret that has another.
fn build_placeholder_finder(secrets: &AppendOnlyVec<Secret>) -> Arc<Finder> {
    let needles = latest(secrets).flat_map(|(index, secret)| {
        let mut texts = vec![secret.placeholder.clone(), secret.spec.name.placeholder()];
        texts.dedup();
        texts.into_iter().map(move |text| Needle::new(text.into(), Encoding::Text, index))
    });
    Arc::new(Finder::new(needles.collect()).without_overlaps())
}

fn build_value_finder(secrets: &AppendOnlyVec<Secret>) -> Finder {
    let needles = secrets.iter().enumerate().flat_map(|(index, secret)| {
        let values = secret.values().into_iter().filter(|value| value.is_distinctive());
        values.flat_map(move |value| needles_for(value.expose(), index))
    });
    Finder::new(needles.collect())
}
