//! `sandbox lens verify`: whether a log is as its run wrote it.

use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lens::table::{BAD, GOOD};
use lens::{Body, Phase, Run, Seal, escape};

use super::{known, open, unreadable};
use crate::cli::LensOptions;
use crate::message::{plural, shown};
use crate::state::State;
use crate::trail::{self, Entry};

/// Why it can be relied on, or why not.
type Finding = Result<String, String>;

/// How a log whose lines all hold ends.
struct End {
    run: Option<String>,
    seal: Seal,
    last_event: Option<Run>,
    is_cut_off: bool,
    is_live: bool,
}

/// Exits with 1 if any log is in doubt.
pub fn verify(run: Option<&str>, options: &LensOptions) -> Result<u8> {
    let ways = [run.is_some(), options.log.is_some(), options.all];
    ensure!(ways.into_iter().filter(|&way| way).count() < 2, "give one of RUN, --log and --all");
    let state = State::locate()?;
    let seals = trail::runs(&state)?;
    let logs = match &options.log {
        Some(log) => vec![(None, log.clone())],
        None => {
            let mut runs = if options.all { state.runs()? } else { vec![known(run)?] };
            // A later run has taken the place of each of these.
            let replaced = runs.clone();
            runs.retain(|run| {
                !options.all
                    || replaced
                        .iter()
                        .rfind(|own| own.log == run.log)
                        .is_some_and(|own| own.id == run.id)
            });
            runs.into_iter().map(|run| (Some(run.id), run.log)).collect()
        }
    };
    let (mut out, mut status) = (anstream::stdout().lock(), 0);
    for (id, log) in logs {
        let finding = match id.is_some() && !log.exists() {
            true => Err(format!("{} is gone", shown(&log))),
            false => follow(&log)?.and_then(|end| {
                let id = id.as_ref().or(end.run.as_ref());
                judge(
                    &end,
                    seals.iter().rfind(|entry| Some(&entry.subject) == id),
                    options.hash.as_deref(),
                )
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
    let is_live = reader.is_live().with_context(|| unreadable(log))?;
    let mut end =
        End { run: None, seal: Seal::default(), last_event: None, is_cut_off: false, is_live };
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
fn judge(end: &End, kept: Option<&Entry>, given: Option<&str>) -> Finding {
    let Seal { events, hash } = &end.seal;
    let count = plural(*events, "event");
    let last = end.last_event.as_ref().filter(|run| run.phase == Phase::End);
    let (expected, source) = match (given, kept) {
        (Some(given), _) => (given.trim(), "--hash"),
        (_, Some(Entry { events: Some(written), .. })) if events < written => {
            return Err(format!(
                "its end was cut off: it has {count}, and the run wrote {written}"
            ));
        }
        (_, Some(entry)) => (entry.hash.as_deref().unwrap_or_default(), "the trail"),
        _ if end.is_live => return Ok(format!("{count} so far; the run is still going")),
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
