//! Events as rows for a terminal. Rows carry ANSI styles, for the caller's stream to keep or strip.

use anstyle::{AnsiColor, Style};
use jiff::tz::TimeZone;

use crate::{Action, Body, Event, Network, Outcome, Phase, escape, shell_words};

pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

const HEADINGS: [&str; 6] = ["TIME", "ACTION", "PROTO", "TARGET", "RESULT", "DETAIL"];
/// One hostile name must not push every row's detail off the screen.
const WIDEST_COLUMN: usize = 60;
const LONGEST_COMMAND: usize = 80;

/// Lays events out in columns. Show it every event with [`Table::fit`] first for exact widths; a
/// later, wider cell widens its column from there on.
pub struct Table {
    widths: [usize; 5],
    zone: TimeZone,
}

impl Default for Table {
    fn default() -> Self {
        Self { widths: [8, 7, 5, 24, 6], zone: TimeZone::system() }
    }
}

impl Table {
    pub fn fit(&mut self, event: &Event) {
        if let Some(cells) = self.cells(event, None) {
            for (width, cell) in self.widths.iter_mut().zip(&cells) {
                *width = cell.chars().count().min(WIDEST_COLUMN).max(*width);
            }
        }
    }

    pub fn headings(&self) -> String {
        self.line(&HEADINGS.map(String::from), [DIM; 6])
    }

    /// The row for an event that has one, with the outcome of the call if that is known.
    pub fn row(&mut self, event: &Event, outcome: Option<&Outcome>) -> Option<String> {
        self.fit(event);
        let cells = self.cells(event, outcome)?;
        let plain = Style::new();
        let result =
            if outcome.is_some_and(|outcome| outcome.error.is_some()) { BAD } else { plain };
        let styles = match event.body.action() {
            Some(Action::Allowed) => [DIM, GOOD, plain, plain, result, plain],
            Some(Action::Blocked) => [DIM, BAD, plain, plain, plain, plain],
            None => [DIM; 6],
        };
        Some(self.line(&cells, styles))
    }

    /// A second row for a call that has ended since its first was printed.
    pub fn late_row(&self, call: &Event, outcome: &Outcome) -> Option<String> {
        let mut cells = self.cells(call, Some(outcome))?;
        cells[1] = "ended".into();
        let result = if outcome.error.is_some() { BAD } else { DIM };
        Some(self.line(&cells, [DIM, DIM, DIM, DIM, result, DIM]))
    }

    fn cells(&self, event: &Event, outcome: Option<&Outcome>) -> Option<[String; 6]> {
        let action = event.body.action().map(|action| format!("{action:?}")).unwrap_or_default();
        let [action, protocol, target, result, detail] = match &event.body {
            Body::Network(call) => {
                let result = match outcome {
                    Some(Outcome { error: Some(_), .. }) => "failed".into(),
                    Some(Outcome { status: Some(status), .. }) => status.to_string(),
                    Some(_) => "closed".into(),
                    None => String::new(),
                };
                [action, call.protocol.clone(), call.place(), result, detail(call, outcome)]
            }
            Body::Process(process) => [
                action,
                "exec".into(),
                process.path.clone(),
                String::new(),
                shortened(shell_words(&process.command)),
            ],
            Body::File(file) => {
                let reason = file.reason.clone().unwrap_or_default();
                [action, "file".into(), file.path.clone(), String::new(), reason]
            }
            Body::Run(run) => {
                let (label, detail) = match run.phase {
                    Phase::Start => ("start", shortened(shell_words(&run.command))),
                    Phase::Reload => ("reload", run.error.clone().unwrap_or_default()),
                    Phase::End => ("exit", run.error.clone().unwrap_or_default()),
                };
                let status = run.exit.map(|status| status.to_string()).unwrap_or_default();
                [label.into(), "run".into(), event.run.clone(), status, detail]
            }
            Body::Result(_) | Body::Other => return None,
        };
        let time = self.zone.to_datetime(event.time).strftime("%H:%M:%S").to_string();
        Some([time, action, protocol, target, result, detail].map(|cell| escape(&cell)))
    }

    fn line(&self, cells: &[String; 6], styles: [Style; 6]) -> String {
        let used = cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
        let styled = (0..=used).map(|column| {
            let (cell, style) = (&cells[column], styles[column]);
            let width = if column < used { self.widths[column] } else { 0 };
            format!("{style}{cell:width$}{style:#}")
        });
        styled.collect::<Vec<_>>().join("  ")
    }
}

fn detail(call: &Network, outcome: Option<&Outcome>) -> String {
    let list = |label: &str, names: &[String]| {
        (!names.is_empty()).then(|| format!("{label} {}", names.join(", ")))
    };
    let parts = [
        call.method
            .as_ref()
            .zip(call.path.as_ref())
            .map(|(method, path)| format!("{method} {path}")),
        (call.action == Action::Allowed && call.suggestion.is_some())
            .then(|| "(unlisted, let through by --learn)".into()),
        call.count.map(|count| format!("{count} times")),
        call.reason.as_ref().map(|reason| format!("({reason})")),
        list(
            "with",
            &[&call.secrets[..], outcome.map_or(&[], |outcome| &outcome.secrets)].concat(),
        ),
        list("placeholder only:", &call.unswapped),
        outcome.and_then(|outcome| outcome.scrubbed).map(|count| format!("scrubbed {count}")),
        outcome.filter(|outcome| outcome.error.is_none()).map(|outcome| {
            let (up, down) = (size(outcome.bytes_sent), size(outcome.bytes_received));
            format!("{up} up, {down} down, {} ms", outcome.duration_ms)
        }),
        outcome.and_then(|outcome| outcome.error.as_ref()).map(|error| format!("({error})")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(LONGEST_COMMAND) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}
