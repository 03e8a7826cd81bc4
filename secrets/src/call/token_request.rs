//! Swaps issued tokens in the fields of a request's body, and works out what the response's tokens are.
//!
//! A token is never swapped in free text, where a host could store it or show it to a model. It is
//! swapped only as the whole value of a field that OAuth has for it.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::request::Parts;
use netpolicy::Target;
use zeroize::Zeroizing;

use super::grant::{SentSecret, TokenRequest};
use super::head::any_text;
use super::refusal::Refusal;
use super::state::{Call, last_segment};
use crate::issued::{Document, Format, Keeper, Purpose, Replaced, TokenKind, digest_of};
use crate::search::Scanned;
use crate::syntax::Syntax;
use crate::vault::{Issued, Secret};
use crate::{LoginSpec, MAX_TOKEN_RESPONSE_BYTES, Name, Place};

/// The fields in which an issuer takes a token back.
const TOKEN_FIELDS: [&str; 7] = [
    "access_token",
    "actor_token",
    "assertion",
    "id_token_hint",
    "refresh_token",
    "subject_token",
    "token",
];
/// The fields in which any of a token's hosts may take it, in a form.
const BEARER_FIELDS: [&str; 2] = ["access_token", "token"];

impl Call {
    /// True if the body must be read whole, since it may be for a token endpoint.
    pub(super) fn may_be_token_request(&self, head: &Parts) -> bool {
        let is_issuer =
            |login: &LoginSpec| self.target().is_some_and(|target| login.is_issuer(target));
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        head.method == http::Method::POST
            && self.keeps_tokens()
            && match Syntax::of_body(content_type.unwrap_or_default()) {
                Some(Syntax::Parameter) => true,
                Some(Syntax::Json) => {
                    last_segment(&self.request.path).contains("token")
                        || self.login().is_some_and(is_issuer) && self.is_management_path()
                        || self.issued_of_host().any(|issued| self.is_issuers_endpoint(issued))
                }
                _ => false,
            }
    }

    /// Reads what the body says about tokens. `body` is given if it was read whole.
    pub(super) fn note_token_request(&mut self, head: &Parts, body: Option<&[u8]>) {
        if !self.keeps_tokens() {
            return;
        }
        let query = head.uri.query().map(str::as_bytes).filter(|query| mentions_oauth(query));
        let text = body.filter(|body| body.len() <= MAX_TOKEN_RESPONSE_BYTES);
        let text = text.filter(|body| query.is_some() || mentions_oauth(body));
        let document = text.and_then(Document::parse);
        // A body that is not read could have anything in it.
        let is_opaque = match body {
            None => {
                head.method != http::Method::GET
                    && head.headers.get(CONTENT_LENGTH).is_none_or(|length| length != "0")
            }
            Some(body) => {
                body.len() > MAX_TOKEN_RESPONSE_BYTES
                    || !body.is_empty() && query.is_some() && document.is_none()
            }
        };
        let documents = document.into_iter().chain(query.and_then(Document::parse));
        let secret_in = |text: &str| {
            let index = self.secret_in(text)?;
            Some(SentSecret { index, is_login: self.vault.secrets[index].is_login() })
        };
        self.token_request =
            Some(Arc::new(TokenRequest::classify(documents, is_opaque, secret_in)));
    }

    /// Refuses the look-alike of a token at a host that the token is not meant for. That host would
    /// only reject it, and could not say why.
    pub(super) fn refuse_misdirected_token(&self, head: &Parts) -> Result<(), Refusal> {
        let Some(target) = self.target().filter(|_| self.vault.has_tokens()) else { return Ok(()) };
        let misdirected = any_text(head, |text| {
            let mut secrets =
                self.placeholders.find_all(text).map(|found| &self.vault.secrets[found.tag]);
            secrets.find(|secret| secret.issued().is_some() && !secret.spec.is_for(target))
        });
        let Some(secret) = misdirected else { return Ok(()) };
        let parent = secret.issued().and_then(|issued| issued.parents.first().cloned());
        let is_bound = secret
            .issued()
            .is_some_and(|issued| issued.is_login || issued.kind == TokenKind::Refresh);
        let name = secret.spec.name.clone();
        Err(match is_bound {
            true => Refusal::BoundToken(name),
            false => Refusal::MisdirectedToken {
                name,
                parent: parent.unwrap_or_else(|| "NAME".into()),
                host: target.authority(self.request.tls),
            },
        })
    }

