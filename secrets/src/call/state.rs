//! What is known about one request: the secrets that it asks for, and those that it has been given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use common::lock;

use super::grant::TokenRequest;
use crate::search::Finder;
use crate::sigv4::Signer;
use crate::vault::{Derived, HostSecrets, Issued, Secret, any_matches};
use crate::{Limits, Name, Place, RequestInfo, Scrubber, TokenKind, Value, Vault};

/// The last segment of a path at which an issuer inspects or ends a token has one of these words.
const MANAGEMENT_WORDS: [&str; 5] = ["introspect", "logout", "revoc", "revoke", "tokeninfo"];

/// One request's use of the [`Vault`]. The proxy takes these steps:
///
/// 1. [`Call::body_need`] says how much of the body to read first.
/// 2. [`Call::masked_keys`], [`Call::leak_check`], [`Call::check_credentials`] and
///    [`Call::write_back_check`] examine the request as it came.
/// 3. [`Call::rewrite`], on a copy of the request, is a dry run. It finds the secrets that the
///    request asks for, and finds errors before a use is spent.
/// 4. [`Call::acquire_secrets`] checks the rules, spends a use, and takes the values.
/// 5. [`Call::rewrite`] now swaps the values in. A body that streams goes through
///    [`Call::body_filter`], and a WebSocket through [`Call::frame_filter`].
/// 6. [`Call::keeper`] takes the tokens that the response issues, and [`Call::scrubber`] cleans it.
///
/// Each `usize` in its fields is a secret's index in the vault.
#[derive(Clone)]
pub struct Call {
    pub(crate) vault: Arc<Vault>,
    /// Finds the placeholders that the vault had when the request came.
    pub(super) placeholders: Arc<Finder>,
    pub(super) request: Arc<RequestInfo>,
    /// The secrets that the request asks for and has not acquired, each with the places it is for.
    pub(super) wanted: BTreeMap<usize, Vec<Place>>,
    pub(super) acquired: BTreeMap<usize, Arc<Value>>,
    /// The secrets whose placeholder is in the request and travels unchanged.
    pub(super) unswapped: BTreeSet<usize>,
    /// The credentials that this request has computed from a value. They are scrubbed too.
    pub(super) derived: Vec<Derived>,
    /// Set if a placeholder has signed the request for AWS.
    pub(super) signer: Option<Signer>,
    /// Every secret that this call or any clone of it has acquired, in this WebSocket message or an
    /// earlier one.
    pub(super) used: Arc<Mutex<BTreeSet<usize>>>,
    /// Set once a request to a host whose tokens are kept has been examined.
    pub(super) token_request: Option<Arc<TokenRequest>>,
    /// Read it through [`Call::host_secrets`], since it can go out of date.
    host: Arc<HostSecrets>,
}

impl Call {
    /// Starts a call for `request`. It has no value yet.
    pub fn new(vault: Arc<Vault>, request: RequestInfo) -> Self {
        Self {
            placeholders: vault.placeholder_finder(),
            host: vault.host_secrets(&request.target),
            vault,
            request: Arc::new(request),
            wanted: BTreeMap::new(),
            acquired: BTreeMap::new(),
            unswapped: BTreeSet::new(),
            derived: Vec::new(),
            signer: None,
            used: Arc::default(),
            token_request: None,
        }
    }

    /// Lets the call find the placeholders that the vault has got since it was started.
    pub fn update_placeholders(&mut self) {
        self.placeholders = self.vault.placeholder_finder();
    }

    /// The request that the call was started for.
    pub fn request(&self) -> &Arc<RequestInfo> {
        &self.request
    }

    /// True if acquiring, checking or recording may wait for a disk or a command. Async code must
    /// then run those methods on a blocking thread.
    pub fn may_block(&self) -> bool {
        self.vault.may_block()
    }

    /// True if the request's host has a secret, or is to get tokens or issue them.
    pub fn host_has_secrets(&self) -> bool {
        let host = self.host_secrets();
        !host.indices.is_empty() || host.awaits_tokens
    }

    /// True if the request may carry no credential from outside this run.
    pub fn is_exclusive(&self) -> bool {
        self.request.target.is_some() && self.host_secrets().is_exclusive
    }

    /// True if a placeholder has signed the request for AWS.
    pub fn is_signed(&self) -> bool {
        self.signer.is_some()
    }

