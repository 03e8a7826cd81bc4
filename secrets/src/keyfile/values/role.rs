//! Judges a setting by its name.

use super::looks;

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

/// These also count at the end of a longer word, as in `PGPASSWORD`.
#[rustfmt::skip]
const SECRET_ENDINGS: [&str; 11] = [
    "password", "passwd", "pass", "pwd", "passphrase", "secret", "token", "apikey", "accesskey",
    "privatekey", "secretkey",
];
#[rustfmt::skip]
const SECRETS: &[&str] = &[
    "pw", "psw", "pswd", "passwords", "passcode", "pin", "secrets", "salt", "pepper", "psk",
    "otp", "totp", "mnemonic", "authorization", "bearer", "plaintext", "bcrypt",
];
#[rustfmt::skip]
const NOT_SECRETS: &[&str] = &[
    "bypass", "compass", "askpass", "monkey", "hotkey", "turkey",  "pubkey",
    "publickey",
];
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
    "scopes", "format", "location", "policy",
];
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
    "org", "team", "tenant", "account", "proxy", "kind",
];
#[rustfmt::skip]
const IDENTIFIERS: &[&str] = &[
    "id", "ids", "arn", "arns", "urn", "uuid", "guid", "sha", "digest", "checksum",
    "fingerprint", "thumbprint", "commit", "revision", "lineage", "etag",
];
/// The endings of names that mean a credential in any JSON file.
#[rustfmt::skip]
const EVIDENT_ENDINGS: [&str; 12] = [
    "secret", "password", "privatekey", "secretkey", "secretaccesskey", "apikey", "accountkey",
    "accesstoken", "refreshtoken", "sessiontoken", "authtoken", "apitoken",
];
/// The end of a name says the most, so the start of a longer one is ignored.
const MAX_NAME_LEN: usize = 100;

impl Role {
    pub fn of(name: &str) -> Self {
        let words = words(name);
        let Some(last) = words.last() else { return Self::Unknown };
        let is_followed_by = |at: usize, list| words[at + 1..].iter().any(|word| has(list, word));
        let is_key =
            |at: usize| words[at].ends_with("key") && !(at > 0 && has(OTHER_KEYS, &words[at - 1]));
        let candidates = || (0..words.len()).rev().filter(|at| !has(NOT_SECRETS, &words[*at]));
        let is_secret = |at: &usize| {
            let word = &words[*at];
            SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
                || has(SECRETS, word)
                || *at > 0 && SECRET_PAIRS.contains(&(&words[at - 1], word))
        };
        let secret = candidates().find(is_secret).filter(|at| !is_followed_by(*at, ATTRIBUTES));
        let key = candidates().find(|at| is_key(*at));
        let key =
            key.filter(|at| !is_followed_by(*at, ATTRIBUTES) && !is_followed_by(*at, SETTINGS));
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

/// Whether a boolean or a number under this name is a switch or a limit.
pub(super) fn is_switch(name: &str) -> bool {
    words(name)
        .split_last()
        .is_some_and(|(_, before)| before.iter().any(|word| has(SWITCHES, word)))
}

/// Whether a random value under this name is a credential, in whatever file.
pub(super) fn is_evident_secret(name: &str) -> bool {
    let joined = words(name).concat();
    EVIDENT_ENDINGS.iter().any(|ending| joined.ends_with(ending))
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
