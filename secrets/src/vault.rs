//! The secrets of one run: their values, their placeholders, and what is left of their limits.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use common::{Interval, lock};
use jiff::Timestamp;
use netpolicy::{Pattern, Target};

use crate::find::{Finder, Form, Needle};
use crate::lookalike::lookalike;
use crate::redact::Rules;
use crate::scrub::needles;
use crate::share::Shares;
use crate::shelf::AppendOnlyVec;
use crate::store::{self, Entry, Store, Stored};
use crate::stream::Settled;
use crate::write_back::Scrubbed;
use crate::{Moment, Name, Placeholder, SecretSpec, UsageLimits, Value};

/// How many of a secret's values are scrubbed: the current one, and those before it.
const VALUES_KEPT: usize = 16;
/// Requests that have queued behind a failed refresh share its failure.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How many secrets can come while a run is under way.
const MOST_ADMITTED: usize = 64;

pub struct Vault {
    /// Of those with one name, the last is swapped. The others are still scrubbed.
    pub(crate) secrets: AppendOnlyVec<Secret>,
    /// Each needle's tag is an index into `secrets`.
    pub(crate) placeholders: Mutex<Arc<Finder>>,
    /// The policy's limits, in the order of `secrets`.
    pub(crate) allowances: Mutex<Vec<UsageLimits>>,
    pub(crate) ledger: OnceLock<Mutex<StoreAccess>>,
    /// Whether any response of this run has paused on a telling part of a value.
    pub(crate) probed: AtomicBool,
    /// Finds every distinctive value.
    pub(crate) distinctive: Mutex<Finder>,
    pub(crate) shares: Mutex<Shares>,
    /// Hosts that accept no credential but this run's, even if it has none for them.
    pub(crate) exclusive_hosts: Vec<Pattern>,
    pub(crate) scrubbed: Mutex<Scrubbed>,
    pub(crate) rules: Rules,
    /// Its values are only taken out of a command's output.
    pub(crate) withheld: Option<Arc<Vault>>,
    /// How often a new value has come.
    generation: AtomicU64,
    may_block: AtomicBool,
    closed: AtomicBool,
}

pub struct LoadedSecret {
    pub spec: SecretSpec,
    pub value: Value,
    pub supply: Renewal,
}

/// Where a secret's later values come from.
pub enum Renewal {
    None,
    Store,
    /// A person gave it for this run only, and it is kept nowhere else. The entry has its limits.
    ThisRun(Box<Mutex<Entry>>),
    /// Called for a use, once the value is older than the interval. It must give up when the flag
    /// is set.
    Refresh(Interval, Box<Fetch>),
}

type Fetch = dyn Fn(&AtomicBool) -> Result<Value, String> + Send + Sync;

/// The store, and who asks it.
pub struct StoreAccess {
    pub store: Store,
    pub run: String,
    pub project: Option<PathBuf>,
}

impl StoreAccess {
    /// The secret that this run's project gets under `name`, as the store has it now.
    pub fn find(&self, name: &Name) -> Result<Option<Stored>, store::Error> {
        self.store.find(name, self.project.as_deref())
    }
}

pub(crate) struct Secret {
    pub spec: SecretSpec,
    pub placeholder: String,
    pub supply: Renewal,
    /// The current one is last.
    values: Mutex<Vec<Arc<Value>>>,
    /// When the last refresh ended, and how.
    refreshed: Mutex<(Moment, Result<(), String>)>,
}

impl Vault {
    pub fn new(deposits: Vec<LoadedSecret>, ledger: Option<StoreAccess>) -> Result<Self, String> {
        let now = Moment::now();
        let secrets =
            AppendOnlyVec::new(deposits.into_iter().map(Secret::new).collect(), MOST_ADMITTED);
        let allowances = secrets.iter().map(|secret| UsageLimits::new(secret.spec.limits, now));
        let may_block = secrets.iter().any(|secret| !matches!(secret.supply, Renewal::None));
        let vault = Self {
            placeholders: Mutex::new(placeholders(&secrets)),
            allowances: Mutex::new(allowances.collect()),
            ledger: ledger.map(Mutex::new).map(OnceLock::from).unwrap_or_default(),
            probed: AtomicBool::new(false),
            distinctive: Mutex::new(distinctive(&secrets)),
            shares: Mutex::default(),
            exclusive_hosts: Vec::new(),
            scrubbed: Mutex::default(),
            rules: Rules::default(),
            withheld: None,
            generation: AtomicU64::new(0),
            may_block: may_block.into(),
            closed: AtomicBool::new(false),
            secrets,
        };
        vault.check_placeholders().map(|()| vault)
    }

    /// Has these hosts treated like those of an exclusive secret.
    pub fn with_exclusive_hosts(self, exclusive_hosts: Vec<Pattern>) -> Self {
        Self { exclusive_hosts, ..self }
    }

