//! Merges lists of stashes. git keeps them as the lines of a reference's log, the oldest first.

use std::collections::BTreeSet;

use super::merge::lines;
use super::references::is_object_id;

pub(super) const REFERENCE: &str = "refs/stash";
pub(super) const LOG: &str = "logs/refs/stash";

/// A line starts with the ID of the stash below it, and with its own.
fn split(line: &[u8]) -> Option<(&str, &[u8])> {
    let mut parts = line.strip_suffix(b"\n")?.splitn(3, |byte| *byte == b' ').skip(1);
    let id = str::from_utf8(parts.next()?).ok().filter(|id| is_object_id(id))?;
    Some((id, parts.next()?))
}

/// Each stash's ID with the rest of its line.
fn stashes(log: &[u8]) -> Vec<(&str, &[u8])> {
    lines(log).into_iter().filter_map(split).collect()
}

/// The IDs of the stashes, the oldest first.
pub(super) fn ids(log: &[u8]) -> Vec<&str> {
    stashes(log).into_iter().map(|(id, _)| id).collect()
}

/// Changes the log `now` as from `from` to `to`. Those that come back go below the stashes made since.
pub(super) fn revert([from, to, now]: [&[u8]; 3]) -> Vec<u8> {
    let [in_from, in_to, in_now] = [from, to, now].map(|log| BTreeSet::from_iter(ids(log)));
    let earlier =
        stashes(to).into_iter().filter(|(id, _)| in_now.contains(id) || !in_from.contains(id));
    let later =
        stashes(now).into_iter().filter(|(id, _)| !in_from.contains(id) && !in_to.contains(id));
    join(earlier.chain(later))
}

/// Puts the stashes that `copy` has added to `base` on top of those in `now`, which all stay.
pub(super) fn add_new([base, copy, now]: [&[u8]; 3]) -> Vec<u8> {
    let known = BTreeSet::from_iter(ids(base).into_iter().chain(ids(now)));
    let new = stashes(copy).into_iter().filter(|(id, _)| !known.contains(id));
    join(stashes(now).into_iter().chain(new))
}

/// git finds `stash@{1}` by the first ID on the line above, so each line must name the one before it.
fn join<'a>(stashes: impl Iterator<Item = (&'a str, &'a [u8])>) -> Vec<u8> {
    let (mut log, mut below) = (Vec::new(), None);
    for (id, rest) in stashes {
        let below = below.replace(id).map_or_else(|| "0".repeat(id.len()), str::to_owned);
        log.extend([below.as_bytes(), b" ", id.as_bytes(), b" ", rest, b"\n"].concat());
    }
    log
}
