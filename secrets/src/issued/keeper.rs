//! Takes the tokens out of one response, stores them, and puts look-alikes in their place.

use std::fs::File;
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::audience;
use super::fields::Document;
use super::jwt::Jwt;
use super::set::{Token, TokenKind, TokenSet, digest_of};
use super::shape::{self, Expectation, FoundToken};
use crate::store::{self, Durability, Entry, Projects, Store};
use crate::{Name, Value};

/// How many of a rotated secret's earlier values are remembered, besides the first.
const MAX_REPLACED_VALUES: usize = 16;

/// Knows all about a request that decides what becomes of the tokens in its response. It needs only
/// the store, so it can be sent to another process. [`Call::keeper`](crate::Call::keeper) makes one.
#[derive(Clone, Serialize, Deserialize)]
pub struct Keeper {
    #[serde(with = "common::any_path")]
    pub(crate) store: PathBuf,
    #[serde(with = "common::any_path::optional")]
    pub(crate) project: Option<PathBuf>,
    /// The name that the tokens are stored under.
    pub(crate) name: Name,
    pub(crate) purpose: Purpose,
    /// The request's URL, without its query.
    pub(crate) issuer: String,
    pub(crate) is_token_request: bool,
    /// The refresh token that the request has spent.
    pub(crate) replaced: Option<Replaced>,
    /// The hosts that the policy gives these tokens, for listing them.
    pub(crate) hosts: Vec<String>,
    /// The values of the host's declared secrets. One that it repeats is scrubbed, and is no new token.
    pub(crate) secrets: Vec<Zeroizing<String>>,
    /// The digests of the tokens that the client has sent itself.
    pub(crate) known: Vec<String>,
    pub(crate) key_field: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// Each token is added to the project's others.
    Tokens { parents: Vec<String>, is_foreign: bool },
    /// The tokens replace the login's.
    Login { is_shared: bool, server: Option<String> },
    /// The login is exchanged for an API key.
    LoginKey,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Replaced {
    Token { id: String },
    Secret { name: Name, digest: String, placeholder: String },
}

/// A response whose tokens are in the store.
#[derive(Serialize, Deserialize)]
pub struct Kept {
    /// The body for the client.
    pub body: Vec<u8>,
    /// What the tokens are stored under.
    pub name: Name,
    /// The hosts that may get them.
    pub hosts: Vec<String>,
}

/// Why a response with tokens is withheld from its client.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum KeepError {
    #[error("its token cannot be kept outside, as the secret store cannot be used: {}", .0.to_string().replace('\n', "; "))]
    Store(#[from] store::Error),
    #[error(
        "its token cannot be kept outside, as the response is too long or in an unknown format"
    )]
    Unreadable,
    #[error(
        "the login is not for the account of the stored {name}; to change accounts, first run outside: sandbox secret rm {name}"
    )]
    OtherAccount { name: Name },
}

impl Keeper {
    /// The name that the tokens would be stored under.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// True if the request spends a refresh token, whose successor must not be lost.
    pub fn is_refresh(&self) -> bool {
        self.replaced.is_some()
    }

    /// Opens the file that must be locked from before a refresh token is read until its successor is
    /// stored. An issuer may end a login if two runs spend the same token.
    pub fn refresh_lock(&self) -> Result<File, store::Error> {
        Store::open_or_create(&self.store)?.lock_file(&self.name)
    }

    /// Stores the tokens in a successful response. Returns `None` if it has none.
    pub fn keep(&self, body: &[u8]) -> Result<Option<Kept>, KeepError> {
        let Some(document) = shape::may_have_token(body).then(|| Document::parse(body)).flatten()
        else {
            return self.check_passed_over(body).map(|()| None);
        };
        let mut found = shape::find_tokens(&document, self.expectation());
        if found.is_empty() {
            return self.check_passed_over(body).map(|()| None);
        }
        found.retain(|FoundToken { field, .. }| {
            !self.secrets.contains(&field.value) && !self.known.contains(&digest_of(&field.value))
        });
        if found.is_empty() {
            return Ok(None);
        }
        let is_lasting = found.iter().any(|token| token.expires.is_none());
        let durability = if is_lasting { Durability::PowerLoss } else { Durability::Crash };
        let store = Store::open_or_create(&self.store)?;
        let (lookalikes, hosts) =
            store.transaction(durability, || self.store_all(&store, &document, &found))?;
        store.note_token_change()?;
        // Some hosts repeat a token under a second name.
        let body = document.rewrite(|field| {
            let index = found.iter().position(|token| token.field.value == field.value)?;
            Some(&lookalikes[index])
        });
        Ok(Some(Kept { body, name: self.name.clone(), hosts }))
    }

