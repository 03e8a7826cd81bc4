//! Checks whether a log is still as its run wrote it, by its hash chain.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use common::state::State;
use common::text::{plural, shown};
use common::{control, paths};
use nix::fcntl::OFlag;

use super::select::{open, unreadable};
use crate::runs::{self, KnownRun};
use crate::trail::{self, Entry};
use crate::{Body, ChainHead, Phase, Run, retention};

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
    #[error("{} is gone or replaced: {}", shown(.0), .1)]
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
    seals: Vec<Entry>,
    runs: Vec<KnownRun>,
    live: Vec<String>,
}

/// How a log whose lines all hold ends.
struct End {
    run: Option<String>,
    seal: ChainHead,
    last_event: Option<Run>,
    is_cut_off: bool,
}

impl Records {
    /// Reads the trail and the list of runs.
    pub fn read(state: State) -> Result<Self> {
        let (seals, runs, live) =
            (trail::runs(&state)?, runs::list(&state)?, control::live_ids(&state)?);
        Ok(Self { state, seals, runs, live })
    }

    /// The logs that are asked for, each with its run, unless it was named as a file.
    pub fn logs(&self, selection: Selection<'_>) -> Result<Vec<(Option<String>, PathBuf)>> {
        let log_of = |entry: &Entry| (Some(entry.subject.clone()), PathBuf::from(&entry.detail));
        Ok(match selection {
            Selection::File(log) => vec![(None, log.to_owned())],
            Selection::All => {
                let has_its_log =
                    |run: &&KnownRun| !run.is_elsewhere || self.writer(&run.log) == Some(&run.id);
                let kept = self
                    .runs
                    .iter()
                    .filter(has_its_log)
                    .map(|run| (Some(run.id.clone()), run.log.clone()));
                kept.chain(self.missing().map(log_of)).collect()
            }
            Selection::Run(id) => match self.missing().find(|entry| Some(&*entry.subject) == id) {
                Some(entry) => vec![log_of(entry)],
                None => vec![runs::find(&self.state, id).map(|run| (Some(run.id), run.log))?],
            },
        })
    }

    /// The runs whose log was removed before its time.
    fn missing(&self) -> impl Iterator<Item = &Entry> {
        self.seals.iter().filter(|entry| {
            let log = Path::new(&entry.detail);
            log.starts_with(self.state.run_logs())
                && !paths::exists(log)
                && retention::is_still_due(log, entry.time)
        })
    }

    /// The last run that was given this file.
    fn writer(&self, log: &Path) -> Option<&str> {
        let sealed = || self.seals.iter().rfind(|entry| Path::new(&entry.detail) == log);
        let known = self.runs.iter().rfind(|run| run.log == log).map(|run| &*run.id);
        known.or_else(|| Some(&sealed()?.subject))
    }

    /// Checks the log of run `id`. `hash` is the last hash, if the user has it from elsewhere.
    pub fn examine(&self, id: Option<&str>, log: &Path, hash: Option<&str>) -> Result<Verdict> {
        let real = in_real_directory(log);
        let expected = id.or_else(|| self.writer(real.as_ref()?));
        if expected.is_some()
            && let Err(error) = paths::open(real.as_deref().unwrap_or(log), OFlag::O_RDONLY)
        {
            return Ok(Verdict::InDoubt(Doubt::Gone(log.into(), error)));
        }
        let finding = follow(log)?.and_then(|end| {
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
        } else if self.writer(log) == Some(found) {
            Err(Doubt::ReplacedByLaterRun(found.into()))
        } else {
            Err(Doubt::OtherRun { found: found.into(), expected: expected.into() })
        }
    }
}

/// Only the directory is resolved, as a link may have taken the log's place.
fn in_real_directory(log: &Path) -> Option<PathBuf> {
    let directory = std::path::absolute(log).ok()?.parent()?.canonicalize().ok()?;
    Some(directory.join(log.file_name()?))
}

fn follow(log: &Path) -> Result<Result<End, Doubt>> {
    let mut reader = open(log)?;
    let mut end =
        End { run: None, seal: ChainHead::default(), last_event: None, is_cut_off: false };
    loop {
        let glance = match reader.next_glance() {
            Ok(Some(glance)) => glance,
            Ok(None) => return Ok(Ok(End { is_cut_off: reader.is_cut_off(), ..end })),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Ok(Err(Doubt::Damaged(error)));
            }
            Err(error) => return Err(error).with_context(|| unreadable(log)),
        };
        let (line, due) = (reader.line_number(), end.seal.events + 1);
        end.seal = match end.seal.follow(reader.text()) {
            Some(seal) => seal,
            None if !crate::chain::has_hash(reader.text()) => {
                return Ok(Err(Doubt::NoHash { line }));
            }
            None if glance.seq != due => {
                return Ok(Err(Doubt::OutOfOrder { line, found: glance.seq, due }));
            }
            None => return Ok(Err(Doubt::Edited { line })),
        };
        let event = (glance.kind == "run").then(|| reader.event(&glance).ok()).flatten();
        end.last_event =
            event.and_then(|event| if let Body::Run(run) = event.body { Some(run) } else { None });
        end.run = Some(glance.run);
    }
}

/// Whoever can edit a log can hash it anew, so its end is held against a hash from elsewhere.
fn judge(
    end: &End,
    is_live: bool,
    kept: Option<&Entry>,
    given: Option<&str>,
) -> Result<Proof, Doubt> {
    let (events, hash) = (end.seal.events, &end.seal.hash);
    let last = end.last_event.as_ref().filter(|run| run.phase == Phase::End);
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
