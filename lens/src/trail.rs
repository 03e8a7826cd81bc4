//! The trail: a record of what the user has changed, and of the last hash of each run's log.
//!
//! The series are `changes`, `runs`, and `cleaned` for the logs that `sandbox clean` has removed. Each has
//! a file of JSON lines for each day, at `trail/SERIES-DAY.jsonl` in the state directory, so that pruning removes whole files.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use common::paths;
use common::state::{self, State, StateError};
use common::text::{escape_path, json_for_terminals};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::chain::ChainHead;
use crate::retention::DEFAULT_PERIOD;

const VERSION: u32 = 1;
const CHANGES_SERIES: &str = "changes";
const CLEANED_SERIES: &str = "cleaned";
const RUNS_SERIES: &str = "runs";
/// The `change` of the entry for a run that has ended.
const RUN_ENDED: &str = "run";

/// Why the trail cannot be read.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum TrailError {
    #[error("cannot read {}: {cause}", escape_path(.file))]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("a newer version of sandbox wrote {}", escape_path(.0))]
    NewerVersion(PathBuf),
}

#[derive(Debug, thiserror::Error)]
enum WriteError {
    #[error(transparent)]
    State(#[from] StateError),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One line of the trail. The field names are a stored format.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The version of the format.
    pub v: u32,
    /// When the change was made, or the run ended.
    pub time: Timestamp,
    /// What was done, such as `allow` or `trust`. For a run, it is `run`.
    pub change: String,
    /// What it was done to, such as a rule or a secret's name. For a run, it is the ID.
    pub subject: String,
    /// More about the change. For a run, it is the path of the log.
    pub detail: String,
    /// For a run: how many events its log has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<u64>,
    /// For a run: the last hash of its log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hash: Option<String>,
}

/// Records a change that has been made. A failure is only logged as a warning, because a full disk
/// must not keep anybody from revoking a key.
pub fn note(state: &State, change: &str, subject: &str, detail: &str) {
    append(state, CHANGES_SERIES, &Entry::new(change, subject, detail));
}

/// Records the end of a finished run's hash chain, against which its log can be verified later. A
/// failure is only logged as a warning.
pub fn seal(state: &State, run: &str, log: &Path, head: ChainHead) {
    let entry = Entry::new(RUN_ENDED, run, &log.to_string_lossy());
    append(
        state,
        RUNS_SERIES,
        &Entry { events: Some(head.events), hash: Some(head.hash), ..entry },
    );
}

/// Records that the user has removed the logs of these runs.
pub(crate) fn note_cleaned(state: &State, runs: &[&str]) {
    note(state, "clean", &common::text::plural(runs.len() as u64, "log"), "");
    append(state, CLEANED_SERIES, &Entry::new("clean", "", &runs.join(" ")));
}

/// The IDs of the runs whose logs the user has removed.
pub(crate) fn cleaned(state: &State) -> Result<HashSet<String>, TrailError> {
    let entries = read(state, CLEANED_SERIES)?;
    Ok(entries.iter().flat_map(|entry| entry.detail.split(' ')).map(String::from).collect())
}

/// Returns the changes of the last 30 days, oldest first.
pub fn changes(state: &State) -> Result<Vec<Entry>, TrailError> {
    let mut entries = read(state, CHANGES_SERIES)?;
    entries.retain(|entry| entry.time >= Timestamp::now() - DEFAULT_PERIOD);
    Ok(entries)
}

/// Returns the entries that [`seal`] has recorded, oldest first.
pub fn runs(state: &State) -> Result<Vec<Entry>, TrailError> {
    read(state, RUNS_SERIES)
}

/// Removes the files that are older than the default retention. A run's hash is kept for as long as
/// its log: `oldest_log` is the name of the oldest log, which starts with the day of its run.
pub(crate) fn prune(state: &State, oldest_log: Option<&str>) {
    let first_unexpired_day = day(Timestamp::now() - DEFAULT_PERIOD);
    let oldest_log_day = oldest_log.and_then(|name| name.get(..8)).unwrap_or(&first_unexpired_day);
    remove_before(state, CHANGES_SERIES, &first_unexpired_day);
    for series in [RUNS_SERIES, CLEANED_SERIES] {
        remove_before(state, series, oldest_log_day.min(&first_unexpired_day));
    }
}

fn remove_before(state: &State, series: &str, day: &str) {
    let first_kept = file_for(state, series, day);
    for file in files(state, series).iter().filter(|file| **file < first_kept) {
        let _ = fs::remove_file(file);
    }
}

impl Entry {
    fn new(change: &str, subject: &str, detail: &str) -> Self {
        Self {
            v: VERSION,
            time: Timestamp::now(),
            change: change.into(),
            subject: subject.into(),
            detail: detail.into(),
            events: None,
            hash: None,
        }
    }
}

fn append(state: &State, series: &str, entry: &Entry) {
    let path = file_for(state, series, &day(entry.time));
    let write = || -> Result<(), WriteError> {
        state::create_private(&state.trail())?;
        let mut file = OpenOptions::new().append(true).create(true).mode(0o600).open(&path)?;
        let json = serde_json::to_string(entry).map_err(io::Error::from)?;
        // The line break comes first, so that this entry is not joined to one that a crash cut off.
        Ok(file.write_all(format!("\n{}", json_for_terminals(&json)).as_bytes())?)
    };
    if let Err(error) = write() {
        log::warn!(
            "this is missing from the trail, as {} cannot be written: {error}",
            escape_path(&path)
        );
    }
}

fn read(state: &State, series: &str) -> Result<Vec<Entry>, TrailError> {
    let mut entries = Vec::new();
    for file in files(state, series) {
        let bytes = match fs::read(&file) {
            Ok(bytes) => bytes,
            // Another run has just pruned it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            Err(cause) => return Err(TrailError::Unreadable { file, cause }),
        };
        for (line, number) in String::from_utf8_lossy(&bytes).lines().zip(1..) {
            let line = line.trim_start_matches('\u{feff}');
            match serde_json::from_str::<Entry>(line) {
                Ok(entry) if entry.v > VERSION => return Err(TrailError::NewerVersion(file)),
                Ok(entry) => entries.push(entry),
                Err(_) if line.trim().is_empty() => {}
                Err(_) => {
                    log::warn!("line {number} of {} is damaged, and left out", escape_path(&file))
                }
            }
        }
    }
    Ok(entries)
}

/// The files of a series, oldest first.
fn files(state: &State, series: &str) -> Vec<PathBuf> {
    let is_in_series = |file: &PathBuf| {
        file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(series.as_bytes()))
    };
    let mut files: Vec<_> = paths::entries(state.trail()).filter(is_in_series).collect();
    files.sort();
    files
}

fn file_for(state: &State, series: &str, day: &str) -> PathBuf {
    state.trail().join(format!("{series}-{day}.jsonl"))
}

fn day(time: Timestamp) -> String {
    time.strftime("%Y%m%d").to_string()
}
