//! Reads a log through a filter, and keeps each call together with what is logged of it later.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use common::state::State;
use common::text::shown;

use super::filter::Filter;
use crate::{Action, Event, EventHeader, Reader, runs};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// Calls that have not ended, past which the oldest is given up.
const MOST_OPEN: usize = 8192;

/// An event of the log, whether the filter takes it or not.
pub struct Pick<'a> {
    pub glance: &'a EventHeader,
    pub is_match: bool,
    /// Whether it ends or overrules a call that was a match.
    pub is_sequel: bool,
    /// A call that is a match only now, by a secret that its body has carried, with its JSON.
    pub late_call: Option<Box<(Event, String)>>,
    reader: &'a Reader,
    path: &'a Path,
}

impl Pick<'_> {
    pub fn event(&self) -> Result<Event> {
        self.reader.event(self.glance).with_context(|| unreadable(self.path))
    }

    pub fn json(&self) -> String {
        self.reader.json()
    }
}

/// Calls `visit` for each event that may matter, for all that have the key or value `also`, and with `None`
/// whenever the end of the file is reached.
pub fn select(
    path: &Path,
    filter: &Filter,
    also: Option<&str>,
    follow: bool,
    mut visit: impl FnMut(Option<Pick<'_>>) -> Result<()>,
) -> Result<()> {
    let (mut reader, mut calls) = (open(path)?, BTreeMap::new());
    let also = also.map(|word| format!("\"{word}\""));
    let matters = |line: &str, has_open_calls: bool| {
        filter.may_match(line)
            || (has_open_calls || filter.names_kind("result")) && line.contains("\"of\"")
            || also.as_ref().is_some_and(|word| line.contains(word.as_str()))
    };
    loop {
        // Asked first, so that no event is written between the last read and the answer.
        let is_live = follow && reader.is_live().with_context(|| unreadable(path))?;
        while let Some(glance) = reader
            .next_glance_among(|line| matters(line, !calls.is_empty()))
            .with_context(|| unreadable(path))?
        {
            let mut pick = Pick {
                glance: &glance,
                is_match: false,
                is_sequel: false,
                late_call: None,
                reader: &reader,
                path,
            };
            let (is_admitted, has_secret) = (filter.admits(&glance), filter.has_secret(&glance));
            let needs_its_call = glance.kind == "result" && filter.names_a_call();
            pick.is_match =
                is_admitted && has_secret && filter.wants_kind(&glance.kind) && !needs_its_call;
            if let Some(waiting) = glance.of.and_then(|call| calls.remove(&call)) {
                let waiting: Option<_> = waiting;
                pick.is_sequel = waiting.is_none() || has_secret;
                pick.late_call = waiting.filter(|_| has_secret && filter.wants_kind("network"));
                pick.is_match |=
                    pick.is_sequel && glance.kind == "result" && filter.names_kind("result");
            } else if is_admitted
                && filter.follows(&glance.kind)
                && glance.action == Some(Action::Allowed)
            {
                let whole = || pick.event().map(|event| Box::new((event, pick.json())));
                calls.insert(glance.seq, (!has_secret).then(whole).transpose()?);
                if calls.len() > MOST_OPEN {
                    calls.pop_first();
                }
            }
            visit(Some(pick))?;
        }
        visit(None)?;
        if !is_live {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

/// Returns whether any event of a log passes the filter.
pub fn has_match(log: &Path, filter: &Filter) -> bool {
    let mut found = false;
    let look = |pick: Option<Pick<'_>>| {
        found |= pick.is_some_and(|pick| pick.is_match || pick.late_call.is_some());
        ensure!(!found, "the rest need not be read");
        Ok(())
    };
    filter.is_empty()
        || !filter.is_after(log) && select(log, filter, None, false, look).is_err() && found
}

/// Calls `visit` for each event of a log.
pub fn each_event(path: &Path, mut visit: impl FnMut(Event)) -> Result<()> {
    let mut reader = open(path)?;
    while let Some(line) = reader.next_line().with_context(|| unreadable(path))? {
        visit(line.event);
    }
    Ok(())
}

/// A run whose `--log` file has been removed or replaced since has nothing left to show.
pub fn logs_of_all_runs(state: &State, filter: &Filter) -> Result<Vec<PathBuf>> {
    let runs = runs::list(state)?.into_iter();
    let runs = runs.filter(|run| !filter.is_after(&run.log));
    Ok(runs.filter(|run| !run.is_elsewhere || runs::open(run).is_ok()).map(|run| run.log).collect())
}

pub fn open(path: &Path) -> Result<Reader> {
    File::open(path).map(Reader::new).with_context(|| unreadable(path))
}

pub(super) fn unreadable(path: &Path) -> String {
    format!("cannot read {}", shown(path))
}
