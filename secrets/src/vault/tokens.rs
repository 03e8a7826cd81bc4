//! Loads issued tokens and logins from the store into a vault, where each look-alike is a secret.
//!
//! Runs share tokens through the store: two runs of a project share the files in which programs save
//! them, and all runs of an agent share its login.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering;

use common::lock;
use netpolicy::{Host, HttpUrl, Pattern, Target};

use super::secret::{Issued, Secret, StoreAccess};
use super::state::Vault;
use super::token_settings::{Tokens, any_matches};
use crate::issued::{Token, TokenKind, TokenSet, related_hosts};
use crate::store::{self, Store, token_version};
use crate::{LoginSpec, Name, Place, Placeholder, SecretSpec, Value};

/// A token that this run may use, with the rules for it.
struct Usable {
    spec: SecretSpec,
    token: Token,
    issuer: HttpUrl,
    is_login: bool,
}

impl Vault {
    /// True if a token in the store has changed since [`Vault::read_tokens`] was last called.
    pub fn has_stale_tokens(&self) -> bool {
        self.tokens.as_ref().is_some_and(|tokens| {
            token_version(&tokens.settings.store) != tokens.read_version.load(Ordering::Acquire)
        })
    }

    /// Makes the vault agree with the store's tokens. It waits for the disk.
    pub fn read_tokens(&self) -> Result<(), store::Error> {
        let Some(tokens) = &self.tokens else { return Ok(()) };
        let (_reading, settings) = (lock(&tokens.reading), &tokens.settings);
        // The version is read first, so that a change in between is read again.
        let version = token_version(&settings.store);
        if self.store.get().is_none() {
            let Some(store) = Store::open(&settings.store)? else { return Ok(()) };
            let (run, project) = (settings.run.clone(), settings.project.clone());
            self.store.get_or_init(|| Mutex::new(StoreAccess { store, run, project }));
        }
        let mut usable = Vec::new();
        for (name, set) in self.stored_sets(tokens)? {
            match settings.logins.iter().find(|login| login.name == name) {
                Some(login) => usable.extend(login_tokens(login, set)),
                None => usable.extend(
                    set.tokens.into_iter().filter_map(|token| self.if_usable(&name, token)),
                ),
            }
        }
        self.install(usable);
        tokens.read_version.store(version, Ordering::Release);
        Ok(())
    }

    /// True if the tokens in responses from `target` are kept outside.
    pub(crate) fn keeps_tokens_of(&self, target: &Target) -> bool {
        let mut secrets = self.declared().filter(|secret| secret.spec.is_or_lends_to(target));
        self.tokens.is_some() && secrets.all(|secret| secret.spec.keeps_tokens)
    }

    /// True if `target` gets tokens or issues them, even if the vault has none for it yet.
    pub(super) fn awaits_tokens(&self, target: &Target) -> bool {
        let Some(tokens) = &self.tokens else { return false };
        tokens.login_at(target).is_some()
            || any_matches(&tokens.settings.other_issuers, target)
            || self.declared().any(|secret| any_matches(&secret.spec.token_hosts, target))
    }

    /// True if `target` is named like a host that has issued a token, as `api.example.com` is like
    /// `auth.example.com`. The command may well send it that token's look-alike.
    pub(super) fn is_beside_an_issuer(&self, target: &Target) -> bool {
        fn domain(host: &Host) -> Option<Vec<&str>> {
            let Host::Name(name) = host else { return None };
            Some(name.as_str().rsplit('.').take(2).collect())
        }
        let mut issued = self.live().filter_map(|(_, secret)| secret.issued());
        issued.any(|token| {
            !token.is_login
                && domain(&token.issuer.target.host)
                    .is_some_and(|own| Some(own) == domain(&target.host))
        })
    }

    /// The hosts that get a token from `issuer`, besides those that the token itself names. `parents`
    /// are the secrets that it was issued for. With none, each of the issuer's secrets counts.
    pub(crate) fn token_spec(
        &self,
        name: &Name,
        issuer: &HttpUrl,
        parents: &[String],
    ) -> SecretSpec {
        let is_parent = |secret: &&Secret| match parents {
            [] => secret.spec.is_or_lends_to(&issuer.target),
            names => names.iter().any(|name| name == secret.spec.name.as_str()),
        };
        let parents = Vec::from_iter(self.declared().filter(is_parent).map(|secret| &secret.spec));
        let own = Vec::from_iter(issuer.target.to_string().parse::<Pattern>());
        let of_parents = parents.iter().flat_map(|spec| spec.hosts.iter().chain(&spec.token_hosts));
        let hosts = own.iter().chain(of_parents).cloned().chain(related_hosts(&issuer.target));
        let plaintext = parents
            .iter()
            .flat_map(|spec| &spec.plaintext)
            .chain(own.iter().filter(|_| !issuer.tls));
        // A policy names headers so that a host cannot be made to repeat the value.
        let named = Vec::from_iter(parents.iter().flat_map(|spec| spec.places()).cloned());
        let places = match !named.is_empty()
            && named.iter().all(|place| matches!(place, Place::Header(_)))
        {
            true => [named, vec![Place::Header(http::header::AUTHORIZATION)]].concat(),
            false => vec![Place::AnyHeader, Place::Query],
        };
        SecretSpec {
            hosts: hosts.collect(),
            plaintext: plaintext.cloned().collect(),
            places: Some(places),
            ..SecretSpec::new(name.clone())
        }
    }