    /// A quick test that spares most responses the call of [`Keeper::keep`].
    pub fn may_keep(&self, body: &[u8]) -> bool {
        shape::may_have_token(body)
            && (self.is_token_request
                || Document::parse(body).is_some_and(|document| {
                    !shape::find_tokens(&document, self.expectation()).is_empty()
                }))
    }

    /// Fails if `body` has a token in a form that cannot be read, and the request has asked for one.
    fn check_passed_over(&self, body: &[u8]) -> Result<(), KeepError> {
        let is_read = || {
            Document::parse(body)
                .is_some_and(|document| document.get(0, &["access_token", "error"]).is_some())
        };
        match self.is_token_request && memchr::memmem::find(body, b"access_token").is_some() {
            true if !is_read() => Err(KeepError::Unreadable),
            _ => Ok(()),
        }
    }

    /// Takes note of an error response. Returns true if it says that a login has ended for good.
    pub fn note_failure(&self, body: &[u8]) -> Result<bool, store::Error> {
        let has = |word: &str| memchr::memmem::find(body, word.as_bytes()).is_some();
        let has_ended = self.is_refresh() && (has("invalid_grant") || has("refresh_token_"));
        if !has_ended || !matches!(self.purpose, Purpose::Login { .. }) {
            return Ok(false);
        }
        let store = Store::open_or_create(&self.store)?;
        store.transaction(Durability::Crash, || {
            let Some(mut stored) = store.find(&self.name, self.project.as_deref())? else {
                return Ok(false);
            };
            stored.entry.rejected.get_or_insert(Timestamp::now());
            store.edit(&stored).map(|()| true)
        })
    }

