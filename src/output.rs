//! Printing that the commands share: messages on standard error, JSON lines, and times.

use std::io::Write;

use anyhow::Result;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use nix::sys::termios::{OutputFlags, tcgetattr};
use policy::AppliedPreset;
use serde::Serialize;

/// How a command prints its result.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    pub fn from_json_flag(json: bool) -> Self {
        if json { Self::Json } else { Self::Text }
    }
}

/// Prints a message on standard error. Any part of it may have come from inside a sandbox, so its
/// control characters are escaped.
pub fn say(text: impl AsRef<str>) {
    let lines = text.as_ref().split('\n').enumerate().map(|(index, line)| match (index, line) {
        (0, line) => format!("sandbox: {}\n", common::text::escape(line)),
        (_, "") => "\n".into(),
        (_, line) => format!("         {}\n", common::text::escape(line)),
    });
    // While a run relays the terminal, a line feed does not return to the first column.
    let is_raw = tcgetattr(std::io::stderr())
        .is_ok_and(|modes| !modes.output_flags.contains(OutputFlags::OPOST));
    let text = lines.collect::<String>().replace('\n', if is_raw { "\r\n" } else { "\n" });
    // With standard error gone there is nobody to tell.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

pub fn warn(text: impl std::fmt::Display) {
    say(format!("warning: {text}"));
}

/// Prints one JSON object on each line, escaped so that it is safe on a terminal.
pub fn print_json(items: &[impl Serialize], out: &mut dyn Write) -> Result<()> {
    items.iter().try_for_each(|item| {
        Ok(writeln!(out, "{}", common::text::json_for_terminals(&serde_json::to_string(item)?))?)
    })
}

/// Formats a time for a table.
pub fn local_time(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// Says what a preset has added. `by_command` is true if the command's name selected it.
pub fn preset(applied: &AppliedPreset, by_command: bool) {
    let undo = if by_command { " (--no-preset turns it off)" } else { "" };
    say(format!("preset {}{undo}: {}", applied.preset.name, applied.summary));
    applied.warnings.iter().for_each(warn);
}

/// Prints the warnings that `lens` logs about the trail, which no caller could act on. Other
/// libraries' records may hold a request's text, and are dropped.
pub fn print_logged_warnings() {
    struct Printer;

    impl log::Log for Printer {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            metadata.target().starts_with("lens::")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                warn(record.args().to_string());
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Printer).is_ok() {
        log::set_max_level(log::LevelFilter::Warn);
    }
}

/// Joins names with commas, and counts those beyond `max`.
pub fn first_few(names: &[String], max: usize) -> String {
    let shown = names[..names.len().min(max)].join(", ");
    match names.len().saturating_sub(max) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Names the first few paths, and counts the rest.
pub fn some_paths(paths: &[std::path::PathBuf]) -> String {
    first_few(&Vec::from_iter(paths.iter().map(|path| common::text::escape_path(path))), 5)
}
