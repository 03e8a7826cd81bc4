//! Folds a flood of the same Blocked event into one a second, with a count.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ring::digest::{SHA256, digest};

use crate::{Action, Actor, Body, Network, ToolCall};

/// How many repeats are written one by one.
const SINGLY: u32 = 20;
const FOLD: Duration = Duration::from_secs(1);
/// A pause that ends a flood.
const CALM: Duration = Duration::from_secs(10);
const MOST_KINDS: usize = 4096;

#[derive(Default)]
pub(crate) struct Repeats(BTreeMap<Vec<u8>, Flood>);

struct Flood {
    written: u32,
    last: Instant,
    held: Option<(Instant, Body)>,
}

impl Repeats {
    /// Returns the event if it is to be written now.
    pub fn pass(&mut self, mut body: Body, now: Instant) -> Option<Body> {
        let Some(key) = likeness(&body) else { return Some(body) };
        if self.0.len() >= MOST_KINDS && !self.0.contains_key(&key) {
            return Some(body);
        }
        let flood = self.0.entry(key).or_insert(Flood { written: 0, last: now, held: None });
        flood.last = now;
        if flood.written < SINGLY {
            flood.written += 1;
            return Some(body);
        }
        let Some((_, held)) = &mut flood.held else {
            flood.held = Some((now, body));
            return None;
        };
        let ((total, common), (count, actor)) = held.repeatable().zip(body.repeatable())?;
        *total = Some(total.unwrap_or(1) + count.unwrap_or(1));
        common.pid.take_if(|pid| Some(*pid) != actor.pid);
        common.by.take_if(|by| Some(*by) != actor.by);
        None
    }

    /// The folded events that are due. With no time, all are.
    pub fn due(&mut self, now: Option<Instant>) -> Vec<Body> {
        let has_passed = |since: Instant, time| now.is_none_or(|now| now - since >= time);
        let held = self.0.values_mut().map(|flood| &mut flood.held);
        let due = held.filter_map(|held| held.take_if(|(since, _)| has_passed(*since, FOLD)));
        let due = due.map(|(_, body)| body).collect();
        self.0.retain(|_, flood| !has_passed(flood.last, CALM));
        due
    }
}

/// The same for events that differ only in their process's numbers, as a loop in a shell makes them.
fn likeness(body: &Body) -> Option<Vec<u8>> {
    let overrules = matches!(
        body,
        Body::Network(Network { of: Some(_), .. }) | Body::Tool(ToolCall { of: Some(_), .. })
    );
    let mut body = (body.action() == Some(Action::Blocked) && !overrules).then(|| body.clone())?;
    let (count, actor) = body.repeatable()?;
    (*count, *actor) = (None, Actor { process: actor.process.take(), ..Actor::default() });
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
        assert_eq!((0..100).filter_map(|pid| repeats.pass(blocked("a", pid), start)).count(), 20);
        assert!(repeats.pass(blocked("b", 1), start).is_some());
        assert!(repeats.due(Some(start + FOLD / 2)).is_empty());
        let due = repeats.due(Some(start + FOLD));
        assert!(
            matches!(&due[..], [Body::Network(call)] if call.count == Some(80) && call.actor.pid.is_none())
        );
        assert!(repeats.due(Some(start + CALM)).is_empty());
        assert!(repeats.pass(blocked("a", 1), start + CALM).is_some());
    }
}
