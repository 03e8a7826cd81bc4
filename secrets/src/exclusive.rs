//! Finds credentials in a request's head that are not ours.
//!
//! Holding our placeholder is not enough: in `Bearer theirs, ours` a server may take the first.

use http::header::{AUTHORIZATION, COOKIE, SEC_WEBSOCKET_PROTOCOL};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method};
use netpolicy::Refusal;
use percent_encoding::percent_decode_str;

use crate::stream::Settled;
use crate::swap::basic;
use crate::{Call, Place};

/// A header or a parameter carries a credential if its name, without punctuation, ends in one of
/// these and in none of the next.
const CREDENTIALS: [&str; 19] = [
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
const HARMLESS: [&str; 17] = [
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
    "sortkey",
    "synctoken",
    "websocketkey",
    "xsrftoken",
];
/// What a request that we sign names its signer with. Another's would fail the signature.
const SIGNED: [&str; 4] = ["authorization", "xamzcredential", "xamzsecuritytoken", "xamzsignature"];
/// The other half of Basic credentials may be a user's name, but nothing as long as a key.
const LONGEST_USER: usize = 19;

pub(crate) fn check(call: &Call, head: &Parts) -> Result<(), Refusal> {
    let exclusive = || call.own_secrets().filter(|(_, secret)| secret.spec.exclusive);
    let index = exclusive().next().map(|(index, _)| index);
    let refuse = |index: Option<usize>, what: &str| {
        Err(Refusal::new(match index {
            Some(index) => format!("{} is exclusive, and {what}", call.name(index)),
            None => format!(
                "a preset's host takes no key or saved login but the run's own key, and {what}"
            ),
        }))
    };
    let is_presets =
        call.purpose.target.as_ref().is_some_and(|target| {
            call.vault.exclusive_hosts.iter().any(|host| host.matches(target))
        });
    for (name, value) in &head.headers {
        // Agents number their conversations so.
        let is_conversation =
            is_presets && name.as_str().replace(['-', '_'], "").ends_with("sessionid");
        if !is_conversation && !is_header_ours(call, name, value) {
            return refuse(
                index,
                &format!("the header {:.60} carries another credential", name.as_str()),
            );
        }
    }
    for parameter in head.uri.query().unwrap_or_default().split(['&', ';']) {
        let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
        let name = percent_decode_str(name).decode_utf8_lossy();
        // GitHub's name for an entry of its build cache.
        let is_cache_key = is_presets
            && name == "key"
            && head.uri.path().ends_with("/actions/caches")
            && [Method::GET, Method::DELETE].contains(&head.method);
        if is_credential(call, &name)
            && !is_cache_key
            && !is_ours(call, value.as_bytes(), &Place::Query)
        {
            return refuse(index, &format!("the parameter {name:.60} carries another credential"));
        }
    }
    // A key in a path has no name to know it by, so ours must be there, where `requests` has it.
    let path = Settled::whole(&call.placeholders, head.uri.path().as_bytes());
    let has_ours = path.found.iter().any(|found| call.may_swap(found.tag, &Place::Path));
    match exclusive().find(|(_, secret)| secret.spec.places() == [Place::Path]) {
        Some((index, secret)) if secret.spec.requests.is_none() => refuse(
            Some(index),
            "in a path it needs requests that show its place, such as \"POST /botPLACEHOLDER/*\"",
        ),
        Some((index, _)) if !has_ours => {
            refuse(Some(index), "the path does not hold its placeholder")
        }
        _ => Ok(()),
    }
}

fn is_header_ours(call: &Call, name: &HeaderName, value: &HeaderValue) -> bool {
    let place = Place::Header(name.clone());
    let ours = |text: &[u8]| is_ours(call, text.trim_ascii(), &place);
    let items = |separator| value.as_bytes().split(move |&byte| byte == separator);
    if name == COOKIE {
        return items(b';')
            .all(|cookie| ours(split_once(cookie, b'=').map_or(cookie, |pair| pair.1)));
    } else if name == SEC_WEBSOCKET_PROTOCOL {
        // Browsers can set no other header, so some APIs take api-key.KEY as a protocol's name.
        return items(b',').all(|item| {
            let dots = (0..item.len()).filter(|&at| item[at] == b'.');
            let mut keys =
                dots.filter(|&at| is_credential(call, &String::from_utf8_lossy(&item[..at])));
            keys.next().is_none_or(|at| ours(&item[at + 1..]))
        });
    } else if let Some((_, both)) = (name == AUTHORIZATION).then(|| basic(value)).flatten() {
        return is_basic_ours(call, &both, &place);
    }
    let is_named = call.own_secrets().any(|(_, secret)| secret.spec.places().contains(&place));
    let is_signed = call.signer.is_some() && name == AUTHORIZATION;
    // As in `Bearer KEY` and `Token token="KEY"`.
    let is_word = |text: &[u8]| {
        text.len() <= LONGEST_USER
            && text.iter().all(|&byte| byte.is_ascii_alphabetic() || byte == b'-')
    };
    let after_word = |text, separator| {
        split_once(text, separator).filter(|(word, _)| is_word(word)).map_or(text, |pair| pair.1)
    };
    let key = after_word(value.as_bytes(), b' ');
    let unquoted =
        |text| <[u8]>::strip_prefix(text, b"\"").and_then(|rest| rest.strip_suffix(b"\""));
    let parameter = after_word(key, b'=');
    is_signed
        || !is_named && !is_credential(call, name.as_str())
        || ours(key)
        || !parameter.is_empty() && ours(unquoted(parameter).unwrap_or(parameter))
}

/// A server splits the credentials at the first colon, once the placeholders are gone.
fn is_basic_ours(call: &Call, both: &[u8], place: &Place) -> bool {
    let first = call.placeholders.find(both, 0..1).map_or(0, |found| found.range.end);
    let (user, password) = match split_once(&both[first..], b':') {
        Some((_, password)) => (&both[..both.len() - password.len() - 1], password),
        None => (both, &b""[..]),
    };
    let is_key = |text: &[u8]| !text.is_empty() && is_ours(call, text, place);
    let is_name = |text: &[u8]| text.len() <= LONGEST_USER;
    let is_address = split_once(user, b'@').is_some_and(|(_, domain)| domain.contains(&b'.'));
    is_key(user) && (is_name(password) || is_key(password))
        || is_key(password) && (is_name(user) || is_address)
}

fn is_credential(call: &Call, name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(|own: char| !own.is_ascii_alphanumeric(), "");
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    ends_in(&CREDENTIALS)
        && !ends_in(&HARMLESS)
        && !(call.signer.is_some() && SIGNED.contains(&&*name))
}

/// Whether the text is empty, or one placeholder of this host's and no more.
fn is_ours(call: &Call, text: &[u8], place: &Place) -> bool {
    let found = call.placeholders.find(text, 0..1);
    text.is_empty()
        || found
            .is_some_and(|found| found.range.end == text.len() && call.may_swap(found.tag, place))
}

fn split_once(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}
