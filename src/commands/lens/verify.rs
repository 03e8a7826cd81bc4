//! `sandbox lens verify`: whether a log is as its run wrote it.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lens::table::{BAD, GOOD};
use lens::{Body, Phase, Run, Seal, escape};
use nix::fcntl::OFlag;

use super::{known, open, unreadable};
use crate::cli::LensOptions;
use crate::message::{plural, shown};
use crate::state::{KnownRun, State};
use crate::trail::{self, Entry};
use crate::{control, paths, retention};

/// Why it can be relied on, or why not.
type Finding = Result<String, String>;

/// What this machine knows of its runs, apart from their logs.
struct Records {
    state: State,
    seals: Vec<Entry>,
    runs: Vec<KnownRun>,
    live: Vec<String>,
}

/// How a log whose lines all hold ends.
struct End {
    run: Option<String>,
    seal: Seal,
    last_event: Option<Run>,
    is_cut_off: bool,
}

/// Exits with 1 if any log is in doubt.
pub fn verify(run: Option<&str>, options: &LensOptions) -> Result<u8> {
    let ways = [run.is_some(), options.log.is_some(), options.all];
    ensure!(ways.into_iter().filter(|&way| way).count() < 2, "give one of RUN, --log and --all");
    let is_hash =
        |hash: &String| hash.len() == 64 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    ensure!(
        options.hash.iter().all(is_hash),
        "--hash takes the 64 digits that `sandbox trail --runs` prints"
    );
    let records = Records::read()?;
    let logs = records.logs(run, options)?;
    ensure!(!logs.is_empty(), "there are no runs to verify");
    let (mut out, mut status) = (anstream::stdout().lock(), 0);
    for (id, log) in logs {
        let finding = records.examine(id.as_deref(), &log, options.hash.as_deref())?;
        let (style, word) = if finding.is_ok() { (GOOD, "Intact") } else { (BAD, "In doubt") };
        status |= u8::from(finding.is_err());
        let (name, Ok(why) | Err(why)) = (id.unwrap_or_else(|| shown(&log)), finding);
        writeln!(out, "{style}{word}{style:#}  {}", escape(&format!("{name}: {why}")))?;
    }
    Ok(status)
}

impl Records {
    fn read() -> Result<Self> {
        let state = State::locate()?;
        let (seals, runs, live) = (trail::runs(&state)?, state.runs()?, control::live_ids(&state)?);
        Ok(Self { state, seals, runs, live })
    }

