//! Judges a setting by its name.

use super::looks;
use crate::secret_words;

/// What a setting's name says about its value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::keyfile) enum Role {
    /// A secret, however plain it looks: `DB_PASSWORD`.
    Secret,
    /// A secret, unless it is a switch or a path: `SSL_KEY`, `AUTH`.
    LikelySecret,
    /// Public, though it may look random: `TENANT_ID`.
    Identifier,
    /// A setting: `PORT`, `TOKEN_FILE`.
    Setting,
    Unknown,
}

#[rustfmt::skip]
const SECRET_PAIRS: &[(&str, &str)] = &[
    ("api", "key"), ("access", "key"), ("access", "code"), ("recovery", "code"), ("invite", "code"),
    ("security", "code"), ("backup", "code"), ("auth", "code"),
];
/// These count only as the last word: `AUTH` is a secret, and `AUTH_STRATEGY` is not.
#[rustfmt::skip]
const LIKELY_SECRETS: &[&str] = &[
    "auth", "oauth", "credential", "credentials", "creds", "cookie", "session", "jwt", "license",
    "licence", "seed", "signature", "sig", "pat", "keys", "apikeys", "tokens", "private",
    "phrase", "cvv",
];
/// `key` after one of these is no secret.
#[rustfmt::skip]
const OTHER_KEYS: &[&str] = &[
    "public", "publishable", "site", "cache", "sort", "partition", "primary", "foreign",
    "routing", "hash", "range", "object",
];
/// A name that starts with one of these is a switch or a limit: `REQUIRE_PASSWORD`, `MAX_TOKENS`.
#[rustfmt::skip]
const SWITCHES: &[&str] = &[
    "use", "enable", "disable", "require", "skip", "allow", "always", "max", "min", "is", "has",
    "show", "hide", "no", "check", "verify",
];
/// These say something about a secret, without being it: `TOKEN_TTL`.
#[rustfmt::skip]
const ATTRIBUTES: &[&str] = &[
    "file", "filename", "path", "dir", "directory", "url", "uri", "endpoint", "host", "hostname",
    "port", "domain", "name", "alias", "type", "method", "mode", "provider", "driver", "header",
    "prefix", "algorithm", "alg", "length", "size", "rounds", "ttl", "timeout", "expiry",
    "expires", "expiration", "expire", "lifetime", "age", "interval", "duration", "seconds",
    "minutes", "hours", "days", "ms", "enabled", "disabled", "required", "protected", "limit",
    "count", "attempts", "var", "ref", "helper", "command", "cmd", "issuer", "audience", "scope",
    "scopes", "format", "location", "policy", "backend", "region", "engine", "strategy", "version",
    "cost", "digits", "min", "max", "validity", "window", "budget", "secure",
];
/// The words after one of these say what a secret is for, as in `PASSWORD_FOR_FILE_SERVER`.
const PREPOSITIONS: &[&str] = &["for", "of", "to", "on", "at"];
/// After a secret's word, these say which secret it is: `PIN_CODE`, `PASSWORD_PROD`.
#[rustfmt::skip]
const QUALIFIERS: &[&str] = &[
    "code", "number", "value", "base", "hash", "old", "new", "prod", "production", "live", "dev",
    "development", "stage", "staging", "test", "local", "db", "admin", "root", "user",
];
/// Under one of these names, only a port may follow a colon.
const ADDRESSES: &[&str] = &[
    "url",
    "uri",
    "host",
    "server",
    "address",
    "endpoint",
    "proxy",
    "connection",
    "db",
    "database",
];
/// A value under one of these names is a whole login if it has a colon.
const LOGINS: &[&str] = &["user", "username", "login", "account"];
#[rustfmt::skip]
const SETTINGS: &[&str] = &[
    "env", "environment", "stage", "debug", "level", "user", "username", "login", "email", "from",
    "to", "db", "database", "schema", "table", "collection", "index", "bucket", "region", "zone",
    "project", "namespace", "cluster", "context", "server", "address", "addr", "ip", "origin",
    "origins", "hosts", "urls", "domains", "registry", "repository", "repo", "branch", "tag",
    "image", "version", "model", "engine", "locale", "lang", "language", "timezone", "tz",
    "currency", "charset", "encoding", "title", "description", "label", "profile", "queue",
    "topic", "channel", "root", "home", "folder", "workers", "threads", "concurrency", "retries",
    "delay", "rate", "max", "min", "memory", "pool", "secure", "ssl", "tls", "protocol", "scheme",
    "adapter", "connection", "backend", "store", "target", "platform", "theme", "color", "args",
    "opts", "options", "flags", "jvmargs", "module", "status", "dependencies", "organization",
    "org", "team", "tenant", "account", "proxy", "kind", "app", "collation", "brokers", "servers", "nodes",
    "schedule", "log", "class", "profiles", "subject", "sender", "deployment", "group", "network",
];
#[rustfmt::skip]
const IDENTIFIERS: &[&str] = &[
    "id", "ids", "arn", "arns", "urn", "uuid", "guid", "sha", "digest", "checksum",
    "fingerprint", "thumbprint", "commit", "revision", "lineage", "etag",
];
/// The endings of names that mean a credential in any JSON file.
#[rustfmt::skip]
const EVIDENT_ENDINGS: [&str; 14] = [
    "secret", "password", "privatekey", "secretkey", "secretaccesskey", "apikey", "accountkey",
    "accesstoken", "refreshtoken", "sessiontoken", "authtoken", "apitoken", "bottoken",
    "bearertoken",
];
/// The end of a name says the most, so the start of a longer one is ignored.
const MAX_NAME_LEN: usize = 100;

