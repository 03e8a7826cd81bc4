//! `sandbox trail`.

use std::io::Write;

use anyhow::Result;
use common::state::State;
use jiff::tz::TimeZone;
use lens::table::columns;
use lens::trail::{self, Entry};

use crate::output::say;

pub fn trail(of_runs: bool, as_json: bool) -> Result<u8> {
    let state = State::locate()?;
    let entries = if of_runs { trail::runs(&state)? } else { trail::changes(&state)? };
    let (mut out, zone) = (anstream::stdout().lock(), TimeZone::system());
    let time =
        |entry: &Entry| zone.to_datetime(entry.time).strftime("%Y-%m-%d %H:%M:%S").to_string();
    if as_json {
        crate::output::print_json(&entries, &mut out)?;
    } else if entries.is_empty() {
        say(if of_runs {
            "no run has ended yet"
        } else {
            "nothing was changed in the last 30 days"
        });
    } else if of_runs {
        let row = |entry: Entry| {
            [
                time(&entry),
                entry.subject,
                entry.events.unwrap_or(0).to_string(),
                entry.hash.unwrap_or_default(),
            ]
        };
        write!(
            out,
            "{}",
            columns(["ENDED", "RUN", "EVENTS", "LAST HASH"], entries.into_iter().map(row))
        )?;
    } else {
        let row = |entry: Entry| [time(&entry), entry.change, entry.subject, entry.detail];
        write!(
            out,
            "{}",
            columns(["TIME", "CHANGE", "SUBJECT", "DETAIL"], entries.into_iter().map(row))
        )?;
    }
    Ok(0)
}
