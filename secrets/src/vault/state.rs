//! The [`Vault`] itself: which secrets it has, and for which hosts.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use common::lock;
use netpolicy::{Pattern, Target};
use zeroize::Zeroizing;

use super::append_only_vec::AppendOnlyVec;
use super::host_secrets::{HostCache, HostFacts, HostSecrets};
use super::known_values::KnownValues;
use super::scrub_history::ScrubHistory;
use super::scrub_targets::{Derived, ScrubTargets};
use super::secret::{LoadedSecret, Secret, StoreAccess};
use super::token_settings::{TokenSettings, Tokens, any_matches};
use crate::detect::Rules;
use crate::search::Finder;
use crate::{Database, MaskedKeys, Moment, Name, UsageLimits, Value};

/// How many look-alikes of issued tokens one run can have in all.
const MAX_ISSUED: usize = 50_000;
/// How many secrets can be added while a run is under way.
pub(super) const MAX_ADMITTED: usize = 64;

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
    /// Set if the tokens that hosts issue are kept.
    pub(crate) tokens: Option<Tokens>,
    /// The new value of each rotated secret, by the digest of a value that it replaces.
    pub(super) successors: Mutex<HashMap<String, Zeroizing<String>>>,
    /// The secrets that have been rotated, each with whether its source has the new value.
    pub(super) rotated: Mutex<BTreeMap<Name, bool>>,
    /// The indices of the secrets that are not retired, in ascending order.
    live: Mutex<Arc<[usize]>>,
    has_tokens: AtomicBool,
    pub(super) admitted_count: AtomicUsize,
    pub(super) masked: MaskedKeys,
    /// Built when it is first needed, and again after a value has been added.
    pub(super) known_values: Mutex<Option<Arc<KnownValues>>>,
    /// Finds the placeholders. A needle's tag is an index into `secrets`.
    pub(super) placeholder_finder: Mutex<Arc<Finder>>,
    /// Finds every value that is long enough not to match by chance, with the same tags.
    pub(super) value_finder: Mutex<Finder>,
    host_cache: Mutex<HostCache>,
    /// Counts the changes of a value, so that a scrubber can tell when it is out of date.
    pub(super) generation: AtomicU64,
    membership: AtomicU64,
    may_block: AtomicBool,
    pub(super) closed: AtomicBool,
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
    /// secret has [`Renewal::Store`](crate::Renewal::Store).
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
        let secrets = AppendOnlyVec::new(
            secrets.into_iter().map(Secret::new).collect(),
            MAX_ADMITTED + MAX_ISSUED,
        );
        let usage = secrets.iter().map(|secret| UsageLimits::new(secret.spec.limits, now));
        let may_block = secrets.iter().any(Secret::may_block);
        let vault = Self {
            usage: Mutex::new(usage.collect()),
            store: store.map(Mutex::new).map(OnceLock::from).unwrap_or_default(),
            exclusive_hosts: Vec::new(),
            guessing_suspected: AtomicBool::new(false),
            scrub_history: Mutex::default(),
            redaction: Rules::default(),
            withheld: None,
            tokens: None,
            successors: Mutex::default(),
            rotated: Mutex::default(),
            live: Mutex::new((0..secrets.len()).collect()),
            has_tokens: AtomicBool::new(false),
            admitted_count: AtomicUsize::new(0),
            masked: MaskedKeys::default(),
            known_values: Mutex::default(),
            placeholder_finder: Mutex::new(Arc::new(Finder::new(Vec::new()))),
            value_finder: Mutex::new(Finder::new(Vec::new())),
            host_cache: Mutex::default(),
            generation: AtomicU64::new(0),
            membership: AtomicU64::new(0),
            may_block: may_block.into(),
            closed: AtomicBool::new(false),
            secrets,
        };
        vault.rebuild_finders();
        vault
    }

    /// Treats these hosts like the hosts of an exclusive secret.
    pub fn with_exclusive_hosts(self, exclusive_hosts: Vec<Pattern>) -> Self {
        Self { exclusive_hosts, ..self }
    }

    /// Keeps the tokens that the secrets' hosts issue. [`Vault::read_tokens`] loads those of earlier runs.
    pub fn with_tokens(self, settings: TokenSettings) -> Self {
        Self { tokens: Some(Tokens::new(settings)), ..self }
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

    /// Each secret's name, with what the sandbox gets for it: its placeholder, or a database's URL with that.
    pub fn placeholders(&self) -> impl Iterator<Item = (&Name, &str)> {
        self.declared()
            .map(|secret| (&secret.spec.name, secret.url.as_deref().unwrap_or(&secret.placeholder)))
    }

    /// The secrets that are databases' URLs.
    pub fn databases(&self) -> impl Iterator<Item = (&Name, &Database)> {
        self.declared()
            .filter_map(|secret| Some((&secret.spec.name, secret.spec.database.as_deref()?)))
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
        !host.indices.is_empty() || host.is_exclusive || host.awaits_tokens
    }

    /// Cancels any refresh that is under way. Call it when the run ends.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    /// True if acquiring a secret may have to wait for a disk or a command.
    pub(crate) fn may_block(&self) -> bool {
        self.may_block.load(Ordering::Acquire)
    }

    /// True once the vault has had an issued token.
    pub(crate) fn has_tokens(&self) -> bool {
        self.has_tokens.load(Ordering::Acquire)
    }

    /// The secrets that are not retired, with their indices.
    pub(crate) fn live(&self) -> impl Iterator<Item = (usize, &Secret)> + Clone {
        let indices = lock(&self.live).clone();
        (0..indices.len()).map(move |at| (indices[at], &self.secrets[indices[at]]))
    }

    /// The secrets that are no issued tokens, except those that a later one of their name has replaced.
    pub(crate) fn declared(&self) -> impl Iterator<Item = &Secret> {
        self.swapped().map(|(_, secret)| secret).filter(|secret| secret.issued().is_none())
    }

    /// Call it after secrets were added or retired.
    pub(super) fn note_new_secrets(&self) {
        let first_new = lock(&self.live).last().map_or(0, |last| last + 1);
        let indices = self.live().map(|(index, _)| index).chain(first_new..self.secrets.len());
        *lock(&self.live) = indices.filter(|&index| !self.secrets[index].is_retired()).collect();
        self.may_block
            .fetch_or(self.live().any(|(_, secret)| secret.may_block()), Ordering::Release);
        self.has_tokens
            .fetch_or(self.live().any(|(_, secret)| secret.issued().is_some()), Ordering::Release);
        self.membership.fetch_add(1, Ordering::Release);
        self.generation.fetch_add(1, Ordering::Release);
        self.rebuild_finders();
    }

    /// Counts the changes of which secrets the vault has.
    pub(crate) fn membership(&self) -> u64 {
        self.membership.load(Ordering::Acquire)
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// This vault, followed by the withheld vault if there is one.
    pub(crate) fn and_withheld(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.withheld.as_deref())
    }

    /// Returns the secrets of `target`, or every secret for `None`.
    pub(crate) fn host_secrets(&self, target: &Option<Target>) -> Arc<HostSecrets> {
        let membership = self.membership();
        lock(&self.host_cache).get(target, membership, || {
            let is_for_host =
                |secret: &Secret| target.as_ref().is_none_or(|target| secret.spec.is_for(target));
            let indices = Vec::from_iter(
                self.live().filter(|(_, secret)| is_for_host(secret)).map(|(index, _)| index),
            );
            let awaits_tokens = target.as_ref().is_some_and(|target| self.awaits_tokens(target));
            let facts = HostFacts {
                is_listed_as_exclusive: target
                    .as_ref()
                    .is_some_and(|target| any_matches(&self.exclusive_hosts, target)),
                keeps_tokens: (awaits_tokens || !indices.is_empty())
                    && target.as_ref().is_some_and(|target| self.keeps_tokens_of(target)),
                awaits_tokens,
                indices,
            };
            HostSecrets::new(&self.secrets, facts, membership)
        })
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

    /// The secrets whose placeholders are swapped, with their indices.
    pub(super) fn swapped(&self) -> impl Iterator<Item = (usize, &Secret)> {
        let live = self.live();
        live.clone().filter(move |(index, secret)| {
            let replaces_it = |(later, other): (usize, &Secret)| {
                later > *index && other.spec.name == secret.spec.name
            };
            secret.issued().is_some()
                || self.admitted_count.load(Ordering::Relaxed) == 0
                || !live.clone().any(replaces_it)
        })
    }

    pub(crate) fn latest_named(&self, name: &Name) -> Option<(usize, &Secret)> {
        self.live().filter(|(_, secret)| secret.spec.name == *name).last()
    }

    fn names_with_value(&self, test: fn(&Value) -> bool) -> impl Iterator<Item = &Name> {
        let has_such_value =
            move |secret: &&Secret| secret.values().iter().any(|value| test(value));
        self.declared()
            .filter(|secret| secret.spec.database.is_none())
            .filter(has_such_value)
            .map(|secret| &secret.spec.name)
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