    /// Swaps the issued tokens in a body that was read whole.
    pub(super) fn swap_token_fields(&mut self, head: &mut Parts, body: &mut Bytes) {
        if !self.vault.has_tokens() || self.is_signed() || self.placeholders.find(body).is_none() {
            return;
        }
        let text = body.clone();
        let Some(document) =
            Document::parse(&text).filter(|document| document.format != Format::Xml)
        else {
            return;
        };
        let mut is_swapped = false;
        let swapped = document.rewrite(|field| {
            let index = self.secret_in(&field.value).filter(|_| field.object == 0)?;
            let issued = self.vault.secrets[index].issued().filter(|_| self.may_use(index))?;
            let is_bearer = document.format == Format::Form
                && !issued.is_login
                && issued.kind == TokenKind::Access
                && BEARER_FIELDS.contains(&&*field.name);
            if !(is_bearer
                || self.is_issuers_endpoint(issued)
                    && self.may_spend(index)
                    && TOKEN_FIELDS.contains(&&*field.name))
            {
                return None;
            }
            is_swapped = true;
            self.want(index, &Place::Body);
            Some(self.value_or_marker(index, Syntax::Text))
        });
        if is_swapped {
            head.headers.insert(CONTENT_LENGTH, swapped.len().into());
            *body = swapped.into();
        }
    }

    /// Returns what keeps the tokens in the response, or `None` if the host's tokens are not kept.
    /// Call it after the dry run of [`Call::rewrite`].
    pub fn keeper(&self) -> Option<Keeper> {
        let (target, tokens) =
            (self.target().filter(|_| self.keeps_tokens())?, self.vault.tokens.as_ref()?);
        let request = self.token_request.clone().unwrap_or_default();
        let used = Vec::from_iter(
            self.secret_indices().into_iter().map(|index| &self.vault.secrets[index]),
        );
        let issuer = netpolicy::HttpUrl {
            target: target.clone(),
            tls: self.request.tls,
            path: self.request.path.clone(),
            query: None,
        };
        let refreshed = request.refresh_token.filter(|index| self.secret_indices().contains(index));
        let refreshed = refreshed
            .map(|index| &self.vault.secrets[index])
            .filter(|_| !self.is_management_path());

        let login = self.login();
        let key_field = login.and_then(|login| login.key_field.clone());
        let mints_key = key_field.is_some() && last_segment(&issuer.path).contains("key");
        // The gateway's requests are tool calls, whose results must reach the agent as they are.
        if login.is_some_and(|login| login.server.is_some()) && !request.has_grant {
            return None;
        }
        // Other programs get tokens at a login's issuer too, as Google's clients do at Gemini's.
        let uses_only_login = used.iter().all(|secret| secret.is_login());
        let exchanges_login =
            request.subject_token.is_some_and(|index| self.vault.secrets[index].is_login());
        let is_logins_grant = request.has_code || exchanges_login || refreshed.is_some();
        let is_logins = |login: &&LoginSpec| {
            uses_only_login
                && match mints_key {
                    true => !used.is_empty(),
                    false => login.is_issuer(target) && request.has_grant && is_logins_grant,
                }
        };
        let (name, purpose, hosts) = match login.filter(is_logins) {
            Some(login) => {
                let purpose = match mints_key || exchanges_login {
                    true => Purpose::LoginKey,
                    false => {
                        Purpose::Login { is_shared: login.is_shared, server: login.server.clone() }
                    }
                };
                (login.name.clone(), purpose, login.hosts.clone())
            }
            None => {
                let name = refreshed
                    .filter(|secret| secret.issued().is_some() && !secret.is_login())
                    .map(|secret| secret.spec.name.clone());
                let (name, parents) =
                    (name.unwrap_or_else(|| Name::of_tokens(target)), parents_of(&used));
                let is_foreign = used.is_empty()
                    || request.has_foreign_proof && (request.has_grant || self.is_for_oauth())
                    || used
                        .iter()
                        .any(|secret| secret.issued().is_some_and(|issued| issued.is_foreign));
                let hosts = self.vault.token_spec(&name, &issuer, &parents).hosts;
                (name, Purpose::Tokens { parents, is_foreign }, hosts)
            }
        };
        Some(Keeper {
            store: tokens.settings.store.clone(),
            project: tokens.settings.project.clone(),
            name,
            purpose,
            issuer: issuer.without_query(),
            is_token_request: request.has_grant,
            replaced: refreshed.map(replaced_by_refresh),
            hosts: hosts.iter().map(ToString::to_string).collect(),
            secrets: self.declared_values(),
            known: request.sent.clone(),
            key_field: key_field.filter(|_| mints_key),
        })
    }

