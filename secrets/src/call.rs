//! One request's claim on the vault: which secrets it wants, and whether it gets them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use common::lock;
use jiff::Timestamp;
use netpolicy::{Refusal, Request, RequestPattern, Target};

use crate::find::Finder;
use crate::scrub::Derived;
use crate::share::Share;
use crate::sigv4::Signer;
use crate::store::{self, Attempt, Stored};
use crate::vault::Secret;
use crate::{Limits, Moment, Name, Place, Scrubber, StoreAccess, UsageLimits, Value, Vault};

/// The most that the store keeps of a request's path.
const LONGEST_PATH: usize = 300;

/// Until [`Call::draw`] has given it a value, it swaps that secret's placeholder for a mark.
#[derive(Clone)]
pub struct Call {
    pub(crate) vault: Arc<Vault>,
    /// Those that the vault had when the request came.
    pub(crate) placeholders: Arc<Finder>,
    pub(crate) purpose: Arc<Purpose>,
    share: Arc<Share>,
    /// The places of the secrets that are yet to be drawn.
    pub(crate) wanted: BTreeMap<usize, Vec<Place>>,
    pub(crate) drawn: BTreeMap<usize, Arc<Value>>,
    /// The secrets whose placeholder travels unchanged.
    pub(crate) left: BTreeSet<usize>,
    pub(crate) derived: Vec<Derived>,
    pub(crate) signer: Option<Signer>,
    /// Every secret that it or a clone has drawn, in this message or an earlier one.
    used: Arc<Mutex<BTreeSet<usize>>>,
}

pub struct Purpose {
    /// `None` in a rehearsal that names no host. It then counts as every secret's.
    pub target: Option<Target>,
    pub tls: bool,
    /// Each method that a server could take the request to have, its own first.
    pub methods: Vec<String>,
    pub path: String,
}

impl Purpose {
    pub(crate) fn is_among(&self, approved: &[RequestPattern]) -> bool {
        self.target.is_none()
            || self.methods.iter().all(|method| {
                let request = Request { method, path: &self.path };
                approved.iter().any(|pattern| pattern.surely_matches(request))
            })
    }
}

impl Call {
    pub fn new(vault: Arc<Vault>, purpose: Purpose) -> Self {
        let (wanted, drawn, left, derived, signer, used) = Default::default();
        let (placeholders, purpose) = (lock(&vault.placeholders).clone(), Arc::new(purpose));
        let share = vault.share(&purpose.target);
        Self { vault, placeholders, purpose, share, wanted, drawn, left, derived, signer, used }
    }

    pub fn purpose(&self) -> &Arc<Purpose> {
        &self.purpose
    }

    pub fn may_block(&self) -> bool {
        self.vault.may_block()
    }

    /// Whether its host is some secret's.
    pub fn is_guarded(&self) -> bool {
        !self.share().secrets.is_empty()
    }

    pub fn is_exclusive(&self) -> bool {
        self.purpose.target.is_some() && self.share().is_exclusive
    }

    /// Whether it is signed for AWS with a placeholder.
    pub fn is_signed(&self) -> bool {
        self.signer.is_some()
    }

