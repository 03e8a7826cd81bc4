//! The default view of `sandbox lens`: the events in order, as a table or as JSON.
//!
//! The log has a call and its result as two events, and the table shows them on one row. So rows
//! are buffered for a while, to let their results catch up.

use std::collections::{BTreeMap, VecDeque};
use std::io::{Write, stdout};
use std::path::PathBuf;

use anstream::{AutoStream, ColorChoice};
use anyhow::Result;
use lens::query::{Candidate, Filter, Until, select};
use lens::table::{Table, TableOptions};
use lens::{Body, Event, Outcome};

use crate::cli::lens::LensOptions;
use crate::output::say;

/// How many rows are buffered. The columns' widths are measured on the rows that are buffered
/// before the first is printed.
const MAX_BUFFERED_ROWS: usize = 4096;

struct TablePrinter<'a, W> {
    out: &'a mut W,
    table: Table,
    buffered: VecDeque<Row>,
    /// The calls that were printed before their result came, by sequence number.
    unfinished: BTreeMap<u64, Event>,
    printed: u64,
    /// How many matching events are of a kind that this version does not know.
    unknown: u64,
}

struct Row {
    event: Event,
    outcome: Option<Outcome>,
    /// Whether this row shows the result of a call that was printed earlier.
    is_late: bool,
}

pub fn print(
    logs: &[PathBuf],
    filter: &Filter,
    options: &LensOptions,
    out: &mut impl Write,
) -> Result<()> {
    let until = if options.follow { Until::EndOfRun } else { Until::EndOfFile };
    if options.json {
        print_json(logs, filter, until, out)
    } else {
        print_table(logs, filter, until, options, out)
    }
}

fn print_json(logs: &[PathBuf], filter: &Filter, until: Until, out: &mut impl Write) -> Result<()> {
    let mut print = |candidate: Option<Candidate<'_>>| {
        let Some(candidate) = candidate else { return Ok(out.flush()?) };
        let late = candidate.late_call.as_ref().map(|call| call.json.clone());
        let mut lines = late.into_iter().chain(candidate.is_match.then(|| candidate.json()));
        lines.try_for_each(|line| Ok(writeln!(out, "{line}")?))
    };
    logs.iter().try_for_each(|log| select(log, filter, until, &mut print))
}

fn print_table(
    logs: &[PathBuf],
    filter: &Filter,
    until: Until,
    options: &LensOptions,
    out: &mut impl Write,
) -> Result<()> {
    let has_colour = AutoStream::choice(&stdout()) != ColorChoice::Never;
    let (table, (buffered, unfinished)) =
        (Table::new(TableOptions { has_colour, has_many_runs: options.all }), Default::default());
    let mut printer = TablePrinter { out, table, buffered, unfinished, printed: 0, unknown: 0 };
    for log in logs {
        let read = select(log, filter, until, |candidate| match candidate {
            Some(candidate) => printer.take(candidate),
            None => printer.print_down_to(0).and_then(|()| Ok(printer.out.flush()?)),
        });
        // What comes before a damaged line is still worth showing.
        read.and(printer.print_down_to(0))?;
        printer.unfinished.clear();
    }
    match printer {
        TablePrinter { unknown: count @ 1.., .. } => say(format!(
            "this version does not know the kind of {count} of the events; --json shows them"
        )),
        TablePrinter { printed: 1.., .. } => {}
        _ if filter.is_only_blocked() => say("nothing was blocked"),
        _ if filter.names_kind("result") => {
            say("the table shows a result on its call's row; --json shows it alone")
        }
        _ if filter.is_empty() => say("there are no events"),
        _ => say("no event matches"),
    }
    Ok(())
}

impl<W: Write> TablePrinter<'_, W> {
    /// Handles one event: adds its row, or joins it to the row of its call.
    fn take(&mut self, mut candidate: Candidate<'_>) -> Result<()> {
        if let Some(call) = candidate.late_call.take() {
            self.add(call.event);
        }
        // The first event describes the run, and the table needs it whatever the filter is.
        if !(candidate.is_match || candidate.is_follow_up || candidate.header.seq == 1) {
            return Ok(());
        }
        let event = candidate.event()?;
        let unfinished = candidate.header.of.and_then(|call| self.unfinished.remove(&call));
        let call_row =
            candidate.header.of.filter(|_| candidate.is_follow_up && unfinished.is_none());
        let call_row =
            call_row.and_then(|call| self.buffered.iter().rposition(|row| row.event.seq == call));
        match (&event.body, call_row, unfinished) {
            (Body::Result(outcome), Some(index), _) => {
                self.buffered[index].outcome = Some(outcome.clone())
            }
            (Body::Result(outcome), _, Some(call)) => {
                let (event, outcome) = (Event { time: event.time, ..call }, Some(outcome.clone()));
                self.buffered.push_back(Row { event, outcome, is_late: true });
            }
            // A later event has overruled the call, and takes the place of its row.
            (Body::Network(_) | Body::Tool(_), Some(index), _) => drop(self.buffered.remove(index)),
            (Body::Run(run), ..) => self.table.note_run(run),
            (Body::Other, ..) => self.unknown += u64::from(candidate.is_match),
            _ => {}
        }
        if candidate.is_match && !matches!(event.body, Body::Result(_)) {
            self.add(event);
        }
        self.print_down_to(MAX_BUFFERED_ROWS)
    }

    fn add(&mut self, event: Event) {
        if self.printed == 0 {
            self.table.fit(&event);
        }
        self.buffered.push_back(Row { event, outcome: None, is_late: false });
    }

    /// Prints the oldest rows, until only `keep` are buffered.
    fn print_down_to(&mut self, keep: usize) -> Result<()> {
        while self.buffered.len() > keep
            && let Some(Row { event, outcome, is_late }) = self.buffered.pop_front()
        {
            let row = match &outcome {
                Some(outcome) if is_late => self.table.late_row(&event, outcome),
                outcome => self.table.row(&event, outcome.as_ref()),
            };
            self.line(row)?;
            if outcome.is_none() && event.body.awaits_result() {
                self.unfinished.insert(event.seq, event);
                if self.unfinished.len() > MAX_BUFFERED_ROWS {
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
