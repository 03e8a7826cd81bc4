//! What the user has changed, and the last hash of each run's log: `trail/SERIES-DAY.jsonl`.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use common::paths;
use common::state::{self, State};
use common::text::shown;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{ChainHead, retention};

const VERSION: u32 = 1;
/// The `change` of a run that has ended.
pub const RUN: &str = "run";

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub v: u32,
    pub time: Timestamp,
    pub change: String,
    pub subject: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

/// Records a change that has been made. A full disk must not keep anybody from revoking a key, so
/// a failure is only a warning.
pub fn note(state: &State, change: &str, subject: &str, detail: &str) {
    add(state, "changes", Entry::new(change, subject, detail));
}

pub fn seal(state: &State, run: &str, log: &Path, seal: ChainHead) {
    let entry = Entry::new(RUN, run, &log.to_string_lossy());
    add(state, "runs", Entry { events: Some(seal.events), hash: Some(seal.hash), ..entry });
}

/// Oldest first.
pub fn changes(state: &State) -> Result<Vec<Entry>> {
    let mut entries = read(state, "changes")?;
    entries.retain(|entry| entry.time >= Timestamp::now() - retention::USUAL);
    Ok(entries)
}

pub fn runs(state: &State) -> Result<Vec<Entry>> {
    read(state, "runs")
}

/// A run's hash stays as long as its log. `oldest_log` is that of `runs/`, and starts with its day.
pub fn prune(state: &State, oldest_log: Option<&str>) {
    let expired = day(Timestamp::now() - retention::USUAL);
    let unneeded = oldest_log.and_then(|name| name.get(..8)).unwrap_or(&expired).min(&expired);
    for (series, before) in [("changes", &*expired), ("runs", unneeded)] {
        let first_kept = state.trail().join(format!("{series}-{before}.jsonl"));
        for file in files(state, series).iter().filter(|file| **file < first_kept) {
            let _ = fs::remove_file(file);
        }
    }
}

impl Entry {
    fn new(change: &str, subject: &str, detail: &str) -> Self {
        let [change, subject, detail] = [change, subject, detail].map(String::from);
        Self {
            v: VERSION,
            time: Timestamp::now(),
            change,
            subject,
            detail,
            events: None,
            hash: None,
        }
    }
}

fn add(state: &State, series: &str, entry: Entry) {
    let path = state.trail().join(format!("{series}-{}.jsonl", day(entry.time)));
    let write = || -> Result<()> {
        state::create_private(&state.trail())?;
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
        // The break comes first, so that a line which a crash cut off does not swallow this one.
        let line =
            format!("\n{}", common::text::json_for_terminals(&serde_json::to_string(&entry)?));
        Ok(file.write_all(line.as_bytes())?)
    };
    if let Err(error) = write() {
        ::log::warn!(
            "this is missing from the trail, as {} cannot be written: {error:#}",
            shown(&path)
        );
    }
}

fn read(state: &State, series: &str) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for file in files(state, series) {
        let bytes = match fs::read(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            bytes => bytes.with_context(|| format!("cannot read {}", shown(&file)))?,
        };
        for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            match serde_json::from_str::<Entry>(line.trim_start_matches('\u{feff}')) {
                Ok(entry) => {
                    ensure!(
                        entry.v <= VERSION,
                        "a newer version of sandbox wrote {}",
                        shown(&file)
                    );
                    entries.push(entry);
                }
                Err(_) if line.trim_start_matches('\u{feff}').trim().is_empty() => {}
                Err(_) => {
                    ::log::warn!("line {number} of {} is damaged, and left out", shown(&file))
                }
            }
        }
    }
    Ok(entries)
}

fn files(state: &State, series: &str) -> Vec<PathBuf> {
    let is_own = |file: &PathBuf| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(series.as_bytes()))
    };
    let mut files: Vec<_> = paths::entries(state.trail()).filter(is_own).collect();
    files.sort();
    files
}

fn day(time: Timestamp) -> String {
    time.strftime("%Y%m%d").to_string()
}