    pub fn wants(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// The secrets that it has used or asks for.
    pub fn swapped(&self) -> Vec<String> {
        self.names(&lock(&self.used).iter().chain(self.wanted.keys()).copied().collect())
    }

    /// Whether it has used a secret that has limits or can be revoked.
    pub fn is_metered(&self) -> bool {
        lock(&self.used).iter().map(|&index| &self.vault.secrets[index]).any(|secret| {
            secret.is_stored()
                || secret.run_entry().is_some()
                || !matches!(
                    secret.spec.limits,
                    Limits { expires: None, max_uses: None, rate: None }
                )
        })
    }

    /// Whether its host has a stored secret that it has not drawn, and so may not know the value of.
    pub fn may_be_behind(&self) -> bool {
        self.undrawn().next().is_some()
    }

    /// Learns those values for the scrubber. One that cannot be read cannot be sent either.
    pub fn catch_up(&self) {
        for (secret, ledger) in self.undrawn().zip(self.vault.ledger.get().into_iter().cycle()) {
            let ledger = lock(ledger);
            if let Ok(Some(stored)) = ledger.find(&secret.spec.name)
                && let Ok(value) = ledger.store.value(&stored)
            {
                let _ = self.vault.learn(secret, value);
            }
        }
    }

    pub fn unswapped(&self) -> Vec<String> {
        self.names(&self.left)
    }

    /// For the response, if the host is some secret's.
    pub fn scrubber(&self) -> Option<Scrubber> {
        self.is_guarded()
            .then(|| Scrubber::new(self.vault.clone(), self.share(), self.derived.clone()))
    }

    /// Says whether [`Call::draw`] would succeed, and spends nothing.
    pub fn check(&self) -> Result<(), Refusal> {
        let now = Moment::now();
        for (&index, places) in &self.wanted {
            let secret = &self.vault.secrets[index];
            self.approve(secret)?;
            check_in_run(&lock(&self.vault.allowances)[index], secret, now)?;
            if let Some(ledger) = self.vault.ledger.get().filter(|_| secret.is_stored()) {
                let stored = self.stored_for_call(&lock(ledger), secret, places)?;
                stored.entry.check(now).map_err(refusal(secret))?;
            }
        }
        Ok(())
    }

    /// Spends one use of each secret that is wanted, or of none, and takes their values.
    pub fn draw(&mut self) -> Result<(), Refusal> {
        // A request that is refused anyway must not start a command.
        self.check()?;
        let vault = &self.vault;
        let mut values = BTreeMap::new();
        for &index in self.wanted.keys() {
            let secret = &vault.secrets[index];
            values.insert(index, vault.fresh_value(secret).map_err(refusal(secret))?);
        }
        let (mut allowances, now) = (lock(&vault.allowances), Moment::now());
        for &index in self.wanted.keys() {
            check_in_run(&allowances[index], &vault.secrets[index], now)?;
        }
        if let Some(ledger) = vault.ledger.get().filter(|_| self.stored().next().is_some()) {
            values.extend(self.draw_stored(&lock(ledger))?);
        }
        for &index in self.wanted.keys() {
            allowances[index].spend(now);
            vault.secrets[index].run_entry().inspect(|entry| lock(entry).limits.spend(now));
        }
        drop(allowances);
        lock(&self.used).extend(std::mem::take(&mut self.wanted).into_keys());
        self.drawn.extend(values);
        Ok(())
    }

    /// Lists a refusal with each stored secret that was wanted. It stands whether or not that works.
    pub fn record(&self, refusal: &Refusal) {
        if let Some(ledger) = self.vault.ledger.get().filter(|_| self.stored().next().is_some()) {
            let ledger = lock(ledger);
            let attempt = self.attempt(&ledger, Some(refusal));
            let record = |(_, secret): (_, &Secret)| {
                let stored = ledger.find(&secret.spec.name)?;
                stored.iter().try_for_each(|stored| ledger.store.record(stored, &attempt))
            };
            let _ = ledger.store.change(false, || self.stored().try_for_each(record));
        }
    }

    /// Whether an upload or a WebSocket that has used secrets may go on: none is revoked or has expired.
    pub fn check_standing(&self) -> Result<(), Refusal> {
        let now = Moment::now();
        let used = lock(&self.used).clone();
        for index in used {
            let secret = &self.vault.secrets[index];
            lock(&self.vault.allowances)[index].check_expiry(now).map_err(refusal(secret))?;
            if let Some(entry) = secret.run_entry() {
                lock(entry).check_standing(now).map_err(refusal(secret))?;
            } else if let Some(ledger) = self.vault.ledger.get().filter(|_| secret.is_stored()) {
                let stored = self.stored_for_call(&lock(ledger), secret, &[])?;
                stored.entry.check_standing(now).map_err(refusal(secret))?;
            }
        }
        Ok(())
    }

    pub(crate) fn own_secrets(&self) -> impl Iterator<Item = (usize, &Secret)> {
        let share = self.share();
        let indices = (0..share.secrets.len()).map(move |at| share.secrets[at]);
        indices.map(|index| (index, &self.vault.secrets[index]))
    }

    pub(crate) fn may_swap(&self, index: usize, place: &Place) -> bool {
        self.is_own(index) && self.vault.secrets[index].spec.may_stand_in(place)
    }

    pub(crate) fn swaps_in(&self, place: &Place) -> bool {
        match place {
            Place::Body => self.share().swaps_in_body,
            _ => self.own_secrets().any(|(_, secret)| secret.spec.may_stand_in(place)),
        }
    }

    pub(crate) fn want(&mut self, index: usize, place: &Place) {
        if !self.drawn.contains_key(&index) {
            let places = self.wanted.entry(index).or_default();
            places.extend((!places.contains(place)).then(|| place.clone()));
        }
    }

    pub(crate) fn name(&self, index: usize) -> &Name {
        &self.vault.secrets[index].spec.name
    }

    fn undrawn(&self) -> impl Iterator<Item = &Secret> {
        let stored = self.share().stored.clone().into_iter();
        let undrawn = stored.filter(|index| !self.drawn.contains_key(index));
        undrawn.map(|index| &self.vault.secrets[index])
    }

    fn share(&self) -> Arc<Share> {
        match self.share.is_current(&self.vault) {
            true => self.share.clone(),
            false => self.vault.share(&self.purpose.target),
        }
    }

    fn is_own(&self, index: usize) -> bool {
        self.purpose
            .target
            .as_ref()
            .is_none_or(|target| self.vault.secrets[index].spec.is_for(target))
    }

    fn names(&self, indices: &BTreeSet<usize>) -> Vec<String> {
        indices.iter().map(|&index| self.name(index).to_string()).collect()
    }

    fn stored(&self) -> impl Iterator<Item = (usize, &Secret)> {
        let wanted = self.wanted.keys().map(|&index| (index, &self.vault.secrets[index]));
        wanted.filter(|(_, secret)| secret.is_stored())
    }

    /// The policy's part of the decision.
    fn approve(&self, Secret { spec, .. }: &Secret) -> Result<(), Refusal> {
        let (name, Some(target)) = (&spec.name, &self.purpose.target) else { return Ok(()) };
        if !self.purpose.tls && !spec.plaintext.iter().any(|pattern| pattern.matches(target)) {
            let remedy = format!(
                "use https, or permit it with plaintext = true or --secret {name}@http://{target}"
            );
            return Err(Refusal::new(format!("{name} is not sent over plain HTTP: {remedy}")));
        }
        match &spec.requests {
            Some(approved) if !self.purpose.is_among(approved) => Err(Refusal::new(format!(
                "this request is not among the requests approved for {name}"
            ))),
            _ => Ok(()),
        }
    }

    /// The secret as the store has it now, if its scope covers this call.
    fn stored_for_call(
        &self,
        ledger: &StoreAccess,
        secret: &Secret,
        places: &[Place],
    ) -> Result<Stored, Refusal> {
        ledger.store.check_identity()?;
        let gone = || refusal(secret)("is no longer stored for this project".into());
        let stored = ledger.find(&secret.spec.name)?.ok_or_else(gone)?;
        stored.entry.check_scope(&self.purpose, places).map_err(refusal(secret))?;
        Ok(stored)
    }

    /// The count is committed before any value is sent, so a crash can lose a use but not add one.
    fn draw_stored(&self, ledger: &StoreAccess) -> Result<Vec<(usize, Arc<Value>)>, Refusal> {
        let store = &ledger.store;
        let is_counted = |(_, secret): (_, &Secret)| {
            let stored = ledger.find(&secret.spec.name).ok().flatten();
            stored.is_none_or(|stored| stored.entry.limits.max_uses.is_some())
        };
        store.change(self.stored().any(is_counted), || {
            let (attempt, now) = (self.attempt(ledger, None), Moment::now());
            let draw = |(index, secret): (usize, &Secret)| {
                let name = &secret.spec.name;
                let mut stored = self.stored_for_call(ledger, secret, &self.wanted[&index])?;
                stored.entry.check(now).map_err(refusal(secret))?;
                stored.entry.limits.spend(now);
                store.edit(&stored).and_then(|()| store.record(&stored, &attempt))?;
                let value = self.vault.learn(secret, store.value(&stored)?);
                Ok((index, value.map_err(|cause| Refusal::new(format!("{name}: {cause}")))?))
            };
            self.stored().map(draw).collect()
        })
    }

    fn attempt(&self, ledger: &StoreAccess, refusal: Option<&Refusal>) -> Attempt {
        let Purpose { target, methods, path, .. } = &*self.purpose;
        let target = target.as_ref().map(Target::to_string).unwrap_or_default();
        let mut texts = [methods.first().cloned().unwrap_or_default(), target, path.clone()];
        let mut reason = refusal.map(|refusal| refusal.reason.clone());
        texts.iter_mut().chain(&mut reason).for_each(|text| self.vault.redact_all(text));
        let [method, target, path] = texts;
        let request = format!("{method:.20} {target}{path:.LONGEST_PATH$}");
        Attempt { time: Timestamp::now(), run: ledger.run.clone(), request, reason }
    }
}

/// Checks the limits that this run keeps itself: the policy's, and those of a key for this run only.
fn check_in_run(allowance: &UsageLimits, secret: &Secret, now: Moment) -> Result<(), Refusal> {
    let given = || secret.run_entry().map_or(Ok(()), |entry| lock(entry).check(now));
    allowance.check(now).and_then(|()| given()).map_err(refusal(secret))
}

fn refusal(secret: &Secret) -> impl Fn(String) -> Refusal {
    |words| Refusal::new(format!("{} {words}", secret.spec.name))
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        Self::new(format!("the secret store cannot be used: {error}").replace('\n', "; "))
    }
}
