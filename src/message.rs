//! Our own words on standard error.

use std::io::Write;
use std::path::Path;

/// Prints a message. Any part of it may have come from inside, so all of it is escaped.
pub fn say(text: impl AsRef<str>) {
    let lines = text.as_ref().split('\n').enumerate().map(|(index, line)| match (index, line) {
        (0, line) => format!("sandbox: {}\n", lens::escape(line)),
        (_, "") => "\n".into(),
        (_, line) => format!("         {}\n", lens::escape(line)),
    });
    // With standard error gone there is nobody to tell.
    let _ = std::io::stderr().write_all(lines.collect::<String>().as_bytes());
}

pub fn warn(text: impl AsRef<str>) {
    say(format!("warning: {}", text.as_ref()));
}

/// A path on one line.
pub fn shown(path: &Path) -> String {
    lens::escape(&path.to_string_lossy())
}

pub fn plural(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn listed(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}
