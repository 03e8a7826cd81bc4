//! Refuses a request to an exclusive host if its head carries a credential from outside this run.
//!
//! With somebody else's key, an agent could upload files to that person's account on an allowed
//! host. It is not enough that a header holds our placeholder: in `Bearer theirs, ours`, a server
//! may take the first key. So each credential must be exactly one of the host's placeholders.

use http::header::{AUTHORIZATION, COOKIE, SEC_WEBSOCKET_PROTOCOL};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};
use percent_encoding::percent_decode_str;

use super::state::Call;
use super::swap::BasicCredentials;
use crate::search::Scanned;
use crate::vault::Secret;
use crate::{Name, Place};

/// A header or a parameter carries a credential if its name, in lower case and without punctuation,
/// ends in one of these and in none of [`HARMLESS_ENDINGS`].
const CREDENTIAL_ENDINGS: [&str; 19] = [
    "assertion",
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "credential",
    "credentials",
    "httpheaders",
    "jwt",
    "key",
    "keyid",
    "passwd",
    "password",
    "pwd",
    "secret",
    "sessionid",
    "sig",
    "signature",
    "token",
];
const HARMLESS_ENDINGS: [&str; 19] = [
    "cachekey",
    "clienttoken",
    "continuationtoken",
    "csrftoken",
    "encryptionawskmskeyid",
    "encryptioncustomerkey",
    "idempotencykey",
    "idempotencytoken",
    "nexttoken",
    "pagetoken",
    "paginationtoken",
    "partitionkey",
    "proxyauthorization",
    "restoretoken",
    "rewritetoken",
    "sortkey",
    "synctoken",
    "websocketkey",
    "xsrftoken",
];
/// The names under which an AWS request identifies its signer. They are not checked in a request
/// that we sign, since AWS would reject our signature together with somebody else's identity.
const AWS_IDENTITY_NAMES: [&str; 5] =
    ["authorization", "xamzcredential", "xamzs3sessiontoken", "xamzsecuritytoken", "xamzsignature"];
/// Beside our placeholder, a credential may have a user's name or a scheme of up to this length.
/// Anything longer could be a key.
const MAX_WORD_LEN: usize = 19;
/// How much of a header's or a parameter's name a refusal repeats.
const MAX_SHOWN_NAME_CHARS: usize = 60;

/// Why a request to an exclusive host is blocked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ExclusiveRefusal {
    #[error("{name} is exclusive, and {cause}")]
    Secret { name: Name, cause: ExclusiveViolation },
    #[error("a preset's host takes no key or saved login but the run's own key, and {cause}")]
    PresetHost { cause: ExclusiveViolation },
}

/// What an exclusive host does not accept in a request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ExclusiveViolation {
    #[error("the header {0} carries another credential")]
    ForeignHeader(String),
    #[error("the parameter {0} carries another credential")]
    ForeignParameter(String),
    #[error("in a path it needs requests that show its place, such as \"POST /botPLACEHOLDER/*\"")]
    PathWithoutRequests,
    #[error("the path does not hold its placeholder")]
    PathWithoutPlaceholder,
}

impl Call {
    pub(super) fn check_exclusive(&self, head: &Parts) -> Result<(), ExclusiveRefusal> {
        if let Some(cause) = self.find_foreign_credential(head) {
            return Err(match self.exclusive_secrets().next() {
                Some(secret) => ExclusiveRefusal::Secret { name: secret.spec.name.clone(), cause },
                None => ExclusiveRefusal::PresetHost { cause },
            });
        }
        self.check_key_in_path(head)
    }

    fn exclusive_secrets(&self) -> impl Iterator<Item = &Secret> {
        self.secrets_of_host().map(|(_, secret)| secret).filter(|secret| secret.spec.exclusive)
    }

