//! The events in their order, as a table or as JSON.

use std::collections::{BTreeMap, VecDeque};
use std::io::{Write, stdout};
use std::path::PathBuf;

use anstream::{AutoStream, ColorChoice};
use anyhow::Result;
use lens::query::{Filter, Pick, select};
use lens::table::Table;
use lens::{Body, Event, Outcome};

use crate::cli::LensOptions;
use crate::output::say;

/// How many rows wait for their call's result, and are measured before the first is printed.
const WINDOW: usize = 4096;

struct Rows<'a, W> {
    out: &'a mut W,
    table: Table,
    waiting: VecDeque<Row>,
    /// Calls that were printed before their end.
    unfinished: BTreeMap<u64, Event>,
    printed: u64,
    unknown: u64,
}

struct Row {
    event: Event,
    outcome: Option<Outcome>,
    /// Whether the call has had a row already.
    is_late: bool,
}

pub fn print(
    logs: &[PathBuf],
    filter: &Filter,
    options: &LensOptions,
    out: &mut impl Write,
) -> Result<()> {
    if options.json {
        let mut print = |pick: Option<Pick<'_>>| {
            let Some(pick) = pick else { return Ok(out.flush()?) };
            let late = pick.late_call.as_ref().map(|call| call.1.clone());
            let mut lines = late.into_iter().chain(pick.is_match.then(|| pick.json()));
            lines.try_for_each(|line| Ok(writeln!(out, "{line}")?))
        };
        return logs
            .iter()
            .try_for_each(|log| select(log, filter, None, options.follow, &mut print));
    }
    let has_colour = AutoStream::choice(&stdout()) != ColorChoice::Never;
    let (table, (waiting, unfinished)) = (Table::new(has_colour, options.all), Default::default());
    let mut rows = Rows { out, table, waiting, unfinished, printed: 0, unknown: 0 };
    for log in logs {
        let read = select(log, filter, None, options.follow, |pick| match pick {
            Some(pick) => rows.take(pick),
            None => rows.print_down_to(0).and_then(|()| Ok(rows.out.flush()?)),
        });
        // What comes before a damaged line is still worth showing.
        read.and(rows.print_down_to(0))?;
        rows.unfinished.clear();
    }
    match rows {
        Rows { unknown: count @ 1.., .. } => say(format!(
            "this version does not know the kind of {count} of the events; --json shows them"
        )),
        Rows { printed: 1.., .. } => {}
        _ if filter.is_only_blocked() => say("nothing was blocked"),
        _ if filter.names_kind("result") => {
            say("the table shows a result on its call's row; --json shows it alone")
        }
        _ if filter.is_empty() => say("there are no events"),
        _ => say("no event matches"),
    }
    Ok(())
}

impl<W: Write> Rows<'_, W> {
    fn take(&mut self, mut pick: Pick<'_>) -> Result<()> {
        pick.late_call.take().into_iter().for_each(|call| self.add(call.0));
        if !(pick.is_match || pick.is_sequel || pick.glance.seq == 1) {
            return Ok(());
        }
        let event = pick.event()?;
        let unfinished = pick.glance.of.and_then(|call| self.unfinished.remove(&call));
        let place = pick.glance.of.filter(|_| pick.is_sequel && unfinished.is_none());
        let place =
            place.and_then(|call| self.waiting.iter().rposition(|row| row.event.seq == call));
        match (&event.body, place, unfinished) {
            (Body::Result(outcome), Some(at), _) => {
                self.waiting[at].outcome = Some(outcome.clone())
            }
            (Body::Result(outcome), _, Some(call)) => {
                let (event, outcome) = (Event { time: event.time, ..call }, Some(outcome.clone()));
                self.waiting.push_back(Row { event, outcome, is_late: true });
            }
            (Body::Network(_) | Body::Tool(_), Some(at), _) => drop(self.waiting.remove(at)),
            (Body::Run(run), ..) => self.table.enter(run),
            (Body::Other, ..) => self.unknown += u64::from(pick.is_match),
            _ => {}
        }
        if pick.is_match && !matches!(event.body, Body::Result(_)) {
            self.add(event);
        }
        self.print_down_to(WINDOW)
    }

    fn add(&mut self, event: Event) {
        if self.printed == 0 {
            self.table.fit(&event);
        }
        self.waiting.push_back(Row { event, outcome: None, is_late: false });
    }

    fn print_down_to(&mut self, left: usize) -> Result<()> {
        while self.waiting.len() > left
            && let Some(Row { event, outcome, is_late }) = self.waiting.pop_front()
        {
            let row = match &outcome {
                Some(outcome) if is_late => self.table.late_row(&event, outcome),
                outcome => self.table.row(&event, outcome.as_ref()),
            };
            self.line(row)?;
            if outcome.is_none() && event.body.awaits_result() {
                self.unfinished.insert(event.seq, event);
                if self.unfinished.len() > WINDOW {
                    self.unfinished.pop_first();
                }
            }
        }
        Ok(())
    }

    fn line(&mut self, row: Option<String>) -> Result<()> {
        let Some(row) = row else { return Ok(()) };
        if self.printed == 0 {
            writeln!(self.out, "{}", self.table.headings())?;
        }
        self.printed += 1;
        Ok(writeln!(self.out, "{row}")?)
    }
}
