//! A stored secret's scope and limits in words, for the terminal, the trail and the page.

use std::fmt::Display;

use common::text::{listed, shown};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use secrets::store::{Entry, Projects};
use secrets::{Moment, Name, UsageLimits};

pub fn details(projects: &Projects, entry: &Entry) -> [(&'static str, String); 7] {
    let limits = Some(limits(&entry.limits).join(", ")).filter(|text| !text.is_empty());
    let revoked = entry.revoked.map(|time| format!(" at {}", local(time))).unwrap_or_default();
    [
        ("state", format!("{}{revoked}", state(entry))),
        ("set", local(entry.set)),
        ("hosts", hosts(entry)),
        ("requests", or_policys(&entry.requests)),
        ("in", or_policys(&entry.places)),
        ("projects", listed_projects(projects)),
        ("limits", limits.unwrap_or("none".into())),
    ]
}

/// Why a stored secret cannot be used now, and what to do about that.
pub fn unusable(name: &Name, entry: &Entry) -> Option<String> {
    let words = entry.check(Moment::now()).err()?;
    Some(match state(entry) {
        "revoked" => {
            format!("{name} {words}; to lift that, set it again: sandbox secret set {name}")
        }
        "expired" => {
            format!("{name} {words}; to extend it: sandbox secret edit {name} --expires 7d")
        }
        "spent" => {
            format!("{name} {words}; to allow more: sandbox secret edit {name} --max-uses COUNT")
        }
        _ => format!("{name} {words}"),
    })
}

pub fn limits(limits: &UsageLimits) -> Vec<String> {
    let all = [
        limits.expires.map(|time| format!("until {}", local(time))),
        limits
            .max_uses
            .map(|most| format!("{} of {most} uses left", most.saturating_sub(limits.uses))),
        limits.rate.map(|rate| rate.to_string()),
    ];
    all.into_iter().flatten().collect()
}

pub fn state(Entry { revoked, limits, .. }: &Entry) -> &'static str {
    if revoked.is_some() {
        "revoked"
    } else if limits.is_expired(Moment::now()) {
        "expired"
    } else if limits.is_spent() {
        "spent"
    } else {
        "active"
    }
}

pub fn hosts(entry: &Entry) -> String {
    let scheme = |host| if entry.plaintext.contains(host) { "http://" } else { "" };
    or_policys(
        &entry.hosts.iter().map(|host| format!("{}{host}", scheme(host))).collect::<Vec<_>>(),
    )
}

pub fn listed_projects(projects: &Projects) -> String {
    match projects {
        Projects::All => "all".into(),
        Projects::Only(paths) => listed(&Vec::from_iter(paths.iter().map(|path| shown(path)))),
    }
}

fn or_policys(items: &[impl Display]) -> String {
    if items.is_empty() { "as the policy says".into() } else { listed(items) }
}

pub fn local(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}
