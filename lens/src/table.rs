//! Events as rows for a terminal.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anstyle::{AnsiColor, Style};
use common::text::{escape, shell_words, shortened};
use jiff::tz::TimeZone;

use crate::json::first_text;
use crate::{Action, Body, Event, FileEvent, Network, Outcome, Phase, Process, Run, ToolCall};

pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
const PLAIN: Style = Style::new();

const HEADINGS: [&str; 7] = ["TIME", "PROCESS", "ACTION", "WHAT", "TARGET", "RESULT", "DETAIL"];
/// One hostile name must not push every row's detail off the screen.
const WIDEST_COLUMN: usize = 48;
const LONGEST_COMMAND: usize = 80;

/// Lays events out in columns. Show it every event with [`Table::fit`] first for exact widths; a
/// later, wider cell widens its column from there on.
pub struct Table {
    widths: [usize; 7],
    zone: TimeZone,
    has_colour: bool,
    has_many_runs: bool,
    workspace: Option<PathBuf>,
}

impl Default for Table {
    fn default() -> Self {
        Self::new(true, false)
    }
}

impl Table {
    /// With many runs, the first column has each row's run and day too.
    pub fn new(has_colour: bool, has_many_runs: bool) -> Self {
        let (widths, zone) = ([8, 7, 7, 6, 24, 6, 0], TimeZone::system());
        Self { widths, zone, has_colour, has_many_runs, workspace: None }
    }

    /// From the start of a run on, paths in its workspace are relative.
    pub fn enter(&mut self, run: &Run) {
        if run.phase == Phase::Start && !self.has_many_runs {
            self.workspace = run.workspace.clone().map(Into::into);
        }
    }

    pub fn fit(&mut self, event: &Event) {
        self.cells(event, None).inspect(|cells| widen(&mut self.widths, cells));
    }

    pub fn headings(&self) -> String {
        self.line(&HEADINGS.map(String::from), [DIM; 7])
    }

    /// The row for an event that has one, with the outcome of the call if that is known.
    pub fn row(&mut self, event: &Event, outcome: Option<&Outcome>) -> Option<String> {
        let cells = self.cells(event, outcome)?;
        widen(&mut self.widths, &cells);
        let result = if outcome.is_some_and(|own| own.error.is_some()) { BAD } else { PLAIN };
        let styles = match event.body.action() {
            Some(Action::Allowed) => [DIM, DIM, GOOD, PLAIN, PLAIN, result, PLAIN],
            Some(Action::Blocked) => [DIM, DIM, BAD, PLAIN, PLAIN, PLAIN, PLAIN],
            None => [DIM; 7],
        };
        Some(self.line(&cells, styles))
    }

    /// A second row for a call that has ended since its first was printed.
    pub fn late_row(&self, call: &Event, outcome: &Outcome) -> Option<String> {
        let mut cells = self.cells(call, Some(outcome))?;
        cells[2] = "ended".into();
        let result = if outcome.error.is_some() { BAD } else { DIM };
        Some(self.line(&cells, [DIM, DIM, DIM, DIM, DIM, result, DIM]))
    }

    fn cells(&self, event: &Event, outcome: Option<&Outcome>) -> Option<[String; 7]> {
        let action = event.body.action().map(|action| format!("{action:?}")).unwrap_or_default();
        let [action, what, target, result, detail] = match &event.body {
            Body::Network(call) => {
                let result = match outcome {
                    Some(Outcome { error: Some(_), .. }) => "failed".into(),
                    Some(Outcome { status: Some(status), .. }) => status.to_string(),
                    Some(_) => "closed".into(),
                    None => String::new(),
                };
                [action, call.protocol.clone(), call.place(), result, detail(call, outcome)]
            }
            Body::Tool(call) => {
                let result =
                    outcome.map_or("", |own| if own.error.is_some() { "failed" } else { "done" });
                [action, "tool".into(), call.name(), result.into(), tool_detail(call, outcome)]
            }
            Body::Process(Process { path, command, cwd, reason, count, .. }) => {
                let command = shortened(shell_words(command), LONGEST_COMMAND);
                let is_elsewhere = self.workspace.as_deref() != Some(Path::new(cwd));
                let place = is_elsewhere.then(|| format!("in {}", self.short(cwd)));
                let detail = joined([Some(command), place, times(*count), bracketed(reason)]);
                [action, "exec".into(), self.short(path), String::new(), detail]
            }
            Body::File(FileEvent { op, path, from, reason, count, .. }) => {
                let word = if op == "rename" { "from" } else { "to" };
                let from = from.as_ref().map(|from| format!("{word} {}", self.short(from)));
                let detail = joined([from, times(*count), bracketed(reason)]);
                [action, op.clone(), self.short(path), String::new(), detail]
            }
            Body::Run(run) => {
                let review =
                    (!run.review.is_empty()).then(|| "left files to review: see --summary".into());
                let (label, detail) = match run.phase {
                    Phase::Start => {
                        ("start", shortened(shell_words(&run.command), LONGEST_COMMAND))
                    }
                    Phase::Reload => ("reload", run.error.clone().unwrap_or_default()),
                    Phase::End => ("exit", joined([run.error.clone(), review])),
                };
                let status = run.exit.map(|status| status.to_string()).unwrap_or_default();
                [label.into(), "run".into(), event.run.clone(), status, detail]
            }
            Body::Result(_) | Body::Other => return None,
        };
        let moment = self.zone.to_datetime(event.time);
        let time = match self.has_many_runs {
            true => format!("{} {:.0} {}", moment.date(), moment.time(), event.run),
            false => format!("{:.0}", moment.time()),
        };
        let process =
            event.body.actor().and_then(|actor| actor.process.clone()).unwrap_or_default();
        Some([time, process, action, what, target, result, detail].map(|cell| escape(&cell)))
    }

