//! Our own words on standard error.

use std::io::Write;

use anyhow::Result;
use policy::AppliedPreset;
use serde::Serialize;

/// Prints a message. Any part of it may have come from inside, so all of it is escaped.
pub fn say(text: impl AsRef<str>) {
    let lines = text.as_ref().split('\n').enumerate().map(|(index, line)| match (index, line) {
        (0, line) => format!("sandbox: {}\n", common::text::escape(line)),
        (_, "") => "\n".into(),
        (_, line) => format!("         {}\n", common::text::escape(line)),
    });
    // With standard error gone there is nobody to tell.
    let _ = std::io::stderr().write_all(lines.collect::<String>().as_bytes());
}

pub fn warn(text: impl AsRef<str>) {
    say(format!("warning: {}", text.as_ref()));
}

pub fn print_json(runs: &[impl Serialize], out: &mut dyn Write) -> Result<()> {
    runs.iter().try_for_each(|run| {
        Ok(writeln!(out, "{}", common::text::json_for_terminals(&serde_json::to_string(run)?))?)
    })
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
