//! The timeline of `sandbox lens`: one row for each event.

use std::path::{Path, PathBuf};

use anstyle::Style;
use common::text::{escape, shell_words, truncate_chars};
use jiff::tz::TimeZone;

use super::detail::{MAX_COMMAND_CHARS, joined, network_detail, parenthesised, times, tool_detail};
use super::layout::{BAD, DIM, GOOD, PLAIN, format_row, widen};
use crate::event::{
    Action, Body, Event, FileEvent, Network, Outcome, Phase, Process, Run, ToolCall,
};

const HEADINGS: [&str; 7] = ["TIME", "PROCESS", "ACTION", "WHAT", "TARGET", "RESULT", "DETAIL"];

/// Lays events out in columns, one row at a time. A cell that is too wide widens its column from
/// that row on. For even columns, pass the events to [`Table::fit`] first.
pub struct Table {
    widths: [usize; 7],
    zone: TimeZone,
    options: TableOptions,
    workspace: Option<PathBuf>,
}

/// How a [`Table`] looks.
#[derive(Clone, Copy)]
pub struct TableOptions {
    /// Whether rows are styled with ANSI escapes.
    pub has_colour: bool,
    /// Whether the events come from several runs. The first column then has each row's day and run.
    pub has_many_runs: bool,
}

/// The cells that depend on the kind of event: ACTION, WHAT, TARGET, RESULT and DETAIL.
type KindCells = [String; 5];

impl Table {
    /// Makes a table that shows times in the local zone.
    pub fn new(options: TableOptions) -> Self {
        let (widths, zone) = ([8, 7, 7, 6, 24, 6, 0], TimeZone::system());
        Self { widths, zone, options, workspace: None }
    }

    /// Takes the workspace from a run's first event. Later rows show the paths under it as
    /// relative, unless the table has many runs.
    pub fn note_run(&mut self, run: &Run) {
        if run.phase == Phase::Start && !self.options.has_many_runs {
            self.workspace = run.workspace.clone().map(Into::into);
        }
    }

    /// Widens the columns to fit an event's row.
    pub fn fit(&mut self, event: &Event) {
        if let Some(cells) = self.cells(event, None) {
            widen(&mut self.widths, &cells);
        }
    }

    /// Returns the row of headings.
    pub fn headings(&self) -> String {
        self.line(&HEADINGS.map(String::from), [DIM; 7])
    }

    /// Returns an event's row, with the call's outcome if that is known. A `result` event, or an
    /// event of an unknown kind, has no row.
    pub fn row(&mut self, event: &Event, outcome: Option<&Outcome>) -> Option<String> {
        let cells = self.cells(event, outcome)?;
        widen(&mut self.widths, &cells);
        let result =
            if outcome.is_some_and(|outcome| outcome.error.is_some()) { BAD } else { PLAIN };
        let styles = match event.body.action() {
            Some(Action::Allowed) => [DIM, DIM, GOOD, PLAIN, PLAIN, result, PLAIN],
            Some(Action::Blocked) => [DIM, DIM, BAD, PLAIN, PLAIN, PLAIN, PLAIN],
            None => [DIM; 7],
        };
        Some(self.line(&cells, styles))
    }

    /// Returns a second row, for a call that has ended since its first row was printed.
    pub fn late_row(&self, call: &Event, outcome: &Outcome) -> Option<String> {
        let mut cells = self.cells(call, Some(outcome))?;
        cells[2] = "ended".into();
        let result = if outcome.error.is_some() { BAD } else { DIM };
        Some(self.line(&cells, [DIM, DIM, DIM, DIM, DIM, result, DIM]))
    }

    fn cells(&self, event: &Event, outcome: Option<&Outcome>) -> Option<[String; 7]> {
        let [action, what, target, result, detail] = match &event.body {
            Body::Network(call) => network_cells(call, outcome),
            Body::Tool(call) => tool_cells(call, outcome),
            Body::Process(exec) => self.process_cells(exec),
            Body::File(file) => self.file_cells(file),
            Body::Run(run) => run_cells(&event.run, run),
            Body::Result(_) | Body::Other => return None,
        };
        let local = self.zone.to_datetime(event.time);
        let time = if self.options.has_many_runs {
            format!("{} {:.0} {}", local.date(), local.time(), event.run)
        } else {
            format!("{:.0}", local.time())
        };
        let process =
            event.body.actor().and_then(|actor| actor.process.clone()).unwrap_or_default();
        Some([time, process, action, what, target, result, detail].map(|cell| escape(&cell)))
    }

    fn process_cells(&self, exec: &Process) -> KindCells {
        let Process { action, path, command, cwd, reason, count, .. } = exec;
        let command = truncate_chars(shell_words(command), MAX_COMMAND_CHARS);
        let is_elsewhere = self.workspace.as_deref() != Some(Path::new(cwd));
        let directory = is_elsewhere.then(|| format!("in {}", self.relative_path(cwd)));
        let detail = joined([Some(command), directory, times(*count), parenthesised(reason)]);
        [format!("{action:?}"), "exec".into(), self.relative_path(path), String::new(), detail]
    }

    fn file_cells(&self, file: &FileEvent) -> KindCells {
        let FileEvent { action, op, path, from, reason, count, .. } = file;
        let preposition = if op == "rename" { "from" } else { "to" };
        let from = from.as_ref().map(|from| format!("{preposition} {}", self.relative_path(from)));
        let detail = joined([from, times(*count), parenthesised(reason)]);
        [format!("{action:?}"), op.clone(), self.relative_path(path), String::new(), detail]
    }

    /// Makes a path relative if it lies under the workspace.
    fn relative_path(&self, path: &str) -> String {
        let inside = self.workspace.as_ref().and_then(|top| Path::new(path).strip_prefix(top).ok());
        inside.and_then(Path::to_str).filter(|rest| !rest.is_empty()).unwrap_or(path).into()
    }

    fn line(&self, cells: &[String; 7], styles: [Style; 7]) -> String {
        format_row(cells, &self.widths, &if self.options.has_colour { styles } else { [PLAIN; 7] })
    }
}

fn network_cells(call: &Network, outcome: Option<&Outcome>) -> KindCells {
    let result = match outcome {
        Some(Outcome { error: Some(_), .. }) => "failed".into(),
        Some(Outcome { status: Some(status), .. }) => status.to_string(),
        Some(_) => "closed".into(),
        None => String::new(),
    };
    let detail = network_detail(call, outcome);
    [format!("{:?}", call.action), call.protocol.clone(), call.place(), result, detail]
}

fn tool_cells(call: &ToolCall, outcome: Option<&Outcome>) -> KindCells {
    let result = match outcome {
        Some(Outcome { error: Some(_), .. }) => "failed",
        Some(_) => "done",
        None => "",
    };
    let detail = tool_detail(call, outcome);
    [format!("{:?}", call.action), "tool".into(), call.name(), result.into(), detail]
}

fn run_cells(id: &str, run: &Run) -> KindCells {
    let review = (!run.review.is_empty()).then(|| "left files to review: see --summary".into());
    let (label, detail) = match run.phase {
        Phase::Start => ("start", truncate_chars(shell_words(&run.command), MAX_COMMAND_CHARS)),
        Phase::Exec => ("exec", truncate_chars(shell_words(&run.command), MAX_COMMAND_CHARS)),
        Phase::Reload => ("reload", run.error.clone().unwrap_or_default()),
        Phase::End => ("exit", joined([run.error.clone(), review])),
    };
    let status = run.exit.map(|status| status.to_string()).unwrap_or_default();
    [label.into(), "run".into(), id.into(), status, detail]
}
