//! A regular expression that is matched byte by byte, so that a stream can pause anywhere.

use std::str::FromStr;
use std::sync::Arc;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

use super::shapes::{self, Stands};
use super::{Spans, Window};

const MOST_BYTES: usize = 2 << 20;
const TOO_LARGE: &str = "this pattern is too large: lower its counts, as in {20,} for {20,5000}, \
                         leave out a leading .*, or split it in several";

#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    dfa: dense::DFA<Vec<u32>>,
    /// The state to start in, by the byte before. The last is for the start of the text.
    starts: Vec<StateID>,
    /// Whether a match can start with a byte.
    first: [bool; 256],
    stands: Stands,
}

/// The matches of one pattern that have begun. One begins wherever it can, also within another.
#[derive(Default)]
pub(super) struct Attempts {
    /// Each one's state and start.
    open: Vec<(StateID, usize)>,
    /// How many there were when they were last thinned out.
    distinct: usize,
}

/// No error repeats any of the pattern, which may be a secret itself.
impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::new(text, MatchKind::LeftmostFirst, Stands::Anywhere)
    }
}

impl Pattern {
    pub(super) fn new(text: &str, kind: MatchKind, stands: Stands) -> Result<Self, String> {
        let dialect = syntax::Config::new().unicode(false).utf8(false).multi_line(true).crlf(true);
        let parsed = syntax::parse_with(text, &dialect).map_err(|error| {
            // The lines before the last quote the pattern.
            let error = error.to_string();
            let cause = error.rsplit_once("\nerror: ").map_or("it cannot be read", |parts| parts.1);
            format!(
                "this is not a valid pattern ({cause}): write a regular expression with ASCII \
                 classes, in single quotes, and put \\ before punctuation that stands for itself"
            )
        })?;
        if parsed.properties().minimum_len() == Some(0) {
            return Err("this pattern matches the empty text: use + in place of * or ?".into());
        } else if parsed.properties().look_set().contains_word_unicode() {
            return Err("\\b knows only ASCII words here: remove the flag u".into());
        }
        let limit = Some(MOST_BYTES);
        let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let nfa = (thompson::Compiler::new().configure(config.nfa_size_limit(limit)))
            .build_from_hir(&parsed)
            .or(Err(TOO_LARGE))?;
        let config = dense::Config::new().start_kind(StartKind::Anchored).match_kind(kind);
        let config = config.accelerate(false).dfa_size_limit(limit).determinize_size_limit(limit);
        let dfa =
            dense::Builder::new().configure(config).build_from_nfa(&nfa).or(Err(TOO_LARGE))?;
        let start = |before| {
            dfa.start_state(&start::Config::new().anchored(Anchored::Yes).look_behind(before))
        };
        let starts: Result<Vec<_>, _> = (0..=u8::MAX).map(Some).chain([None]).map(start).collect();
        let starts = starts.map_err(|error| error.to_string())?;
        let mut distinct = starts.clone();
        distinct.dedup();
        let first = std::array::from_fn(|byte| {
            distinct.iter().any(|&state| !dfa.is_dead_state(dfa.next_state(state, byte as u8)))
        });
        Ok(Self(Arc::new(Compiled { dfa, starts, first, stands })))
    }
}

impl Attempts {
    /// With `afresh`, the new bytes start a word whatever came before them.
    pub fn advance(
        &mut self,
        pattern: &Pattern,
        window: Window<'_>,
        afresh: bool,
        spans: &mut Spans,
    ) {
        let Compiled { dfa, starts, first, stands } = &*pattern.0;
        let Window { text, base, new } = window;
        for (at, &byte) in text.iter().enumerate().skip(new) {
            if first[usize::from(byte)] {
                let before = if afresh && at == new { &[] } else { &text[..at] };
                let state = starts[before.last().map_or(256, |&byte| byte.into())];
                self.open
                    .extend(shapes::lead(*stands, before).map(|lead| (state, base + at + lead)));
            } else if self.open.is_empty() {
                continue;
            }
            // A state tells of a match one byte late.
            self.open.retain_mut(|(state, start)| {
                *state = dfa.next_state(*state, byte);
                if dfa.is_match_state(*state) {
                    let key = shapes::key_within(*stands, *start, base + at);
                    spans.add(key.start, key.end);
                }
                !dfa.is_dead_state(*state)
            });
            // Attempts in one state have one future, and the earliest covers the others.
            if self.open.len() > 2 * self.distinct + 4 {
                self.open.sort_unstable();
                self.open.dedup_by_key(|(state, _)| *state);
                self.distinct = self.open.len();
            }
        }
        // Or the byte after a match, often a line's end, would wait for one more.
        self.open.retain(|&(state, _)| {
            let goes_on = |byte| !dfa.is_dead_state(dfa.next_state(state, byte));
            !dfa.is_match_state(state)
                || dfa.is_match_state(dfa.next_eoi_state(state))
                || (0..=u8::MAX).any(goes_on)
        });
    }

    /// Adds what is a match if the text ends here.
    pub fn conclude(&self, pattern: &Pattern, end: usize, spans: &mut Spans) {
        let Compiled { dfa, stands, .. } = &*pattern.0;
        let matches =
            self.open.iter().filter(|(state, _)| dfa.is_match_state(dfa.next_eoi_state(*state)));
        let keys = matches.map(|&(_, start)| shapes::key_within(*stands, start, end));
        keys.for_each(|key| spans.add(key.start, key.end));
    }

    pub fn earliest(&self) -> Option<usize> {
        self.open.iter().map(|&(_, start)| start).min()
    }
}