    fn short(&self, path: &str) -> String {
        let inside = self.workspace.as_ref().and_then(|top| Path::new(path).strip_prefix(top).ok());
        inside.and_then(Path::to_str).filter(|rest| !rest.is_empty()).unwrap_or(path).into()
    }

    fn line(&self, cells: &[String; 7], styles: [Style; 7]) -> String {
        line(cells, &self.widths, &if self.has_colour { styles } else { [PLAIN; 7] })
    }
}

/// Any table that is known whole. Its cells are escaped, and its headings carry a style.
pub fn columns<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| escape(&cell))).collect();
    let mut widths = headings.map(str::len);
    rows.iter().for_each(|row| widen(&mut widths, row));
    let rows = rows.iter().map(|row| line(row, &widths, &[PLAIN; N]));
    let headings = line(&headings.map(String::from), &widths, &[DIM; N]);
    [headings].into_iter().chain(rows).map(|row| row + "\n").collect()
}

fn widen(widths: &mut [usize], cells: &[String]) {
    for (width, cell) in widths.iter_mut().zip(cells) {
        *width = cell.chars().count().min(WIDEST_COLUMN).max(*width);
    }
}

fn line(cells: &[String], widths: &[usize], styles: &[Style]) -> String {
    let (used, mut line) =
        (cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0), String::with_capacity(200));
    for (column, (cell, style)) in cells.iter().zip(styles).enumerate().take(used + 1) {
        match style.is_plain() {
            true => line.push_str(cell),
            false => drop(write!(line, "{style}{cell}{style:#}")),
        }
        let gap =
            if column < used { widths[column].saturating_sub(cell.chars().count()) + 2 } else { 0 };
        line.extend(std::iter::repeat_n(' ', gap));
    }
    line
}

fn joined<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

fn times(count: Option<u64>) -> Option<String> {
    count.map(|count| format!("{count} times"))
}

fn bracketed(text: &Option<String>) -> Option<String> {
    text.as_ref().map(|text| format!("({text})"))
}

fn list(label: &str, names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| format!("{label} {}", names.join(", ")))
}

fn tool_detail(call: &ToolCall, outcome: Option<&Outcome>) -> String {
    let brief = |text: &str| shortened(text.into(), LONGEST_COMMAND);
    let result = outcome.and_then(|outcome| outcome.result.as_deref());
    joined([
        call.arguments.as_deref().map(brief),
        times(call.count),
        bracketed(&call.reason),
        list("with", &call.secrets),
        outcome.and_then(|outcome| outcome.scrubbed).map(|count| format!("scrubbed {count}")),
        outcome.and_then(reading),
        outcome.map(|outcome| format!("{} ms", outcome.duration_ms)),
        result.map(|json| format!("-> {}", brief(first_text(json).unwrap_or(json)))),
        outcome.and_then(|outcome| bracketed(&outcome.error)),
    ])
}

/// What the data door has read and returned, if the call was one of its own.
pub fn reading(outcome: &Outcome) -> Option<String> {
    let Outcome { rows, bytes_received, result, error, .. } = outcome;
    let rows = rows.map(|count| format!("{count} row{}, ", if count == 1 { "" } else { "s" }));
    let returned = (result.is_none() && error.is_none())
        .then(|| format!("returned {}{}", rows.unwrap_or_default(), size(*bytes_received)));
    Some(joined([objects(outcome), returned])).filter(|own| !own.is_empty())
}

/// As in `read a, b, c and 2 more`.
pub fn objects(Outcome { objects, more_objects, .. }: &Outcome) -> Option<String> {
    const MOST_NAMED: usize = 3;
    let (named, rest) = objects.split_at(objects.len().min(MOST_NAMED));
    let more = more_objects.unwrap_or(0).saturating_add(rest.len() as u64);
    list("read", named).map(|text| if more > 0 { format!("{text} and {more} more") } else { text })
}

fn detail(call: &Network, outcome: Option<&Outcome>) -> String {
    joined([
        call.method
            .as_ref()
            .zip(call.path.as_ref())
            .map(|(method, path)| format!("{method} {path}")),
        (call.action == Action::Allowed && call.suggestion.is_some())
            .then(|| "(unlisted, let through by --learn)".into()),
        times(call.count),
        bracketed(&call.reason),
        list(
            "with",
            &[&call.secrets[..], outcome.map_or(&[], |outcome| &outcome.secrets)].concat(),
        ),
        list("placeholder only:", &call.unswapped),
        list("refused:", &call.refused),
        outcome.and_then(|outcome| outcome.scrubbed).map(|count| format!("scrubbed {count}")),
        outcome.filter(|outcome| outcome.error.is_none()).map(|outcome| {
            let (up, down) = (size(outcome.bytes_sent), size(outcome.bytes_received));
            format!("{up} up, {down} down, {} ms", outcome.duration_ms)
        }),
        outcome.and_then(|outcome| bracketed(&outcome.error)),
    ])
}

pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}
