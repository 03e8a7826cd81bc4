//! Checks whether a log is still as its run wrote it, by its hash chain.

use std::collections::HashSet;
use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use common::control::{self, ControlError};
use common::paths;
use common::state::{State, StateError};
use common::text::{escape_path, plural};
use nix::fcntl::OFlag;

use super::logs::{ReadError, open, unreadable};
use crate::chain::{ChainHead, has_hash};
use crate::event::{Body, Event, Phase, Run};
use crate::retention;
use crate::runs::{self, FindError, KnownRun};
use crate::trail::{self, Entry, TrailError};

/// Why this machine's records of its runs cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    /// The trail cannot be read.
    #[error(transparent)]
    Trail(#[from] TrailError),
    /// The logs cannot be listed.
    #[error(transparent)]
    State(#[from] StateError),
    /// The runs that are under way cannot be listed.
    #[error(transparent)]
    Control(#[from] ControlError),
}

/// Which logs to check.
pub enum Selection<'a> {
    /// The run whose ID starts with this, or the latest run.
    Run(Option<&'a str>),
    /// A log file, which may come from another machine.
    File(&'a Path),
    /// Every run that is kept, and every run whose log was removed too early.
    All,
}

/// The result of checking one log.
#[must_use]
pub enum Verdict {
    /// The log can be relied on.
    Intact(Proof),
    /// The log may have been changed.
    InDoubt(Doubt),
}

/// Why a log can be relied on.
pub struct Proof {
    /// The run that the log says it belongs to.
    pub run: Option<String>,
    /// How many events it holds.
    pub events: u64,
    /// What its last hash was compared with. `None` while the run is still going.
    pub source: Option<HashSource>,
    /// How many events the run itself failed to log.
    pub lost: Option<u64>,
}

/// Where the expected last hash of a log came from.
#[derive(Clone, Copy, Debug)]
pub enum HashSource {
    /// The user gave it.
    Flag,
    /// This machine recorded it when the run ended.
    Trail,
}

/// Why a log cannot be relied on.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Doubt {
    #[error("{} is gone or replaced: {}", escape_path(.0), .1)]
    Gone(PathBuf, std::io::Error),
    #[error("{0}")]
    Damaged(std::io::Error),
    #[error("line {line} has no hash: it was changed, or a version without hashes wrote it")]
    NoHash { line: u64 },
    #[error("line {line} is event {found}, where {due} is due: lines were dropped, added or moved")]
    OutOfOrder { line: u64, found: u64, due: u64 },
    #[error("line {line} was edited: it does not match its hash")]
    Edited { line: u64 },
    #[error("the later run {0} has replaced it")]
    ReplacedByLaterRun(String),
    #[error("it holds run {found}, and was written by run {expected}")]
    OtherRun { found: String, expected: String },
    #[error("its end was cut off: it has {}, and the run wrote {written}", plural(*.events, "event"))]
    CutOff { events: u64, written: u64 },
    #[error("its {} hold, but it has no end: the run was killed, or the rest was cut off or did not fit on the disk", plural(*.0, "event"))]
    NoEnd(u64),
    #[error("its {} hold, but this trail does not know the run; give --hash, from `sandbox trail --runs` where it ran", plural(*.0, "event"))]
    UnknownRun(u64),
    #[error("its last hash is not that of {0}: it was cut off, extended or hashed anew")]
    WrongHash(HashSource),
    #[error("a part of a line follows its {}", plural(*.0, "event"))]
    PartialLine(u64),
}

impl fmt::Display for HashSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flag => "--hash",
            Self::Trail => "the trail",
        })
    }
}

/// What this machine knows of its runs, apart from their logs.
pub struct Records {
    state: State,
    /// The trail's entry for each run that has ended.
    seals: Vec<Entry>,
    /// The runs whose logs `sandbox clean` has removed.
    cleaned: HashSet<String>,
    runs: Vec<KnownRun>,
    /// The IDs of the runs that are under way.
    live: Vec<String>,
}

/// The end of a log in which every line matches its hash.
struct ChainEnd {
    run: Option<String>,
    head: ChainHead,
    /// The log's last event, if that is a `run` event.
    last_run_event: Option<Run>,
    is_cut_off: bool,
}

impl Records {
    /// Reads the trail and the list of runs.
    pub fn read(state: State) -> Result<Self, RecordsError> {
        let (seals, runs, live) =
            (trail::runs(&state)?, runs::list(&state)?, control::live_ids(&state)?);
        Ok(Self { cleaned: trail::cleaned(&state)?, state, seals, runs, live })
    }

    /// Returns the logs that are asked for, each with its run's ID. A log that was named as a file
    /// has no ID.
    pub fn logs(
        &self,
        selection: Selection<'_>,
    ) -> Result<Vec<(Option<String>, PathBuf)>, FindError> {
        let log_of = |entry: &Entry| (Some(entry.subject.clone()), PathBuf::from(&entry.detail));
        Ok(match selection {
            Selection::File(log) => vec![(None, log.to_owned())],
            Selection::All => {
                let has_its_log = |run: &&KnownRun| {
                    !run.is_elsewhere || self.last_writer(&run.log) == Some(&run.id)
                };
                let kept = self
                    .runs
                    .iter()
                    .filter(has_its_log)
                    .map(|run| (Some(run.id.clone()), run.log.clone()));
                kept.chain(self.removed_early().map(log_of)).collect()
            }
            Selection::Run(id) => {
                match self.removed_early().find(|entry| Some(&*entry.subject) == id) {
                    Some(entry) => vec![log_of(entry)],
                    None => vec![runs::find(&self.state, id).map(|run| (Some(run.id), run.log))?],
                }
            }
        })
    }

