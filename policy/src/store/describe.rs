//! A stored secret's scope and limits in words, for the terminal, the trail and the page.

use std::fmt::{self, Display};
use std::path::Path;

use common::text::{comma_separated, escape_path, shell_words};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use secrets::store::{Entry, Projects};
use secrets::{Moment, Name, UsageLimits};

/// Whether a stored secret can be used. It is displayed as one word in lower case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SecretState {
    /// It is not revoked, and has time and uses left.
    Active,
    /// The user has revoked it.
    Revoked,
    /// Its time has passed, or it is a login that its issuer no longer refreshes.
    Expired,
    /// It has no uses left.
    Spent,
}

/// A stored secret that cannot be used now. It is displayed as the reason, and what to do.
#[derive(Clone, Debug)]
pub struct Unusable {
    name: Name,
    state: SecretState,
    /// The store's own words, which follow the secret's name.
    reason: String,
}

/// Everything about a stored secret but its value, as labels with their texts.
pub fn details(projects: &Projects, entry: &Entry) -> [(&'static str, String); 7] {
    let limits = limits(&entry.limits);
    let revoked = entry.revoked.map(|time| format!(" at {}", local_time(time)));
    [
        ("state", format!("{}{}", state(entry), revoked.unwrap_or_default())),
        ("set", local_time(entry.set)),
        ("hosts", hosts(entry)),
        ("requests", listed_or_up_to_policy(&entry.requests)),
        ("in", listed_or_up_to_policy(&entry.places)),
        ("projects", listed_projects(projects)),
        ("limits", if limits.is_empty() { "none".into() } else { limits.join(", ") }),
    ]
}

/// Returns `None` if the secret can be used now.
pub fn unusable(name: &Name, entry: &Entry) -> Option<Unusable> {
    let reason = entry.check(Moment::now()).err()?.to_string();
    Some(Unusable { name: name.clone(), state: state(entry), reason })
}

/// Each limit that is set, such as `3 of 5 uses left`.
pub fn limits(limits: &UsageLimits) -> Vec<String> {
    let uses_left = |max: u64| format!("{} of {max} uses left", max.saturating_sub(limits.uses));
    let all = [
        limits.expires.map(|time| format!("until {}", local_time(time))),
        limits.max_uses.map(uses_left),
        limits.rate.map(|rate| rate.to_string()),
    ];
    all.into_iter().flatten().collect()
}

/// The state of a stored secret now.
pub fn state(Entry { revoked, limits, rejected, .. }: &Entry) -> SecretState {
    if revoked.is_some() {
        SecretState::Revoked
    } else if limits.is_expired(Moment::now()) || rejected.is_some() {
        SecretState::Expired
    } else if limits.is_spent() {
        SecretState::Spent
    } else {
        SecretState::Active
    }
}

/// The hosts that may get the secret. Those that may get it unencrypted start with `http://`.
pub fn hosts(entry: &Entry) -> String {
    let scheme = |host| if entry.plaintext.contains(host) { "http://" } else { "" };
    let hosts = Vec::from_iter(entry.hosts.iter().map(|host| format!("{}{host}", scheme(host))));
    listed_or_up_to_policy(&hosts)
}

/// The projects for a table's cell: their paths, or `all`.
pub fn listed_projects(projects: &Projects) -> String {
    match projects {
        Projects::All => "all".into(),
        Projects::Only(paths) => {
            comma_separated(&Vec::from_iter(paths.iter().map(|path| escape_path(path))))
        }
    }
}

/// The projects for a sentence: their paths, or `all projects`.
pub fn named_projects(projects: &Projects) -> String {
    match projects {
        Projects::All => "all projects".into(),
        Projects::Only(_) => listed_projects(projects),
    }
}

/// The command-line flags that select these projects.
pub(crate) fn project_flags(projects: &Projects) -> String {
    let flag = |workspace: Option<&Path>| match workspace {
        Some(path) => shell_words(&["--project", &path.to_string_lossy()]),
        None => "--all-projects".into(),
    };
    Vec::from_iter(projects.each().into_iter().map(flag)).join(" ")
}

/// A name that the user has typed, for a message. It may be a key that was pasted in place of a
/// name, so it is repeated only if it is written as names usually are.
pub fn safe_name(name: &Name) -> &str {
    if name.is_conventional() { name.as_str() } else { "that name" }
}

/// A time in the user's time zone, to the second.
pub fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn listed_or_up_to_policy(items: &[impl Display]) -> String {
    if items.is_empty() { "as the policy says".into() } else { comma_separated(items) }
}

impl Display for SecretState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Active => "active",
            Self::Revoked => "revoked",
            Self::Expired => "expired",
            Self::Spent => "spent",
        })
    }
}

impl Display for Unusable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, state, reason } = self;
        write!(f, "{name} {reason}")?;
        match state {
            SecretState::Active => Ok(()),
            SecretState::Revoked => {
                write!(f, "; to lift that, set it again: sandbox secret set {name}")
            }
            SecretState::Expired => {
                write!(f, "; to extend it: sandbox secret edit {name} --expires 7d")
            }
            SecretState::Spent => {
                write!(f, "; to allow more: sandbox secret edit {name} --max-uses COUNT")
            }
        }
    }
}