    /// Remembers in `directory` which paths' content was scrubbed, so that a later run cannot write that back.
    pub fn with_scrub_records(self, directory: PathBuf) -> Self {
        Self { scrubbed: Scrubbed::recorded_in(directory).into(), ..self }
    }

    /// Takes secrets into a run that is under way. One that replaces another keeps that one's
    /// placeholder, its `exclusive` and what is left of the policy's limits.
    ///
    /// `before_use` runs when every new call is scrubbed of the values, and none can draw them yet.
    pub fn admit(
        &self,
        secrets: Vec<LoadedSecret>,
        ledger: StoreAccess,
        before_use: impl FnOnce(),
    ) -> Result<(), String> {
        let mut allowances = lock(&self.allowances);
        self.check_room(secrets.len())?;
        self.ledger.get_or_init(|| Mutex::new(ledger));
        for LoadedSecret { mut spec, value, supply } in secrets {
            self.may_block.store(true, Ordering::Release);
            let mut allowance = UsageLimits::new(spec.limits, Moment::now());
            if let Some((index, old)) =
                latest(&self.secrets).find(|own| own.1.spec.name == spec.name)
            {
                spec.placeholder = Placeholder::Given(old.placeholder.clone());
                (spec.exclusive, spec.limits) = (old.spec.exclusive, old.spec.limits);
                allowance = allowances[index].clone();
            }
            allowances.push(allowance);
            self.secrets.push(Secret::new(LoadedSecret { spec, value, supply }));
        }
        let mut finder = lock(&self.distinctive);
        *finder = distinctive(&self.secrets);
        drop(finder);
        *lock(&self.placeholders) = placeholders(&self.secrets);
        before_use();
        Ok(())
    }

    /// Whether [`Vault::admit`] can take as many.
    pub fn check_room(&self, count: usize) -> Result<(), String> {
        (self.secrets.len() + count <= self.secrets.capacity())
            .then_some(())
            .ok_or(format!("a run takes at most {MOST_ADMITTED} new secrets: start another"))
    }

    /// Whether the run has this secret from a variable, a file or a command.
    pub fn has_from_policy(&self, name: &Name) -> bool {
        let mut named = self.secrets.iter().filter(|secret| secret.spec.name == *name);
        named.any(|secret| matches!(secret.supply, Renewal::None | Renewal::Refresh(..)))
    }

    /// Says why the policy's limits permit no more uses of this name in this run, whatever its value.
    pub fn check_policy_limits(&self, name: &Name) -> Result<(), String> {
        let allowances = lock(&self.allowances);
        let found = latest(&self.secrets).find(|(_, secret)| secret.spec.name == *name);
        let (allowance, now) = (found.map(|(index, _)| &allowances[index]), Moment::now());
        let ended = allowance.filter(|allowance| allowance.is_spent() || allowance.is_expired(now));
        ended.map_or(Ok(()), |allowance| allowance.check(now))
    }

    /// Revokes a secret that was given for this run only. Returns whether there is one.
    pub fn revoke(&self, name: &Name) -> bool {
        let named = self.secrets.iter().filter(|secret| secret.spec.name == *name);
        let revoke = |entry: &Mutex<Entry>| _ = lock(entry).revoked.get_or_insert(Timestamp::now());
        named.filter_map(Secret::run_entry).map(revoke).count() > 0
    }

    /// Each secret's name, and what the sandbox gets for it.
    pub fn placeholders(&self) -> impl Iterator<Item = (&Name, &str)> {
        latest(&self.secrets).map(|(_, secret)| (&secret.spec.name, secret.placeholder.as_str()))
    }

    /// The secrets that are too short to be told from ordinary text.
    pub fn short(&self) -> impl Iterator<Item = &Name> {
        let is_short =
            |secret: &&Secret| secret.values().iter().any(|own| own.check_distinctive().is_err());
        self.secrets.iter().filter(is_short).map(|secret| &secret.spec.name)
    }

    /// The secrets whose value is a well-known password, or very short.
    pub fn common(&self) -> impl Iterator<Item = &Name> {
        let is_common = |secret: &&Secret| secret.values().iter().any(|value| value.is_common());
        self.secrets.iter().filter(is_common).map(|secret| &secret.spec.name)
    }

    /// Whether requests to `target` must be read: it has a secret, or is exclusive.
    pub fn concerns(&self, target: &Target) -> bool {
        let share = self.share(&Some(target.clone()));
        !share.secrets.is_empty() || share.is_exclusive
    }

    /// The secret whose value `text` holds.
    pub fn found_in(&self, text: &[u8]) -> Option<&Name> {
        let found = lock(&self.distinctive).find(text, 0..text.len())?;
        Some(&self.secrets[found.tag].spec.name)
    }

    /// Takes values out of text that goes back to the command. [`Vault::redact_all`] does more.
    pub fn redact(&self, text: &mut String) {
        if self.found_in(text.as_bytes()).is_some() {
            let settled = Settled::whole(&lock(&self.distinctive), text.as_bytes());
            let redacted = settled.replace(|index| &self.secrets[index].placeholder);
            *text = String::from_utf8_lossy(&redacted).into();
        }
    }

