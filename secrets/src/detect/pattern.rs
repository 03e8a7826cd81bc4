//! A regular expression that is matched byte by byte, so that a stream can pause anywhere.

use std::str::FromStr;
use std::sync::Arc;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::primitives::StateID;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, MatchKind};

use super::position::Position;
use super::spans::{Spans, Window};

/// The memory that each step of compiling a pattern may take.
const MAX_AUTOMATON_BYTES: usize = 2 << 20;
/// The index in [`Compiled::start_states`] for a match with no byte before it.
const START_OF_TEXT: usize = 256;

type Dfa = dense::DFA<Vec<u32>>;

/// A compiled regular expression, whose matches are redacted. Make one with [`str::parse`].
#[derive(Clone)]
pub struct Pattern(Arc<Compiled>);

struct Compiled {
    regex: String,
    dfa: Dfa,
    /// The state in which a match starts, indexed by the byte before the match.
    start_states: Vec<StateID>,
    /// For each byte, whether a match can start with it.
    can_start_with: [bool; 256],
    position: Position,
}

/// Why a text is not a [`Pattern`]. No error repeats any of the text, which may itself be a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum PatternError {
    /// `cause` is the parser's explanation, without the lines in which it quotes the pattern.
    #[error(
        "this is not a valid pattern ({cause}): write a regular expression with ASCII classes, in \
         single quotes, and put \\ before punctuation that stands for itself"
    )]
    Syntax { cause: String },
    #[error("this pattern matches the empty text: use + in place of * or ?")]
    MatchesEmpty,
    #[error("\\b knows only ASCII words here: remove the flag u")]
    UnicodeWordBoundary,
    #[error(
        "this pattern is too large: lower its counts, as in {{20,}} for {{20,5000}}, leave out a \
         leading .*, or split it in several"
    )]
    TooLarge,
    #[error(transparent)]
    NoStartState(regex_automata::dfa::StartError),
}

/// The matches of one pattern that have begun and may still go on. A match begins wherever it can,
/// even inside another.
#[derive(Default)]
pub(super) struct OpenMatches {
    /// The state of each match, and the position at which its key starts.
    open: Vec<(StateID, usize)>,
    /// How many matches were left the last time that duplicates were removed.
    len_after_dedup: usize,
}

impl FromStr for Pattern {
    type Err = PatternError;

    fn from_str(regex: &str) -> Result<Self, PatternError> {
        Self::new(regex, MatchKind::LeftmostFirst, Position::Anywhere)
    }
}

impl Pattern {
    /// The text that it was parsed from, which may itself be a secret.
    pub fn regex(&self) -> &str {
        &self.0.regex
    }

    pub(super) fn new(
        regex: &str,
        kind: MatchKind,
        position: Position,
    ) -> Result<Self, PatternError> {
        let dfa = build_dfa(regex, kind)?;
        let start_state = |before| {
            dfa.start_state(&start::Config::new().anchored(Anchored::Yes).look_behind(before))
        };
        let bytes_before = (0..=u8::MAX).map(Some).chain([None]);
        let start_states: Result<Vec<_>, _> = bytes_before.map(start_state).collect();
        let start_states = start_states.map_err(PatternError::NoStartState)?;
        let mut distinct = start_states.clone();
        distinct.dedup();
        let can_start_with = std::array::from_fn(|byte| {
            distinct.iter().any(|&state| !dfa.is_dead_state(dfa.next_state(state, byte as u8)))
        });
        Ok(Self(Arc::new(Compiled {
            regex: regex.into(),
            dfa,
            start_states,
            can_start_with,
            position,
        })))
    }
}

fn build_dfa(regex: &str, kind: MatchKind) -> Result<Dfa, PatternError> {
    let dialect = syntax::Config::new().unicode(false).utf8(false).multi_line(true).crlf(true);
    let parsed = syntax::parse_with(regex, &dialect).map_err(|error| {
        // Keep only the last line. The lines before it quote the pattern.
        let message = error.to_string();
        let cause =
            message.rsplit_once("\nerror: ").map_or("it cannot be read", |(_, cause)| cause);
        PatternError::Syntax { cause: cause.into() }
    })?;
    if parsed.properties().minimum_len() == Some(0) {
        return Err(PatternError::MatchesEmpty);
    }
    if parsed.properties().look_set().contains_word_unicode() {
        return Err(PatternError::UnicodeWordBoundary);
    }
    let limit = Some(MAX_AUTOMATON_BYTES);
    let config = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
    let nfa = thompson::Compiler::new()
        .configure(config.nfa_size_limit(limit))
        .build_from_hir(&parsed)
        .or(Err(PatternError::TooLarge))?;
    let config = dense::Config::new().start_kind(StartKind::Anchored).match_kind(kind);
    let config = config.accelerate(false).dfa_size_limit(limit).determinize_size_limit(limit);
    dense::Builder::new().configure(config).build_from_nfa(&nfa).or(Err(PatternError::TooLarge))
}

impl OpenMatches {
    /// Runs the pattern over the window's new bytes, and adds each match that completes to `spans`.
    pub fn advance(&mut self, pattern: &Pattern, window: Window<'_>, spans: &mut Spans) {
        let Compiled { dfa, start_states, can_start_with, position, .. } = &*pattern.0;
        let Window { text, base, new_from, starts_afresh } = window;
        for (at, &byte) in text.iter().enumerate().skip(new_from) {
            if can_start_with[usize::from(byte)] {
                let before = if starts_afresh && at == new_from { &[] } else { &text[..at] };
                if let Some(kept_len) = position.kept_start_len(before) {
                    let state =
                        start_states[before.last().map_or(START_OF_TEXT, |&last| last.into())];
                    self.open.push((state, base + at + kept_len));
                }
            } else if self.open.is_empty() {
                continue;
            }
            self.open.retain_mut(|(state, start)| {
                *state = dfa.next_state(*state, byte);
                // The DFA reports a match one byte late, so the match ends before `byte`.
                if dfa.is_match_state(*state) {
                    spans.add(position.key_within(*start..base + at));
                }
                !dfa.is_dead_state(*state)
            });
            if self.open.len() > 2 * self.len_after_dedup + 4 {
                self.remove_duplicates();
            }
        }
        // Drop the matches that are complete and cannot grow. Otherwise the byte after such a
        // match, often the end of a line, would be held back until one more byte comes.
        self.open.retain(|&(state, _)| {
            let goes_on = |byte| !dfa.is_dead_state(dfa.next_state(state, byte));
            !dfa.is_match_state(state)
                || dfa.is_match_state(dfa.next_eoi_state(state))
                || (0..=u8::MAX).any(goes_on)
        });
    }

    /// Matches in the same state will end at the same byte, so the earliest covers the others.
    fn remove_duplicates(&mut self) {
        self.open.sort_unstable();
        self.open.dedup_by_key(|(state, _)| *state);
        self.len_after_dedup = self.open.len();
    }

    /// Adds each match to `spans` that is complete if the text ends at the position `end`.
    pub fn conclude(&self, pattern: &Pattern, end: usize, spans: &mut Spans) {
        let Compiled { dfa, position, .. } = &*pattern.0;
        for &(state, start) in &self.open {
            if dfa.is_match_state(dfa.next_eoi_state(state)) {
                spans.add(position.key_within(start..end));
            }
        }
    }

    pub fn earliest_start(&self) -> Option<usize> {
        self.open.iter().map(|&(_, start)| start).min()
    }
}