    /// True if the request asks for a secret that [`Call::acquire_secrets`] has not given it yet.
    pub fn wants_secrets(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// True if the call has used a secret that has limits or can be revoked. Such a call must be
    /// checked with [`Call::check_still_valid`] while it lasts.
    pub fn uses_limited_secret(&self) -> bool {
        lock(&self.used).iter().map(|&index| &self.vault.secrets[index]).any(|secret| {
            let Limits { expires, max_uses, rate } = secret.spec.limits;
            let has_limits = expires.is_some() || max_uses.is_some() || rate.is_some();
            has_limits || secret.is_stored() || secret.run_entry().is_some()
        })
    }

    /// The names of the secrets that the call has used or asks for.
    pub fn secret_names(&self) -> Vec<String> {
        self.names(&self.secret_indices())
    }

    pub(super) fn secret_indices(&self) -> BTreeSet<usize> {
        lock(&self.used).iter().chain(self.wanted.keys()).copied().collect()
    }

    /// The names of the secrets whose placeholder travels unchanged, because the host or the place
    /// is not one of the secret's.
    pub fn unswapped(&self) -> Vec<String> {
        self.names(
            &(&self.unswapped
                - &self
                    .secret_indices()
                    .into_iter()
                    .filter(|&index| self.vault.secrets[index].issued().is_some())
                    .collect()),
        )
    }

    /// Returns a scrubber for the response, or `None` if the host has no secret.
    pub fn scrubber(&self) -> Option<Scrubber> {
        self.host_has_secrets()
            .then(|| Scrubber::new(self.vault.clone(), self.host_secrets(), &self.derived))
    }

    pub(super) fn host_secrets(&self) -> Arc<HostSecrets> {
        if self.host.membership == self.vault.membership() {
            self.host.clone()
        } else {
            self.vault.host_secrets(&self.request.target)
        }
    }

    /// The secrets of the request's host, with their indices.
    pub(super) fn secrets_of_host(&self) -> impl Iterator<Item = (usize, &Secret)> {
        let host = self.host_secrets();
        let indices = (0..host.indices.len()).map(move |at| host.indices[at]);
        indices.map(|index| (index, &self.vault.secrets[index]))
    }

    /// True if the secret may go to the request's host.
    pub(super) fn may_use(&self, index: usize) -> bool {
        let secret = &self.vault.secrets[index];
        self.request.target.as_ref().is_none_or(|target| secret.spec.is_for(target))
            && secret.issued().is_none_or(|issued| {
                !(secret.is_retired() || issued.is_foreign && self.is_exclusive())
            })
    }

    /// True if the secret may go to the request's host, and may be swapped in `place`.
    pub(super) fn may_swap(&self, index: usize, place: &Place) -> bool {
        let secret = &self.vault.secrets[index];
        let is_in_reach =
            |issued: &Issued| issued.kind != TokenKind::Refresh || self.is_issuers_endpoint(issued);
        self.may_use(index)
            && self.may_spend(index)
            && secret.spec.allows_place(place)
            && secret.issued().is_none_or(is_in_reach)
    }

    /// True if the request goes to where `issued` came from, or to where its issuer ends tokens.
    pub(super) fn is_issuers_endpoint(&self, issued: &Issued) -> bool {
        let is_issuer = |target| {
            // A login may be refreshed at another of its vendor's hosts.
            let login = self.vault.tokens.as_ref().and_then(|tokens| tokens.login_at(target));
            *target == issued.issuer.target
                || issued.is_login && login.is_some_and(|login| any_matches(&login.issuers, target))
        };
        self.request.target.as_ref().is_some_and(is_issuer)
            && (last_segment(&self.request.path) == last_segment(&issued.issuer.path)
                || self.is_management_path())
    }

    pub(super) fn is_management_path(&self) -> bool {
        MANAGEMENT_WORDS.iter().any(|word| last_segment(&self.request.path).contains(word))
    }

    /// True if any of the host's secrets may be swapped in `place`.
    pub(super) fn swaps_in(&self, place: &Place) -> bool {
        match place {
            Place::Body => self.host_secrets().swaps_in_body,
            _ => self.secrets_of_host().any(|(_, secret)| secret.spec.allows_place(place)),
        }
    }

    /// Notes that the request needs a secret in `place`.
    pub(super) fn want(&mut self, index: usize, place: &Place) {
        if self.acquired.contains_key(&index) {
            return;
        }
        let places = self.wanted.entry(index).or_default();
        if !places.contains(place) {
            places.push(place.clone());
        }
    }

    pub(super) fn name(&self, index: usize) -> &Name {
        &self.vault.secrets[index].spec.name
    }

    fn names(&self, indices: &BTreeSet<usize>) -> Vec<String> {
        let mut names = Vec::new();
        // A login's tokens share one name.
        for name in indices.iter().map(|&index| self.name(index).to_string()) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }
}

pub(super) fn last_segment(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}
