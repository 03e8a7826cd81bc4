//! A login as its client needs it: look-alikes for the tokens, and the details around them.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use netpolicy::{Pattern, Target};
use zeroize::Zeroizing;

use super::jwt::Jwt;
use super::set::{LOGIN_MARK, Token, TokenKind, TokenSet};
use crate::Name;
use crate::store::{Durability, Entry, Error, Projects, Store};

/// Where the tokens of one login come from, and where they may go.
#[derive(Clone)]
pub struct LoginSpec {
    /// The name that it is stored under, such as `login:claude`.
    pub name: Name,
    /// The hosts whose token responses are this login's.
    pub issuers: Vec<Pattern>,
    /// The hosts that get the access token.
    pub hosts: Vec<Pattern>,
    /// True for one login that serves all projects.
    pub is_shared: bool,
    /// The URL of the MCP server that the login is for. A login for another URL is not used.
    pub server: Option<String>,
    /// The field of a response in which one of `hosts` hands out an API key.
    pub key_field: Option<String>,
}

impl LoginSpec {
    /// True if the token responses of `target` are this login's. An MCP server names its issuer only when
    /// it is asked, and its login is in a vault that only the gateway uses.
    pub(crate) fn is_issuer(&self, target: &Target) -> bool {
        self.server.is_some() || self.issuers.iter().any(|issuer| issuer.matches(target))
    }
}

/// True for the look-alike of a login's token, unless that is a JWT.
pub fn is_login_lookalike(text: &str) -> bool {
    text.ends_with(LOGIN_MARK)
}

/// A stored login. It has no real token.
pub struct SavedLogin {
    /// Its scope and its state.
    pub entry: Entry,
    /// The newest look-alike of each token.
    pub lookalikes: BTreeMap<TokenKind, String>,
    /// When the access token expires, if its issuer has said so.
    pub expires: Option<Timestamp>,
    /// What [`Store::set_login_details`] has stored.
    pub details: serde_json::Value,
}

/// A login that was found in a file.
pub struct LoginTokens {
    /// The real tokens.
    pub values: BTreeMap<TokenKind, Zeroizing<String>>,
    /// When the access token expires.
    pub expires: Option<Timestamp>,
    /// The URL at which it is refreshed.
    pub issuer: String,
    /// The account's ID and its name, if the file has them.
    pub account: Option<(String, String)>,
    /// What its client needs besides the tokens.
    pub details: serde_json::Value,
}

impl Store {
    /// Returns the login that a run in `workspace` gets. It may have been revoked.
    pub fn login(
        &self,
        spec: &LoginSpec,
        workspace: Option<&Path>,
    ) -> Result<Option<SavedLogin>, Error> {
        let Some(stored) = self.find(&spec.name, workspace)? else { return Ok(None) };
        let TokenSet { tokens, details, server, .. } = self.tokens(&stored)?;
        let newest = |token: &Token| Some((token.kind, token.lookalikes.last()?.clone()));
        let access = tokens.iter().find(|token| token.kind == TokenKind::Access);
        Ok((server == spec.server).then(|| SavedLogin {
            lookalikes: tokens.iter().filter_map(newest).collect(),
            expires: access.and_then(|token| token.expires),
            entry: stored.entry,
            details,
        }))
    }

    /// Replaces the details of the login that a run in `workspace` gets.
    pub fn set_login_details(
        &self,
        name: &Name,
        workspace: Option<&Path>,
        details: serde_json::Value,
    ) -> Result<(), Error> {
        self.transaction(Durability::PowerLoss, || {
            let Some(stored) = self.find(name, workspace)? else { return Ok(()) };
            self.replace_tokens(&stored, &TokenSet { details, ..self.tokens(&stored)? })
        })
    }

    /// Stores a login that was found in a project's private home. With `may_share`, it serves all
    /// projects if there is no such login yet. Otherwise it serves this project. Returns whom it serves.
    pub fn adopt_login(
        &self,
        spec: &LoginSpec,
        workspace: &Path,
        may_share: bool,
        LoginTokens { values, expires, issuer, account, details }: LoginTokens,
    ) -> Result<Projects, Error> {
        let identity = values.get(&TokenKind::Identity).and_then(|token| Jwt::parse(token));
        let claimed = identity.and_then(|jwt| {
            Some((jwt.text("sub")?.to_owned(), jwt.text("email").or(jwt.text("sub"))?.to_owned()))
        });
        let (account_id, account) = claimed.or(account).unzip();
        let mut set = TokenSet { account_id, details, ..TokenSet::default() };
        for (kind, value) in &values {
            let token = set.tokens.push_mut(Token::new(*kind, issuer.clone())?);
            token.expires = expires.filter(|_| *kind == TokenKind::Access);
            token.set_value(value, true, &[])?;
        }
        let entry = Entry { hosts: spec.hosts.clone(), account, ..Entry::default() };
        let projects = self.transaction(Durability::PowerLoss, || {
            let is_first = may_share && self.find(&spec.name, None)?.is_none();
            let projects = Projects::of((!is_first).then_some(workspace));
            self.set_tokens(&spec.name, &projects, &entry, &set).map(|()| projects)
        })?;
        self.note_token_change()?;
        Ok(projects)
    }
}