impl Role {
    pub fn of(name: &str) -> Self {
        let words = words(name);
        let Some(last) = words.last() else { return Self::Unknown };
        let is_described = |at: usize, list| {
            let mut after = words[at + 1..].iter().take_while(|word| !has(PREPOSITIONS, word));
            after.any(|word| has(list, word))
        };
        let is_key = |at: &usize| {
            secret_words::is_key(&words[*at]) && !(*at > 0 && has(OTHER_KEYS, &words[at - 1]))
        };
        let secret = last_secret(&words).filter(|at| !is_described(*at, ATTRIBUTES));
        let key = (0..words.len()).rfind(is_key);
        let key = key.filter(|at| !is_described(*at, ATTRIBUTES) && !is_described(*at, SETTINGS));
        if secret.is_some() {
            Self::Secret
        } else if key.is_some() || has(LIKELY_SECRETS, last) {
            Self::LikelySecret
        } else if has(IDENTIFIERS, last) && !words.iter().any(|word| word == "session") {
            Self::Identifier
        } else if has(ATTRIBUTES, last)
            || has(SETTINGS, last)
            || words.iter().any(|word| has(&["host", "port"], word))
        {
            Self::Setting
        } else {
            Self::Unknown
        }
    }

    pub fn is_secret(self) -> bool {
        matches!(self, Self::Secret | Self::LikelySecret)
    }
}

/// The position of the last word that names a secret.
fn last_secret(words: &[String]) -> Option<usize> {
    (0..words.len()).rfind(|&at| {
        secret_words::is_secret(&words[at])
            || at > 0 && SECRET_PAIRS.contains(&(&words[at - 1], &words[at]))
    })
}

/// Whether a name has a secret's word anywhere, as `PASSWORD_FILE` has.
pub(super) fn mentions_secret(name: &str) -> bool {
    last_secret(&words(name)).is_some()
}

/// Whether `number` is a limit under a secret's name, as with `MAX_TOKENS` and `PASSWORD_HISTORY`.
pub(super) fn is_limit(name: &str, number: &str) -> bool {
    let words = words(name);
    let Some((last, before)) = words.split_last() else { return false };
    let is_secret_last = secret_words::is_credential(last) || has(LIKELY_SECRETS, last);
    let is_qualified = has(QUALIFIERS, last) || words.iter().any(|word| has(PREPOSITIONS, word));
    // A long limit is round, and a password of digits is not.
    let is_round = number.len() <= looks::MAX_PLAIN_DIGITS || number.ends_with("00");
    before.iter().any(|word| has(SWITCHES, word))
        || last == "tokens"
        || !is_secret_last && !is_qualified && (is_round || looks::is_boolean(number))
}

pub(super) fn ends_in_credential(name: &str) -> bool {
    words(name).last().is_some_and(|last| secret_words::is_credential(last))
}

pub(super) fn ends_in_login(name: &str) -> bool {
    ends_in(name, LOGINS)
}

pub(super) fn ends_in_address(name: &str) -> bool {
    ends_in(name, ADDRESSES)
}

pub(super) fn ends_in(name: &str, list: &[&str]) -> bool {
    words(name).last().is_some_and(|last| has(list, last))
}

/// Whether a random value under this name is a credential, in whatever file. `nextToken` is none.
pub(super) fn is_evident_secret(name: &str) -> bool {
    let joined = words(name).concat();
    EVIDENT_ENDINGS.iter().any(|ending| joined.ends_with(ending))
        || joined == "token"
        || name.ends_with("_TOKEN")
}

/// The words of a name in lower case, without its numbers.
fn words(name: &str) -> Vec<String> {
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(MAX_NAME_LEN))..];
    let pieces = looks::runs(name).flat_map(looks::pieces).filter(|piece| !looks::is_number(piece));
    pieces.map(str::to_ascii_lowercase).collect()
}

fn has(list: &[&str], word: &str) -> bool {
    list.contains(&word)
}
