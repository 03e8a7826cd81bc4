//! The text in the DETAIL column of a call's row.

use common::text::{plural, truncate_chars};

use crate::event::{Action, Network, Outcome, ToolCall};
use crate::json::first_text;

/// How much is shown of a command, and of a tool's arguments and result.
pub(super) const MAX_COMMAND_CHARS: usize = 80;

pub(super) fn network_detail(call: &Network, outcome: Option<&Outcome>) -> String {
    joined([
        call.method
            .as_ref()
            .zip(call.path.as_ref())
            .map(|(method, path)| format!("{method} {path}")),
        call.method.clone().filter(|_| call.protocol == "dns"),
        (call.action == Action::Allowed && call.suggestion.is_some())
            .then(|| "(unlisted, let through by --learn)".into()),
        times(call.count),
        parenthesised(&call.reason),
        labelled_list(
            "with",
            &[&call.secrets[..], outcome.map_or(&[], |outcome| &outcome.secrets)].concat(),
        ),
        labelled_list("placeholder only:", &call.unswapped),
        labelled_list("refused:", &call.refused),
        outcome.and_then(|outcome| outcome.scrubbed).map(|count| format!("scrubbed {count}")),
        outcome
            .and_then(|outcome| outcome.issued.as_ref())
            .map(|name| format!("tokens kept as {name}")),
        outcome.filter(|outcome| outcome.error.is_none()).map(|outcome| {
            let (up, down) = (size(outcome.bytes_sent), size(outcome.bytes_received));
            format!("{up} up, {down} down, {} ms", outcome.duration_ms)
        }),
        outcome.and_then(|outcome| parenthesised(&outcome.error)),
    ])
}

pub(super) fn tool_detail(call: &ToolCall, outcome: Option<&Outcome>) -> String {
    let brief = |text: &str| truncate_chars(text.into(), MAX_COMMAND_CHARS);
    let result = outcome.and_then(|outcome| outcome.result.as_deref());
    joined([
        call.arguments.as_deref().map(brief),
        times(call.count),
        parenthesised(&call.reason),
        labelled_list("with", &call.secrets),
        outcome.and_then(|outcome| outcome.scrubbed).map(|count| format!("scrubbed {count}")),
        outcome.and_then(door_summary),
        outcome.map(|outcome| format!("{} ms", outcome.duration_ms)),
        result.map(|json| format!("-> {}", brief(first_text(json).unwrap_or(json)))),
        outcome.and_then(|outcome| parenthesised(&outcome.error)),
    ])
}

/// Says what the data door has read and returned for a call. It is `None` for an answer from any
/// other tool.
pub fn door_summary(outcome: &Outcome) -> Option<String> {
    let Outcome { rows, bytes_received, result, error, .. } = outcome;
    let rows = rows.map(|count| format!("{}, ", plural(count, "row")));
    let returned = (result.is_none() && error.is_none())
        .then(|| format!("returned {}{}", rows.unwrap_or_default(), size(*bytes_received)));
    Some(joined([objects_read(outcome), returned])).filter(|text| !text.is_empty())
}

/// Names the objects that the data door has read, as in `read a, b, c and 2 more`.
pub fn objects_read(Outcome { objects, more_objects, .. }: &Outcome) -> Option<String> {
    const MAX_NAMED: usize = 3;
    let (named, rest) = objects.split_at(objects.len().min(MAX_NAMED));
    let more = more_objects.unwrap_or(0).saturating_add(rest.len() as u64);
    labelled_list("read", named)
        .map(|text| if more > 0 { format!("{text} and {more} more") } else { text })
}

/// Formats a number of bytes in decimal units, as in `1.5 MB`.
pub fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        1_000_000..1_000_000_000 => format!("{:.1} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

pub(super) fn joined<const N: usize>(parts: [Option<String>; N]) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

pub(super) fn times(count: Option<u64>) -> Option<String> {
    count.map(|count| format!("{count} times"))
}

pub(super) fn parenthesised(text: &Option<String>) -> Option<String> {
    text.as_ref().map(|text| format!("({text})"))
}

fn labelled_list(label: &str, names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| format!("{label} {}", names.join(", ")))
}