    /// True if the tokens in the host's responses are kept outside.
    pub fn keeps_tokens(&self) -> bool {
        self.host_secrets().keeps_tokens
    }

    /// True if the request spends a refresh token. Call it after the dry run of [`Call::rewrite`].
    pub fn is_refresh(&self) -> bool {
        self.token_request.as_ref().is_some_and(|request| request.refresh_token.is_some())
            && self.keeper().is_some_and(|keeper| keeper.is_refresh())
    }

    /// True if the request asks the issuer to end the login of `secret`.
    pub(super) fn ends_login(&self, secret: &Secret) -> bool {
        let is_revocation = last_segment(&self.request.path).contains("revo");
        is_revocation
            && secret
                .issued()
                .is_some_and(|issued| issued.is_login && self.is_issuers_endpoint(issued))
    }

    /// True if the request has OAuth's `grant_type`, so that its client expects OAuth's errors.
    pub fn is_token_request(&self) -> bool {
        self.token_request.as_ref().is_some_and(|request| request.has_grant)
    }

    /// False for a refresh token in a request that is not its refresh, exchange or revocation. The host
    /// could take that for a refresh, and the successor would be stored in the wrong place.
    pub(super) fn may_spend(&self, index: usize) -> bool {
        let request = self.token_request.as_deref();
        self.vault.secrets[index].issued().is_none_or(|issued| issued.kind != TokenKind::Refresh)
            || self.is_management_path()
            || request.is_some_and(|request| {
                let is_exchanged = request.subject_token == Some(index);
                request.refresh_token == Some(index)
                    || is_exchanged && !self.vault.secrets[index].is_login()
            })
    }

    /// True unless the request is authorised by its head alone, as those of AWS and GitHub Apps are.
    fn is_for_oauth(&self) -> bool {
        !self.is_signed() && !self.request.path.contains("/app/installations/")
    }

    fn target(&self) -> Option<&Target> {
        self.request.target.as_ref()
    }

    fn login(&self) -> Option<&LoginSpec> {
        self.vault.tokens.as_ref()?.login_at(self.target()?)
    }

    fn issued_of_host(&self) -> impl Iterator<Item = &Issued> {
        self.secrets_of_host().filter_map(|(_, secret)| secret.issued())
    }

    /// The secret whose placeholder is all of `text`.
    fn secret_in(&self, text: &str) -> Option<usize> {
        let Scanned { matches, .. } = Scanned::whole(&self.placeholders, text.as_bytes());
        matches.first().filter(|found| found.range == (0..text.len())).map(|found| found.tag)
    }

    fn declared_values(&self) -> Vec<Zeroizing<String>> {
        let secrets = self.secrets_of_host().map(|(_, secret)| secret);
        let values = secrets.filter(|secret| secret.issued().is_none()).flat_map(Secret::values);
        values.map(|value| value.expose().to_owned().into()).collect()
    }
}

fn replaced_by_refresh(secret: &Secret) -> Replaced {
    match secret.issued() {
        Some(issued) => Replaced::Token { id: issued.id.clone() },
        None => Replaced::Secret {
            name: secret.spec.name.clone(),
            digest: digest_of(secret.current_value().expose()),
            placeholder: secret.placeholder.clone(),
        },
    }
}

/// The declared secrets behind the secrets that a request has used.
fn parents_of(used: &[&Secret]) -> Vec<String> {
    let mut names = Vec::from_iter(used.iter().flat_map(|secret| match secret.issued() {
        Some(issued) => issued.parents.clone(),
        None => vec![secret.spec.name.to_string()],
    }));
    names.sort();
    names.dedup();
    names
}

/// A quick test that spares most bodies the parsing. A body that spells these words with escapes is
/// parsed too.
fn mentions_oauth(body: &[u8]) -> bool {
    let words = ["grant", "token", "code", "password", "assertion", "secret", "%", "\\u"];
    words.iter().any(|word| memchr::memmem::find(body, word.as_bytes()).is_some())
}