    fn expectation(&self) -> Expectation<'_> {
        Expectation {
            is_token_request: self.is_token_request,
            key_field: self.key_field.as_deref(),
        }
    }

    /// Returns a look-alike for each of `found`, and the hosts of the set.
    fn store_all(
        &self,
        store: &Store,
        document: &Document<'_>,
        found: &[FoundToken<'_>],
    ) -> Result<(Vec<String>, Vec<String>), KeepError> {
        let (projects, mut entry, mut set) = self.load(store)?;
        if let Purpose::Login { is_shared, server } = &self.purpose {
            if !self.is_refresh() {
                self.begin_login(&mut entry, &mut set, document, *is_shared)?;
                set.server = server.clone();
            } else if let (Some(own), Some((id, _))) = (&set.account_id, shape::account(document))
                && *is_shared
                && *own != id
            {
                return Err(KeepError::OtherAccount { name: self.name.clone() });
            }
            entry.rejected = None;
        }
        // The user has removed the token, or revoked its secret, while it was being refreshed.
        let is_gone = matches!(&self.replaced, Some(Replaced::Token { id })
            if set.tokens.iter().all(|token| token.id != *id));
        let mut lookalikes = Vec::new();
        for token in found {
            lookalikes.push(match &self.replaced {
                Some(Replaced::Secret { name, digest, placeholder })
                    if token.kind == TokenKind::Refresh =>
                {
                    self.rotate_secret(store, name, digest, &token.field.value)?;
                    placeholder.clone()
                }
                // An exchange adds a key to the login, and replaces none of its tokens.
                _ if matches!(self.purpose, Purpose::LoginKey)
                    && matches!(token.kind, TokenKind::Refresh | TokenKind::Identity) =>
                {
                    let mut dropped = TokenSet::default();
                    self.add_token(&mut dropped, document, token).map_err(store::Error::from)?
                }
                _ => self.add_token(&mut set, document, token).map_err(store::Error::from)?,
            });
        }
        if let Purpose::Tokens { .. } = self.purpose {
            set.prune();
        }
        let audiences = set.tokens.iter().flat_map(|token| &token.audience);
        entry.hosts.clear();
        for host in self.hosts.iter().chain(audiences).flat_map(|host| host.parse()) {
            if !entry.hosts.iter().any(|listed| listed.covers(&host)) {
                entry.hosts.retain(|listed| !host.covers(listed));
                entry.hosts.push(host);
            }
        }
        if !is_gone {
            store.set_tokens(&self.name, &projects, &entry, &set)?;
        }
        Ok((lookalikes, entry.hosts.iter().map(ToString::to_string).collect()))
    }

    /// The stored set, or one with no tokens if there is none or the user has revoked it.
    fn load(&self, store: &Store) -> Result<(Projects, Entry, TokenSet), store::Error> {
        let own = Projects::of(self.project.as_deref());
        let is_shared = !matches!(
            self.purpose,
            Purpose::Tokens { .. } | Purpose::Login { is_shared: false, .. }
        );
        // A successor must go into the set that the spent token came from.
        let is_in_place = is_shared || matches!(self.replaced, Some(Replaced::Token { .. }));
        let owners = store.owners(&self.name)?;
        let projects = match owners.iter().find(|owners| owners.overlaps(&own)) {
            Some(owners) if is_in_place => owners.clone(),
            None if is_shared || is_in_place && owners.contains(&Projects::All) => Projects::All,
            _ => own,
        };
        let stored = store.find(&self.name, projects.each()[0])?;
        let Some(stored) = stored.filter(|_| owners.contains(&projects)) else {
            return Ok((projects, Entry::default(), TokenSet::default()));
        };
        // A refresh or an exchange that was under way must not lift a revocation.
        let was_under_way = self.is_refresh() || matches!(self.purpose, Purpose::LoginKey);
        let set = store.tokens(&stored)?;
        Ok(match stored.entry.revoked.is_none() || was_under_way {
            true => (projects, stored.entry, set),
            // The account stays, because a user revokes a login just when a command is suspect.
            false => {
                // An account that is not known becomes one that no login has.
                let account_id = Some(set.account_id.unwrap_or_default());
                let set = TokenSet { account_id, ..TokenSet::default() };
                (projects, Entry::default(), set)
            }
        })
    }

    /// A shared login serves all projects. If a command could replace it with its own author's, every
    /// later conversation would go to that account.
    fn begin_login(
        &self,
        entry: &mut Entry,
        set: &mut TokenSet,
        document: &Document<'_>,
        is_shared: bool,
    ) -> Result<(), KeepError> {
        let (id, shown) = shape::account(document).unzip();
        let is_same_account = match &set.account_id {
            Some(_) => id == set.account_id,
            None => set.tokens.is_empty(),
        };
        if is_shared && !is_same_account {
            return Err(KeepError::OtherAccount { name: self.name.clone() });
        }
        if !is_shared {
            *set = TokenSet::default();
        }
        set.details.take();
        (set.account_id, entry.account, entry.set) = (id, shown, Timestamp::now());
        Ok(())
    }

    fn add_token(
        &self,
        set: &mut TokenSet,
        document: &Document<'_>,
        FoundToken { kind, field, expires }: &FoundToken<'_>,
    ) -> std::io::Result<String> {
        let kind = match (&self.purpose, kind) {
            (Purpose::LoginKey, TokenKind::Access) => TokenKind::ApiKey,
            _ => *kind,
        };
        let is_same = |token: &Token| match (&self.purpose, &self.replaced) {
            _ if token.kind != kind => false,
            (Purpose::Tokens { .. }, Some(Replaced::Token { id })) if token.id == *id => true,
            (Purpose::Tokens { .. }, _) => token.value == field.value,
            _ => true,
        };
        let token = set.touch(is_same, || Token::new(kind, self.issuer.clone()))?;
        token.expires = expires.filter(|_| kind != TokenKind::ApiKey);
        token.issuer = self.issuer.clone();
        if let Purpose::Tokens { parents, is_foreign } = &self.purpose {
            (token.parents, token.is_foreign) = (parents.clone(), *is_foreign);
            token.audience = audience::named_hosts(document, Jwt::parse(&field.value).as_ref());
        }
        token.set_value(
            &field.value,
            !matches!(self.purpose, Purpose::Tokens { .. }),
            &self.secrets,
        )
    }

    /// A declared secret was the refresh token, and its issuer has replaced it. A stored secret gets
    /// the new value now. For any other, the new value is stored for whoever still reads the old one.
    fn rotate_secret(
        &self,
        store: &Store,
        name: &Name,
        digest: &str,
        new: &str,
    ) -> Result<(), store::Error> {
        if let Some(stored) = store.find(name, self.project.as_deref())?
            && digest_of(store.value(&stored)?.expose()) == digest
            && let Ok(value) = Value::new(new.as_bytes())
        {
            return store.replace_value(&stored, &value);
        }
        let name = Name::of_rotated(name);
        let stored = store.find(&name, None)?;
        let mut set =
            stored.as_ref().map(|stored| store.tokens(stored)).transpose()?.unwrap_or_default();
        let is_spent = |token: &Token| digest_of(&token.value) == digest;
        let token = set.touch(is_spent, || Token::new(TokenKind::Refresh, self.issuer.clone()))?;
        token.value = new.to_owned().into();
        token.replaces.push(digest.into());
        // The first stays, because a variable goes on holding that value.
        if token.replaces.len() > MAX_REPLACED_VALUES {
            token.replaces.remove(1);
        }
        set.prune();
        let hosts = self.hosts.iter().flat_map(|host| host.parse()).collect();
        store.set_tokens(&name, &Projects::All, &Entry { hosts, ..Entry::default() }, &set)
    }
}