    fn find_foreign_credential(&self, head: &Parts) -> Option<ExclusiveViolation> {
        let shortened = |name: &str| name.chars().take(MAX_SHOWN_NAME_CHARS).collect();
        let is_preset_host = self.request.target.as_ref().is_some_and(|target| {
            self.vault.exclusive_hosts.iter().any(|host| host.matches(target))
        });
        for (name, value) in &head.headers {
            // At a preset's host, a session ID is how an agent numbers its conversations.
            let is_conversation_id =
                is_preset_host && name.as_str().replace(['-', '_'], "").ends_with("sessionid");
            if !is_conversation_id && !self.is_header_acceptable(name, value) {
                return Some(ExclusiveViolation::ForeignHeader(shortened(name.as_str())));
            }
        }
        for parameter in head.uri.query().unwrap_or_default().split(['&', ';']) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let name = percent_decode_str(name).decode_utf8_lossy();
            // In GitHub's API, this `key` names an entry of the build cache.
            let is_cache_key = is_preset_host
                && name == "key"
                && head.uri.path().ends_with("/actions/caches")
                && [Method::GET, Method::DELETE].contains(&head.method);
            if self.names_credential(&name)
                && !is_cache_key
                && !self.is_ours_or_empty(value.as_bytes(), &Place::Query)
            {
                return Some(ExclusiveViolation::ForeignParameter(shortened(&name)));
            }
        }
        None
    }

    /// A key in a path has no name by which a foreign one could be found. So if an exclusive secret
    /// goes only in the path, the path must hold our placeholder, and `requests` must fix where.
    fn check_key_in_path(&self, head: &Parts) -> Result<(), ExclusiveRefusal> {
        let is_only_for_path = |secret: &&Secret| secret.spec.places() == [Place::Path];
        let Some(secret) = self.exclusive_secrets().find(is_only_for_path) else { return Ok(()) };
        let path = Scanned::whole(&self.placeholders, head.uri.path().as_bytes());
        let cause = if secret.spec.requests.is_none() {
            ExclusiveViolation::PathWithoutRequests
        } else if !path.matches.iter().any(|found| self.may_swap(found.tag, &Place::Path)) {
            ExclusiveViolation::PathWithoutPlaceholder
        } else {
            return Ok(());
        };
        Err(ExclusiveRefusal::Secret { name: secret.spec.name.clone(), cause })
    }

    /// True if the header carries no credential, or only ours.
    fn is_header_acceptable(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        let place = Place::Header(name.clone());
        let is_ours = |text: &[u8]| self.is_ours_or_empty(text.trim_ascii(), &place);
        let items = |separator| value.as_bytes().split(move |&byte| byte == separator);
        if name == COOKIE {
            return items(b';').all(|cookie| {
                is_ours(split_once(cookie, b'=').map_or(cookie, |(_, value)| value))
            });
        }
        if name == SEC_WEBSOCKET_PROTOCOL {
            return items(b',').all(|protocol| self.key_in_protocol(protocol).is_none_or(is_ours));
        }
        if let Some(credentials) = BasicCredentials::parse(name, value) {
            return self.is_basic_ours(&credentials.decoded, &place);
        }
        if self.is_signed() && name == AUTHORIZATION {
            return true;
        }
        let is_named_by_secret =
            self.secrets_of_host().any(|(_, secret)| secret.spec.places().contains(&place));
        if !is_named_by_secret && !self.names_credential(name.as_str()) {
            return true;
        }
        // The key may follow a scheme and a parameter's name: `Bearer KEY`, `Token token="KEY"`.
        let after_scheme = strip_word(value.as_bytes(), b' ');
        let after_name = strip_word(after_scheme, b'=');
        is_ours(after_scheme) || !after_name.is_empty() && is_ours(strip_quotes(after_name))
    }

    /// Returns the key in a WebSocket protocol such as `api-key.KEY`. Some APIs take a key there,
    /// because a browser can set no other header on a WebSocket.
    fn key_in_protocol<'a>(&self, protocol: &'a [u8]) -> Option<&'a [u8]> {
        let mut dots = (0..protocol.len()).filter(|&at| protocol[at] == b'.');
        let dot =
            dots.find(|&at| self.names_credential(&String::from_utf8_lossy(&protocol[..at])))?;
        Some(&protocol[dot + 1..])
    }

    /// True if one half of `user:password` is our placeholder, and the other half cannot be a
    /// foreign key.
    fn is_basic_ours(&self, credentials: &[u8], place: &Place) -> bool {
        // The server splits at the first colon after swapping, so skip a leading placeholder's
        // colons.
        let skipped =
            self.placeholders.find_at_start(credentials).map_or(0, |found| found.range.end);
        let (user, password) = match split_once(&credentials[skipped..], b':') {
            Some((_, password)) => {
                (&credentials[..credentials.len() - password.len() - 1], password)
            }
            None => (credentials, &b""[..]),
        };
        let is_our_key = |text: &[u8]| !text.is_empty() && self.is_ours_or_empty(text, place);
        let is_short = |text: &[u8]| text.len() <= MAX_WORD_LEN;
        let is_email = split_once(user, b'@').is_some_and(|(_, domain)| domain.contains(&b'.'));
        is_our_key(user) && (is_short(password) || is_our_key(password))
            || is_our_key(password) && (is_short(user) || is_email)
    }

    /// True if a header or a parameter with this name must be checked as a credential.
    fn names_credential(&self, name: &str) -> bool {
        let is_punctuation = |character: char| !character.is_ascii_alphanumeric();
        let name = name.to_ascii_lowercase().replace(is_punctuation, "");
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        ends_in(&CREDENTIAL_ENDINGS)
            && !ends_in(&HARMLESS_ENDINGS)
            && !(self.is_signed() && AWS_IDENTITY_NAMES.contains(&&*name))
    }

    /// True if `text` is empty, or is exactly one placeholder that will be swapped in `place`.
    fn is_ours_or_empty(&self, text: &[u8], place: &Place) -> bool {
        text.is_empty()
            || self.placeholders.find_at_start(text).is_some_and(|found| {
                found.range.end == text.len() && self.may_swap(found.tag, place)
            })
    }
}

/// Removes a short word and the `separator` after it from the start of `text`, if they are there.
fn strip_word(text: &[u8], separator: u8) -> &[u8] {
    let is_in_word = |&byte: &u8| byte.is_ascii_alphabetic() || byte == b'-';
    match split_once(text, separator) {
        Some((word, rest)) if word.len() <= MAX_WORD_LEN && word.iter().all(is_in_word) => rest,
        _ => text,
    }
}

fn strip_quotes(text: &[u8]) -> &[u8] {
    match text {
        [b'"', inner @ .., b'"'] => inner,
        _ => text,
    }
}

fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}