    /// The logs that are asked for, each with its run, unless it was named as a file.
    fn logs(
        &self,
        run: Option<&str>,
        options: &LensOptions,
    ) -> Result<Vec<(Option<String>, PathBuf)>> {
        let log_of = |entry: &Entry| (Some(entry.subject.clone()), PathBuf::from(&entry.detail));
        Ok(if let Some(log) = &options.log {
            vec![(None, log.clone())]
        } else if options.all {
            let is_own =
                |run: &&KnownRun| !run.is_elsewhere || self.writer(&run.log) == Some(&run.id);
            let own =
                self.runs.iter().filter(is_own).map(|run| (Some(run.id.clone()), run.log.clone()));
            own.chain(self.missing().map(log_of)).collect()
        } else if let Some(entry) = self.missing().find(|entry| Some(&*entry.subject) == run) {
            vec![log_of(entry)]
        } else {
            vec![known(run).map(|run| (Some(run.id), run.log))?]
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

    fn examine(&self, id: Option<&str>, log: &Path, hash: Option<&str>) -> Result<Finding> {
        let real = in_real_directory(log);
        let expected = id.or_else(|| self.writer(real.as_ref()?));
        if expected.is_some()
            && let Err(error) = paths::open(real.as_deref().unwrap_or(log), OFlag::O_RDONLY)
        {
            return Ok(Err(format!("{} is gone or replaced: {error}", shown(log))));
        }
        Ok(follow(log)?.and_then(|end| {
            let found = end.run.as_deref();
            if let (Some(expected), Some(found), None) = (expected, found, hash) {
                self.check_run(log, expected, found)?;
            }
            let is_live = self.live.iter().any(|live| Some(&**live) == expected);
            let kept = self.seals.iter().rfind(|entry| Some(&*entry.subject) == expected.or(found));
            let why = judge(&end, is_live, kept, hash)?;
            Ok(match (id, found) {
                (None, Some(run)) => format!("run {run}, {why}"),
                _ => why,
            })
        }))
    }

    fn check_run(&self, log: &Path, expected: &str, found: &str) -> Result<(), String> {
        if found == expected {
            Ok(())
        } else if self.writer(log) == Some(found) {
            Err(format!("the later run {found} has replaced it"))
        } else {
            Err(format!("it holds run {found}, and was written by run {expected}"))
        }
    }
}

/// Only the directory is resolved, as a link may have taken the log's place.
fn in_real_directory(log: &Path) -> Option<PathBuf> {
    let directory = std::path::absolute(log).ok()?.parent()?.canonicalize().ok()?;
    Some(directory.join(log.file_name()?))
}

fn follow(log: &Path) -> Result<Result<End, String>> {
    let mut reader = open(log)?;
    let mut end = End { run: None, seal: Seal::default(), last_event: None, is_cut_off: false };
    loop {
        let glance = match reader.next_glance() {
            Ok(Some(glance)) => glance,
            Ok(None) => return Ok(Ok(End { is_cut_off: reader.is_cut_off(), ..end })),
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                return Ok(Err(error.to_string()));
            }
            Err(error) => return Err(error).with_context(|| unreadable(log)),
        };
        let (line, due) = (reader.line_number(), end.seal.events + 1);
        end.seal = match end.seal.follow(reader.text()) {
            Some(seal) => seal,
            None if !lens::has_hash(reader.text()) => {
                return Ok(Err(format!(
                    "line {line} has no hash: it was changed, or a version without hashes wrote it"
                )));
            }
            None if glance.seq != due => {
                let found = glance.seq;
                return Ok(Err(format!(
                    "line {line} is event {found}, where {due} is due: lines were dropped, added or moved"
                )));
            }
            None => return Ok(Err(format!("line {line} was edited: it does not match its hash"))),
        };
        let event = (glance.kind == "run").then(|| reader.event(&glance).ok()).flatten();
        end.last_event =
            event.and_then(|event| if let Body::Run(run) = event.body { Some(run) } else { None });
        end.run = Some(glance.run);
    }
}

/// Whoever can edit a log can hash it anew, so its end is held against a hash from elsewhere.
fn judge(end: &End, is_live: bool, kept: Option<&Entry>, given: Option<&str>) -> Finding {
    let Seal { events, hash } = &end.seal;
    let count = plural(*events, "event");
    let last = end.last_event.as_ref().filter(|run| run.phase == Phase::End);
    let (expected, source) = match (given, kept) {
        (Some(given), _) => (given, "--hash"),
        (_, Some(Entry { events: Some(written), .. })) if events < written => {
            return Err(format!(
                "its end was cut off: it has {count}, and the run wrote {written}"
            ));
        }
        (_, Some(entry)) => (entry.hash.as_deref().unwrap_or_default(), "the trail"),
        _ if is_live => return Ok(format!("{count} so far; the run is still going")),
        _ if last.is_none() => {
            return Err(format!(
                "its {count} hold, but it has no end: the run was killed, or the rest was cut off or did not fit on the disk"
            ));
        }
        _ => {
            return Err(format!(
                "its {count} hold, but this trail does not know the run; give --hash, from `sandbox trail --runs` where it ran"
            ));
        }
    };
    if !hash.eq_ignore_ascii_case(expected) || hash.is_empty() {
        return Err(format!(
            "its last hash is not that of {source}: it was cut off, extended or hashed anew"
        ));
    } else if end.is_cut_off {
        return Err(format!("a part of a line follows its {count}"));
    }
    let lost =
        last.and_then(|run| run.lost).map(|lost| format!("; the run itself failed to log {lost}"));
    Ok(format!("{count}, and the last hash is that of {source}{}", lost.unwrap_or_default()))
}
