//! Recognises the tokens in a response by the fields around them.

use jiff::{SignedDuration, Timestamp};

use super::fields::{Document, Field};
use super::jwt::Jwt;
use super::set::TokenKind;

/// One of these beside a token shows that the body is an OAuth token response.
const OAUTH_FIELDS: [&str; 5] =
    ["expires_at", "expires_in", "refresh_token", "scope", "token_type"];
const AWS_KEY_IDS: [&str; 2] = ["AccessKeyId", "accessKeyId"];
const AWS_SECRET_KEYS: [&str; 3] = ["SecretAccessKey", "SecretKey", "secretAccessKey"];
const AWS_SESSION_TOKENS: [&str; 3] = ["SessionToken", "Token", "sessionToken"];
/// A body with none of these has no token, and need not be parsed.
const TELLTALES: [&str; 4] = ["_token", "\"token\"", "ccessKeyId", "_key\""];
/// A shorter text is no credential, and could not be scrubbed.
const MIN_TOKEN_LEN: usize = 8;
/// A number of seconds since 1970 that is larger than this is meant as milliseconds.
const MAX_EPOCH_SECONDS: f64 = 1e11;

/// What the request says about its response.
#[derive(Clone, Copy)]
pub(super) struct Expectation<'a> {
    /// The request has a `grant_type`, so any field with a token's name is a token.
    pub is_token_request: bool,
    /// The field in which this host hands out an API key for a login.
    pub key_field: Option<&'a str>,
}

pub(super) struct FoundToken<'a> {
    pub kind: TokenKind,
    pub field: &'a Field,
    pub expires: Option<Timestamp>,
}

/// A quick test that most bodies fail. Only the others need a [`Keeper`](crate::Keeper).
pub fn may_have_token(body: &[u8]) -> bool {
    TELLTALES.iter().any(|word| memchr::memmem::find(body, word.as_bytes()).is_some())
}

pub(super) fn find_tokens<'a>(
    document: &'a Document<'_>,
    expectation: Expectation<'_>,
) -> Vec<FoundToken<'a>> {
    let texts = document.fields.iter().filter(|field| field.is_text);
    let found = texts.filter(|field| field.value.len() >= MIN_TOKEN_LEN).filter_map(|field| {
        let kind = kind_of(document, field, expectation)?;
        Some(FoundToken { kind, field, expires: expiry(document, field, kind) })
    });
    found.collect()
}

fn kind_of(
    document: &Document<'_>,
    Field { name, value, object, .. }: &Field,
    Expectation { is_token_request, key_field }: Expectation<'_>,
) -> Option<TokenKind> {
    let has = |names: &[&str]| document.get(*object, names).is_some();
    let is_oauth = || {
        is_token_request || *object == 0 && has(&["access_token", "id_token"]) && has(&OAUTH_FIELDS)
    };
    // A key with no session token is a lasting one, which its maker needs to hand on.
    let is_aws = || has(&AWS_KEY_IDS) && has(&AWS_SECRET_KEYS) && has(&AWS_SESSION_TOKENS);
    let is_github = || {
        *object == 0 && has(&["expires_at"]) && (value.starts_with("ghs_") || has(&["permissions"]))
    };
    match name.as_str() {
        "access_token" if is_oauth() => Some(TokenKind::Access),
        "refresh_token" if is_oauth() => Some(TokenKind::Refresh),
        "id_token" if is_oauth() => Some(TokenKind::Identity),
        "token" if is_github() => Some(TokenKind::Access),
        name if AWS_SECRET_KEYS.contains(&name) && is_aws() => Some(TokenKind::AwsSecretKey),
        name if AWS_SESSION_TOKENS.contains(&name) && is_aws() => Some(TokenKind::AwsSessionToken),
        name if key_field == Some(name) => Some(TokenKind::ApiKey),
        _ => None,
    }
}

fn expiry(document: &Document<'_>, field: &Field, kind: TokenKind) -> Option<Timestamp> {
    let get = |names: &[&str]| document.get(field.object, names);
    let after = |seconds: &str| {
        let lifetime = SignedDuration::try_from_secs_f64(seconds.parse().ok()?).ok()?;
        Timestamp::now().checked_add(lifetime).ok()
    };
    let claimed = || point_in_time(&Jwt::parse(&field.value)?.claims.get("exp")?.to_string());
    match kind {
        TokenKind::Refresh | TokenKind::ApiKey => None,
        TokenKind::Identity => claimed(),
        _ => get(&["expires_in"])
            .and_then(after)
            .or_else(|| point_in_time(get(&["expires_at", "Expiration", "expiration"])?))
            .or_else(claimed),
    }
}

/// Reads a date and time, or a number of seconds or milliseconds since 1970.
fn point_in_time(text: &str) -> Option<Timestamp> {
    let Ok(number) = text.parse::<f64>() else { return text.parse().ok() };
    let seconds = if number > MAX_EPOCH_SECONDS { number / 1000.0 } else { number };
    Timestamp::from_second(seconds as i64).ok()
}

/// Whose login a token response is for: an ID to compare, and a name to show.
pub(super) fn account(document: &Document<'_>) -> Option<(String, String)> {
    let jwt = document.get(0, &["id_token"]).and_then(Jwt::parse);
    if let Some((jwt, subject)) = jwt.as_ref().and_then(|jwt| Some((jwt, jwt.text("sub")?))) {
        return Some((subject.into(), jwt.text("email").unwrap_or(subject).into()));
    }
    let account: serde_json::Value = serde_json::from_str(document.get(0, &["account"])?).ok()?;
    let text = |names: [&str; 2]| names.into_iter().find_map(|name| account[name].as_str());
    let id = text(["uuid", "id"])?;
    Some((id.into(), text(["email_address", "email"]).unwrap_or(id).into()))
}