    /// Whether drawing a value can wait for a disk or a command.
    pub fn may_block(&self) -> bool {
        self.may_block.load(Ordering::Acquire)
    }

    /// Ends any refresh that is under way.
    pub fn close(&self) {
        self.closed.store(true, Ordering::Relaxed);
    }

    pub(crate) fn generation(&self) -> u64 {
        self.generation.load(Ordering::Acquire)
    }

    /// The value to send now.
    pub(crate) fn fresh_value(&self, secret: &Secret) -> Result<Arc<Value>, String> {
        if let Renewal::Refresh(Interval(interval), fetch) = &secret.supply {
            let (time, outcome) = &mut *lock(&secret.refreshed);
            if time.elapsed() >= if outcome.is_ok() { *interval } else { PAUSE_AFTER_FAILURE } {
                *outcome =
                    fetch(&self.closed).and_then(|value| self.learn(secret, value)).map(drop);
                *time = Moment::now();
            }
            outcome
                .clone()
                .map_err(|cause| format!("could not be refreshed by its command: {cause}"))?;
        }
        lock(&secret.values).last().cloned().ok_or_else(|| "has no value".into())
    }

    /// Makes `value` the current one. Every scrubber knows it before it can be sent.
    pub(crate) fn learn(&self, secret: &Secret, value: Value) -> Result<Arc<Value>, String> {
        value.fits(secret.spec.places()).map_err(|error| error.to_string())?;
        let mut values = lock(&secret.values);
        if let Some(current) = values.last().filter(|last| last.expose() == value.expose()) {
            return Ok(current.clone());
        }
        let value = Arc::new(value);
        values.push(value.clone());
        if values.len() > VALUES_KEPT {
            values.remove(0);
        }
        self.generation.fetch_add(1, Ordering::Release);
        drop(values);
        let mut finder = lock(&self.distinctive);
        *finder = distinctive(&self.secrets);
        Ok(value)
    }

    fn check_placeholders(&self) -> Result<(), String> {
        for (index, Secret { spec, placeholder, .. }) in self.secrets.iter().enumerate() {
            let name = &spec.name;
            let is_twin = |other: &&Secret| other.placeholder == *placeholder;
            if let Some(other) = self.secrets.iter().take(index).find(is_twin) {
                return Err(format!(
                    "{} and {name} have one placeholder: give each its own",
                    other.spec.name
                ));
            } else if let Some(owner) = self.found_in(placeholder.as_bytes()) {
                return Err(format!(
                    "the placeholder of {name} holds the value of {owner}: a placeholder must be made up, and a value real"
                ));
            }
        }
        Ok(())
    }
}

impl Secret {
    fn new(LoadedSecret { spec, value, supply }: LoadedSecret) -> Self {
        Self {
            placeholder: match &spec.placeholder {
                Placeholder::Named => spec.name.placeholder(),
                Placeholder::Lookalike => lookalike(&spec.name, value.expose()),
                Placeholder::Given(text) => text.clone(),
            },
            spec,
            supply,
            values: Mutex::new(vec![Arc::new(value)]),
            refreshed: Mutex::new((Moment::now(), Ok(()))),
        }
    }

    pub fn values(&self) -> Vec<Arc<Value>> {
        lock(&self.values).clone()
    }

    pub fn is_stored(&self) -> bool {
        matches!(self.supply, Renewal::Store)
    }

    /// The limits of a secret that a person gave for this run only.
    pub fn run_entry(&self) -> Option<&Mutex<Entry>> {
        match &self.supply {
            Renewal::ThisRun(entry) => Some(entry),
            _ => None,
        }
    }
}

/// Those that no later one has replaced, with their indices.
fn latest(secrets: &AppendOnlyVec<Secret>) -> impl Iterator<Item = (usize, &Secret)> {
    secrets.iter().enumerate().filter(|(index, secret)| {
        secrets.iter().skip(index + 1).all(|later| later.spec.name != secret.spec.name)
    })
}

fn placeholders(secrets: &AppendOnlyVec<Secret>) -> Arc<Finder> {
    let all = latest(secrets).flat_map(|(index, secret)| {
        let mut texts = vec![secret.placeholder.clone(), secret.spec.name.placeholder()];
        texts.dedup();
        texts.into_iter().map(move |text| Needle::new(text.into(), Form::Text, index))
    });
    Arc::new(Finder::new(all.collect()).without_overlaps())
}

fn distinctive(secrets: &AppendOnlyVec<Secret>) -> Finder {
    let all = secrets.iter().enumerate().flat_map(|(index, secret)| {
        let values = secret.values().into_iter().filter(|value| value.check_distinctive().is_ok());
        values.flat_map(move |value| needles(value.expose(), index))
    });
    Finder::new(all.collect())
}
