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
use crate::state::State;
use crate::trail::{self, Entry};
use crate::{control, paths, retention};

/// Why it can be relied on, or why not.
type Finding = Result<String, String>;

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
    let state = State::locate()?;
    let seals = trail::runs(&state)?;
    let (known_runs, live) = (state.runs()?, control::live_ids(&state)?);
    // The last run that was given this file.
    let writer = |log: &Path| {
        let known = known_runs.iter().rfind(|run| run.log == log).map(|run| run.id.clone());
        known.or_else(|| {
            Some(seals.iter().rfind(|entry| Path::new(&entry.detail) == log)?.subject.clone())
        })
    };
    let log_of = |entry: &Entry| (Some(entry.subject.clone()), PathBuf::from(&entry.detail));
    let is_missing = |entry: &&Entry| {
        let log = Path::new(&entry.detail);
        log.starts_with(state.run_logs())
            && !paths::exists(log)
            && retention::is_still_due(log, entry.time)
    };
    let logs = match &options.log {
        Some(log) => vec![(None, log.clone())],
        None if options.all => {
            let own = known_runs
                .iter()
                .filter(|run| !run.is_elsewhere || writer(&run.log).as_ref() == Some(&run.id));
            let own = own.map(|run| (Some(run.id.clone()), run.log.clone()));
            own.chain(seals.iter().filter(is_missing).map(log_of)).collect()
        }
        None => match seals.iter().filter(is_missing).find(|entry| Some(&*entry.subject) == run) {
            Some(entry) => vec![log_of(entry)],
            None => vec![known(run).map(|run| (Some(run.id), run.log))?],
        },
    };
    ensure!(!logs.is_empty(), "there are no runs to verify");
    let (mut out, mut status) = (anstream::stdout().lock(), 0);
    for (id, log) in logs {
        // Only the directory is resolved, as a link may have taken the log's place.
        let real = || {
            Some(
                std::path::absolute(&log)
                    .ok()?
                    .parent()?
                    .canonicalize()
                    .ok()?
                    .join(log.file_name()?),
            )
        };
        let expected = id.clone().or_else(|| writer(&real()?));
        let finding = match expected
            .as_ref()
            .and_then(|_| paths::open(&real().unwrap_or(log.clone()), OFlag::O_RDONLY).err())
        {
            Some(error) => Err(format!("{} is gone or replaced: {error}", shown(&log))),
            None => follow(&log)?.and_then(|end| {
                let (hash, own) = (options.hash.as_deref(), expected.as_ref().or(end.run.as_ref()));
                if let Some(other) =
                    end.run.as_ref().filter(|run| Some(*run) != own && hash.is_none())
                {
                    return Err(match writer(&log).as_ref() == Some(other) {
                        true => format!("the later run {other} has replaced it"),
                        false => format!(
                            "it holds run {other}, and was written by run {}",
                            own.unwrap_or(other)
                        ),
                    });
                }
                let is_live = expected.as_ref().is_some_and(|id| live.contains(id));
                let why = judge(
                    &end,
                    is_live,
                    seals.iter().rfind(|entry| Some(&entry.subject) == own),
                    hash,
                )?;
                Ok(end
                    .run
                    .filter(|_| id.is_none())
                    .map_or(why.clone(), |run| format!("run {run}, {why}")))
            }),
        };
        let (style, word) = if finding.is_ok() { (GOOD, "Intact") } else { (BAD, "In doubt") };
        status |= u8::from(finding.is_err());
        let (name, Ok(why) | Err(why)) = (id.unwrap_or_else(|| shown(&log)), finding);
        writeln!(out, "{style}{word}{style:#}  {}", escape(&format!("{name}: {why}")))?;
    }
    Ok(status)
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
                "its {count} hold, but it has no end: the run was killed, or the rest was cut off"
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
