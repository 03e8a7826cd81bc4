//! Folds a flood of the same Blocked event into one event a second, with a count.
//!
//! A client that retries a refused call in a loop would otherwise fill the log.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ring::digest::{SHA256, digest};

use crate::event::{Action, Actor, Body, Network, ToolCall};

/// How many events of a flood are written one by one before folding starts.
const MAX_UNFOLDED: u32 = 20;
/// How long repeats are gathered into one event.
const FOLD_INTERVAL: Duration = Duration::from_secs(1);
/// A pause of this length ends a flood.
const FLOOD_TIMEOUT: Duration = Duration::from_secs(10);
/// How many different events are tracked. Any others are written as they come.
const MAX_FLOODS: usize = 4096;

/// The floods that are under way, each by its [`fingerprint`].
#[derive(Default)]
pub(crate) struct Repeats(BTreeMap<Vec<u8>, Flood>);

struct Flood {
    written: u32,
    last_seen: Instant,
    /// The event that stands for the repeats not yet written, and when the first of them came.
    held: Option<(Instant, Body)>,
}

impl Repeats {
    /// Returns the event if it is to be written now, and otherwise folds it into its flood.
    pub fn pass_or_hold(&mut self, mut body: Body, now: Instant) -> Option<Body> {
        let Some(key) = fingerprint(&body) else { return Some(body) };
        if self.0.len() >= MAX_FLOODS && !self.0.contains_key(&key) {
            return Some(body);
        }
        let flood = self.0.entry(key).or_insert(Flood { written: 0, last_seen: now, held: None });
        flood.last_seen = now;
        if flood.written < MAX_UNFOLDED {
            flood.written += 1;
            return Some(body);
        }
        let Some((_, held)) = &mut flood.held else {
            flood.held = Some((now, body));
            return None;
        };
        let (total, shared_actor) = held.count_and_actor_mut()?;
        let (count, actor) = body.count_and_actor_mut()?;
        *total = Some(total.unwrap_or(1) + count.unwrap_or(1));
        // The folded event keeps only what is true of every repeat.
        shared_actor.pid.take_if(|pid| Some(*pid) != actor.pid);
        shared_actor.by.take_if(|by| Some(*by) != actor.by);
        None
    }

    /// Takes the folded events that are due, and forgets the floods that have ended.
    pub fn take_due(&mut self, now: Instant) -> Vec<Body> {
        let mut due = Vec::new();
        self.0.retain(|_, flood| {
            let held = flood.held.take_if(|(since, _)| now - *since >= FOLD_INTERVAL);
            due.extend(held.map(|(_, body)| body));
            now - flood.last_seen < FLOOD_TIMEOUT
        });
        due
    }

    /// Takes every folded event, and forgets every flood.
    pub fn take_all(&mut self) -> Vec<Body> {
        let floods = std::mem::take(&mut self.0).into_values();
        floods.filter_map(|flood| flood.held).map(|(_, body)| body).collect()
    }
}

/// A hash that is equal for events which differ only in their count and their process's numbers, as
/// those of a shell loop do. It is `None` for an event that must never be folded: one that is not
/// Blocked, or that overrules an earlier event.
fn fingerprint(body: &Body) -> Option<Vec<u8>> {
    let overrules = matches!(
        body,
        Body::Network(Network { of: Some(_), .. }) | Body::Tool(ToolCall { of: Some(_), .. })
    );
    if body.action() != Some(Action::Blocked) || overrules {
        return None;
    }
    let mut body = body.clone();
    let (count, actor) = body.count_and_actor_mut()?;
    *count = None;
    *actor = Actor { process: actor.process.take(), ..Actor::default() };
    Some(digest(&SHA256, &serde_json::to_vec(&body).ok()?).as_ref().to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blocked(host: &str, pid: u32) -> Body {
        let actor = Actor { pid: Some(pid), ..Actor::default() };
        Body::Network(Network { host: Some(host.into()), actor, ..Network::default() })
    }

    #[test]
    fn a_flood_is_folded_by_the_second_until_it_pauses() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        let written = (0..100).filter_map(|pid| repeats.pass_or_hold(blocked("a", pid), start));
        assert_eq!(written.count(), 20);
        assert!(repeats.pass_or_hold(blocked("b", 1), start).is_some());
        assert!(repeats.take_due(start + FOLD_INTERVAL / 2).is_empty());
        let due = repeats.take_due(start + FOLD_INTERVAL);
        assert!(
            matches!(&due[..], [Body::Network(call)] if call.count == Some(80) && call.actor.pid.is_none())
        );
        assert!(repeats.take_due(start + FLOOD_TIMEOUT).is_empty());
        assert!(repeats.pass_or_hold(blocked("a", 1), start + FLOOD_TIMEOUT).is_some());
    }
}
