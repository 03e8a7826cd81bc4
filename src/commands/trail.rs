//! `sandbox trail`: lists the user's own decisions, or the last hash of each log.

use std::io::Write;

use anyhow::Result;
use common::state::State;
use lens::table::columns;
use lens::trail::{self, Entry};

use crate::output::{Format, local_time, print_json, say};

pub fn changes(format: Format) -> Result<u8> {
    let entries = trail::changes(&State::locate()?)?;
    let mut out = anstream::stdout().lock();
    if format == Format::Json {
        print_json(&entries, &mut out)?;
    } else if entries.is_empty() {
        say("nothing was changed in the last 30 days");
    } else {
        let row =
            |entry: Entry| [local_time(entry.time), entry.change, entry.subject, entry.detail];
        let table = columns(["TIME", "CHANGE", "SUBJECT", "DETAIL"], entries.into_iter().map(row));
        write!(out, "{table}")?;
    }
    Ok(0)
}

pub fn runs(format: Format) -> Result<u8> {
    let entries = trail::runs(&State::locate()?)?;
    let mut out = anstream::stdout().lock();
    if format == Format::Json {
        print_json(&entries, &mut out)?;
    } else if entries.is_empty() {
        say("no run has ended yet");
    } else {
        let row = |entry: Entry| {
            let events = entry.events.unwrap_or(0).to_string();
            [local_time(entry.time), entry.subject, events, entry.hash.unwrap_or_default()]
        };
        let table = columns(["ENDED", "RUN", "EVENTS", "LAST HASH"], entries.into_iter().map(row));
        write!(out, "{table}")?;
    }
    Ok(0)
}
