//! The tokens that are stored under one name. The store keeps them as JSON, encrypted like a secret's value.

use std::fs::File;
use std::io;

use jiff::{SignedDuration, Timestamp};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::jwt::Jwt;
use crate::Name;
use crate::lookalike::lookalike;
use crate::store::{Entry, Error, Projects, Store, StoredSecret};

/// How many tokens of each kind a set keeps. The oldest go first.
const MAX_TOKENS_OF_A_KIND: usize = 32;
/// A JWT gets a new look-alike with each value, and this many of them go on working in later runs.
const MAX_LOOKALIKES: usize = 4;
/// An expired token is kept for this long, so that its client gets the host's own answer to it.
const KEPT_AFTER_EXPIRY: SignedDuration = SignedDuration::from_hours(24);

/// Ends the look-alikes of a login, so that a file shows whether it holds those or real tokens.
pub(super) const LOGIN_MARK: &str = "SANDBOX";

/// What a token is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    /// It authorises requests.
    Access,
    /// Its issuer exchanges it for new tokens.
    Refresh,
    /// OpenID Connect's `id_token`.
    Identity,
    /// A lasting key that a login was exchanged for.
    ApiKey,
    /// It signs AWS requests.
    AwsSecretKey,
    /// It goes with an AWS secret key.
    AwsSessionToken,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TokenSet {
    /// The oldest is first.
    pub tokens: Vec<Token>,
    /// For a login: the issuer's ID for the account, if it gave one.
    pub account_id: Option<String>,
    /// For a login: the server that it is for, if the name does not settle that.
    pub server: Option<String>,
    /// For a login: what its client needs besides the tokens.
    pub details: serde_json::Value,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Token {
    /// It stays the same when the token is rotated.
    pub id: String,
    pub kind: TokenKind,
    pub value: Zeroizing<String>,
    /// The newest is last.
    pub lookalikes: Vec<String>,
    pub expires: Option<Timestamp>,
    /// The URL of the request that got the token, without its query.
    pub issuer: String,
    /// The hosts that the issuer has named for it.
    pub audience: Vec<String>,
    /// The names of the declared secrets that it was issued for. It works only while they do.
    pub parents: Vec<String>,
    /// True if it may be for somebody else's account, so that no exclusive host gets it.
    pub is_foreign: bool,
    /// For the new value of a declared secret: the digests of the values that it replaces.
    pub replaces: Vec<String>,
}

impl Token {
    /// Returns a token that has no value yet.
    pub(super) fn new(kind: TokenKind, issuer: String) -> io::Result<Self> {
        Ok(Self {
            id: hex::encode(common::random_bytes::<16>()?),
            kind,
            value: Zeroizing::default(),
            lookalikes: Vec::new(),
            expires: None,
            issuer,
            audience: Vec::new(),
            parents: Vec::new(),
            is_foreign: false,
            replaces: Vec::new(),
        })
    }

    /// Sets the value, and returns the look-alike to hand in for it, which has none of `secrets`.
    pub(super) fn set_value(
        &mut self,
        value: &str,
        is_of_login: bool,
        secrets: &[Zeroizing<String>],
    ) -> io::Result<String> {
        // Clients read the expiry from a JWT, so its look-alike must change with it.
        match Jwt::parse(value) {
            Some(jwt) if *self.value != value => self.lookalikes.push(jwt.lookalike(secrets)?),
            None if self.lookalikes.is_empty() => {
                let mark = if is_of_login { LOGIN_MARK } else { "" };
                let shape =
                    &value[..value.floor_char_boundary(value.len().saturating_sub(mark.len()))];
                self.lookalikes.push(lookalike(&self.id, shape) + mark);
            }
            _ => {}
        }
        self.lookalikes.drain(..self.lookalikes.len().saturating_sub(MAX_LOOKALIKES));
        self.value = value.to_owned().into();
        Ok(self.lookalikes.last().cloned().unwrap_or_default())
    }
}

impl TokenSet {
    /// Moves the first token that `is_wanted`, or else a new one, to the end, and returns it.
    pub(super) fn touch(
        &mut self,
        is_wanted: impl Fn(&Token) -> bool,
        new: impl FnOnce() -> io::Result<Token>,
    ) -> io::Result<&mut Token> {
        let token = match self.tokens.iter().position(is_wanted) {
            Some(index) => self.tokens.remove(index),
            None => new()?,
        };
        Ok(self.tokens.push_mut(token))
    }

    /// Drops the tokens that have long expired, and the oldest of each kind that has too many.
    pub(super) fn prune(&mut self) {
        let now = Timestamp::now();
        self.tokens.retain(|token| {
            token.expires.is_none_or(|expires| now.duration_since(expires) < KEPT_AFTER_EXPIRY)
        });
        for index in (0..self.tokens.len()).rev() {
            let same_kind = |token: &&Token| token.kind == self.tokens[index].kind;
            if self.tokens[index..].iter().filter(same_kind).count() > MAX_TOKENS_OF_A_KIND {
                self.tokens.remove(index);
            }
        }
    }
}

impl Store {
    pub(crate) fn tokens(&self, stored: &StoredSecret) -> Result<TokenSet, Error> {
        serde_json::from_slice(&self.unseal(stored)?)
            .or(Err(Error::DamagedSecret(stored.name.clone())))
    }

    pub(crate) fn set_tokens(
        &self,
        name: &Name,
        projects: &Projects,
        entry: &Entry,
        set: &TokenSet,
    ) -> Result<(), Error> {
        self.set_bytes(name, projects, entry, &Zeroizing::new(serde_json::to_vec(set)?))
    }

    pub(crate) fn replace_tokens(
        &self,
        stored: &StoredSecret,
        set: &TokenSet,
    ) -> Result<(), Error> {
        self.replace_bytes(stored, &Zeroizing::new(serde_json::to_vec(set)?))
    }

    /// Deletes the tokens that were issued for `secret` in these projects. They name it only by its name,
    /// and must not work again with another secret of that name.
    pub(crate) fn drop_tokens_of(
        &self,
        secret: &StoredSecret,
        projects: &Projects,
    ) -> Result<(), Error> {
        for name in self.names()?.iter().filter(|name| name.is_of_tokens()) {
            for owners in self.owners(name)? {
                let workspace = owners.each()[0];
                let is_affected = (*projects == Projects::All || projects.overlaps(&owners))
                    && self.find(&secret.name, workspace)?.is_some_and(|own| own.is(secret));
                // A set that cannot be read has no token that works.
                if let Some(stored) = self.find(name, workspace)?.filter(|_| is_affected)
                    && let Ok(mut set) = self.tokens(&stored)
                {
                    set.tokens.retain(|token| !token.parents.contains(&secret.name.to_string()));
                    match set.tokens.is_empty() {
                        true => self.remove(name, &owners)?,
                        false => self.replace_tokens(&stored, &set)?,
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) fn lock_file(&self, name: &Name) -> Result<File, Error> {
        self.private_file(&format!("refresh-{:.16}", digest_of(name.as_str())))
    }
}

/// Identifies a value without holding it.
pub(crate) fn digest_of(value: &str) -> String {
    hex::encode(digest(&SHA256, value.as_bytes()))
}