    /// The trail's entries for the runs whose log is gone, although pruning cannot have removed it
    /// yet.
    fn removed_early(&self) -> impl Iterator<Item = &Entry> {
        self.seals.iter().filter(|entry| {
            let log = Path::new(&entry.detail);
            log.starts_with(self.state.run_logs())
                && !paths::exists(log)
                && !self.cleaned.contains(&entry.subject)
                && !retention::may_be_pruned(log, entry.time)
        })
    }

    /// The ID of the last run that wrote to this file.
    fn last_writer(&self, log: &Path) -> Option<&str> {
        let sealed = || self.seals.iter().rfind(|entry| Path::new(&entry.detail) == log);
        let known = self.runs.iter().rfind(|run| run.log == log).map(|run| &*run.id);
        known.or_else(|| Some(&sealed()?.subject))
    }

    /// Checks the log of run `id`. `hash` is the last hash, if the user has it from elsewhere.
    pub fn examine(
        &self,
        id: Option<&str>,
        log: &Path,
        hash: Option<&str>,
    ) -> Result<Verdict, ReadError> {
        let real = in_real_directory(log);
        let expected = id.or_else(|| self.last_writer(real.as_ref()?));
        if expected.is_some()
            && let Err(error) = paths::open(real.as_deref().unwrap_or(log), OFlag::O_RDONLY)
        {
            return Ok(Verdict::InDoubt(Doubt::Gone(log.into(), error)));
        }
        let finding = check_chain(log)?.and_then(|end| {
            let found = end.run.as_deref();
            if let (Some(expected), Some(found), None) = (expected, found, hash) {
                self.check_run(log, expected, found)?;
            }
            let is_live = self.live.iter().any(|live| Some(&**live) == expected);
            let kept = self.seals.iter().rfind(|entry| Some(&*entry.subject) == expected.or(found));
            judge(&end, is_live, kept, hash)
        });
        Ok(finding.map_or_else(Verdict::InDoubt, Verdict::Intact))
    }

    fn check_run(&self, log: &Path, expected: &str, found: &str) -> Result<(), Doubt> {
        if found == expected {
            Ok(())
        } else if self.last_writer(log) == Some(found) {
            Err(Doubt::ReplacedByLaterRun(found.into()))
        } else {
            Err(Doubt::OtherRun { found: found.into(), expected: expected.into() })
        }
    }
}

/// Resolves the links in a log's directory, but not the log itself: a link may have been put in the
/// log's place.
fn in_real_directory(log: &Path) -> Option<PathBuf> {
    let directory = std::path::absolute(log).ok()?.parent()?.canonicalize().ok()?;
    Some(directory.join(log.file_name()?))
}

/// Checks each line's hash against the lines before it.
fn check_chain(log: &Path) -> Result<Result<ChainEnd, Doubt>, ReadError> {
    let mut reader = open(log)?;
    let (mut run, mut head, mut last_run_event) = (None, ChainHead::default(), None);
    loop {
        let header = match reader.next_header() {
            Ok(Some(header)) => header,
            Ok(None) => break,
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Ok(Err(Doubt::Damaged(error)));
            }
            Err(error) => return Err(unreadable(log)(error)),
        };
        let (line, due) = (reader.line_number(), head.events + 1);
        head = match head.verify_next(reader.text()) {
            Some(next) => next,
            None if !has_hash(reader.text()) => return Ok(Err(Doubt::NoHash { line })),
            None if header.seq != due => {
                return Ok(Err(Doubt::OutOfOrder { line, found: header.seq, due }));
            }
            None => return Ok(Err(Doubt::Edited { line })),
        };
        last_run_event = match (header.kind == "run").then(|| reader.event(&header)) {
            Some(Ok(Event { body: Body::Run(event), .. })) => Some(event),
            _ => None,
        };
        run = Some(header.run);
    }
    Ok(Ok(ChainEnd { run, head, last_run_event, is_cut_off: reader.is_cut_off() }))
}

/// Compares the log's last hash with one from elsewhere: `given` by the user, or `kept` in the
/// trail. The chain alone proves nothing, because whoever can edit a log can compute its hashes
/// again.
fn judge(
    end: &ChainEnd,
    is_live: bool,
    kept: Option<&Entry>,
    given: Option<&str>,
) -> Result<Proof, Doubt> {
    let (events, hash) = (end.head.events, &end.head.hash);
    let last = end.last_run_event.as_ref().filter(|run| run.phase == Phase::End);
    let proof = |source| Proof {
        run: end.run.clone(),
        events,
        source,
        lost: last.and_then(|run| run.lost),
    };
    let (expected, source) = match (given, kept) {
        (Some(given), _) => (given, HashSource::Flag),
        (_, Some(&Entry { events: Some(written), .. })) if events < written => {
            return Err(Doubt::CutOff { events, written });
        }
        (_, Some(entry)) => (entry.hash.as_deref().unwrap_or_default(), HashSource::Trail),
        _ if is_live => return Ok(proof(None)),
        _ if last.is_none() => return Err(Doubt::NoEnd(events)),
        _ => return Err(Doubt::UnknownRun(events)),
    };
    if !hash.eq_ignore_ascii_case(expected) || hash.is_empty() {
        Err(Doubt::WrongHash(source))
    } else if end.is_cut_off {
        Err(Doubt::PartialLine(events))
    } else {
        Ok(proof(Some(source)))
    }
}