    /// The store's sets that may concern this run. Values of rotated secrets are applied on the way.
    fn stored_sets(&self, tokens: &Tokens) -> Result<Vec<(Name, TokenSet)>, store::Error> {
        let (mut sets, mut successors) = (Vec::new(), HashMap::new());
        if let Some(access) = self.store.get().map(lock) {
            access.store.check_identity()?;
            for name in access.store.names()? {
                let is_rotated =
                    self.declared().any(|secret| Name::of_rotated(&secret.spec.name) == name);
                let is_login = tokens.settings.logins.iter().any(|login| login.name == name);
                let wanted = is_rotated || is_login || name.is_of_tokens();
                let Some(stored) = wanted.then(|| access.find(&name)).transpose()?.flatten() else {
                    continue;
                };
                let set = access.store.tokens(&stored)?;
                if !is_rotated {
                    sets.push((name, set));
                } else if stored.entry.revoked.is_none() {
                    for Token { replaces, value, .. } in set.tokens {
                        successors
                            .extend(replaces.into_iter().map(|digest| (digest, value.clone())));
                    }
                }
            }
        }
        *lock(&self.successors) = successors;
        self.declared().for_each(|secret| self.apply_successor(secret));
        Ok(sets)
    }

    /// Gives a rotated secret its new value, and writes that back to where the old one came from.
    fn apply_successor(&self, secret: &Secret) {
        let old = secret.current_value();
        if let Some(Ok(new)) = self.successor_of(&old).map(|new| self.set_value(secret, new)) {
            let is_written = secret.source().is_some_and(|source| source.write_back(&old, &new));
            lock(&self.rotated).insert(secret.spec.name.clone(), is_written);
        }
    }

    /// A token is usable while the run has the secrets that it was issued for.
    fn if_usable(&self, name: &Name, token: Token) -> Option<Usable> {
        let issuer = HttpUrl::parse(&token.issuer)?;
        let is_declared =
            |name: &String| self.declared().any(|secret| secret.spec.name.as_str() == name);
        let has_source = match &token.parents[..] {
            [] => self.must_inspect(&issuer.target),
            parents => parents.iter().all(is_declared),
        };
        if !has_source || !self.keeps_tokens_of(&issuer.target) {
            return None;
        }
        let mut spec = self.token_spec(name, &issuer, &token.parents);
        spec.hosts.extend(token.audience.iter().flat_map(|host| host.parse()));
        Some(Usable::new(spec, token, issuer, false))
    }

    /// Adds the new look-alikes, updates the values, and retires the tokens that are gone.
    fn install(&self, usable: Vec<Usable>) {
        // It keeps out other writers, and every call that would acquire a secret.
        let mut usage = lock(&self.usage);
        let ids = HashSet::<&str>::from_iter(usable.iter().map(|usable| usable.token.id.as_str()));
        let mut by_token = HashMap::<&str, Vec<&Secret>>::new();
        for (secret, issued) in
            self.live().filter_map(|(_, secret)| Some((secret, secret.issued()?)))
        {
            match ids.contains(issued.id.as_str()) {
                true => by_token.entry(&issued.id).or_default().push(secret),
                false => secret.retire(),
            }
        }
        for Usable { spec, token, issuer, is_login } in &usable {
            let mut secrets = by_token.remove(token.id.as_str()).unwrap_or_default();
            for lookalike in &token.lookalikes {
                if secrets.iter().all(|secret| secret.placeholder != *lookalike)
                    && self.secrets.len() < self.secrets.capacity()
                {
                    let spec = SecretSpec {
                        placeholder: Placeholder::Given(lookalike.clone()),
                        ..spec.clone()
                    };
                    let issued = Issued::new(token, issuer.clone(), *is_login);
                    usage.push(Default::default());
                    self.secrets.push(Secret::for_token(spec, Value::exact(&token.value), issued));
                    secrets.push(&self.secrets[self.secrets.len() - 1]);
                }
            }
            for (age, secret) in secrets.iter().rev().enumerate() {
                secret.set_token(Value::exact(&token.value), age);
            }
        }
        self.note_new_secrets();
    }
}

impl Usable {
    fn new(mut spec: SecretSpec, token: Token, issuer: HttpUrl, is_login: bool) -> Self {
        let header = |name: &'static str| Place::Header(http::HeaderName::from_static(name));
        match token.kind {
            TokenKind::Refresh => {
                spec.hosts.retain(|host| is_login || host.matches(&issuer.target));
                spec.places = Some(vec![Place::Query]);
            }
            TokenKind::AwsSecretKey => spec.places = Some(vec![Place::SigV4]),
            TokenKind::AwsSessionToken => {
                let headers = ["x-amz-security-token", "x-amz-s3session-token"].map(header);
                spec.places = Some([&headers[..], &[Place::Query]].concat());
            }
            TokenKind::ApiKey if is_login => {
                spec.places = Some(["authorization", "x-api-key"].map(header).into())
            }
            _ if is_login => spec.places = Some(vec![header("authorization")]),
            _ => {}
        }
        Self { spec, token, issuer, is_login }
    }
}

fn login_tokens(login: &LoginSpec, set: TokenSet) -> impl Iterator<Item = Usable> {
    let tokens = if set.server == login.server { set.tokens } else { Vec::new() };
    tokens.into_iter().filter_map(|token| {
        let issuer = HttpUrl::parse(&token.issuer)?;
        let hosts = match token.kind {
            TokenKind::Refresh => {
                issuer.target.to_string().parse().into_iter().chain(login.issuers.clone()).collect()
            }
            _ => [&login.issuers[..], &login.hosts].concat(),
        };
        // What stays on this machine needs no TLS.
        let plaintext =
            hosts.iter().filter(|host| host.localhost_port().is_some()).cloned().collect();
        let spec = SecretSpec { hosts, plaintext, ..SecretSpec::new(login.name.clone()) };
        Some(Usable::new(spec, token, issuer, true))
    })
}
