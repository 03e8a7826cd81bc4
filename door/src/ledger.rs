//! Counts calls and returned bytes against the limits, in `door/KEY.json` in the state directory.
//!
//! All doors of one rules file share that file. It is read and written under a lock for each call,
//! so an agent gains nothing from a restart or from a second door.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::environment::{self, DirectoryError};
use crate::fault::{Fault, Result};
use crate::rules::{Limit, LimitRefusal, Limits};

const FORMAT_VERSION: u32 = 1;
const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const SECONDS_PER_DAY: i64 = 24 * 3600;
/// A run that has made no call for this many days is taken to have ended, and is forgotten.
const MAX_IDLE_DAYS: i64 = 90;

pub struct Ledger {
    file: PathBuf,
    run: String,
    limits: Limits,
}

/// How many bytes the next answer may have.
#[derive(Clone, Serialize, Deserialize)]
pub struct Allowance {
    pub bytes: u64,
    /// The tightest of the limits on bytes, which has set `bytes`.
    pub limit: Limit,
    pub left_in_run: u64,
    pub left_today: u64,
}

/// The contents of the file. The fields' names are a stored format.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Counts {
    v: u32,
    today: Spent,
    /// By the run's id.
    runs: BTreeMap<String, Spent>,
    /// The times of the calls in the last minute, oldest first.
    calls: Vec<Timestamp>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Spent {
    /// The day of the latest call, in days since 1970 in UTC.
    day: i64,
    bytes: u64,
}

/// The ledger's file cannot be used. Calls are then blocked, since no limit could be enforced.
#[derive(Debug, thiserror::Error)]
#[error(
    "the door cannot keep count in {}: {cause}; if that file is damaged, remove it",
    .file.display()
)]
struct UnusableLedger {
    file: PathBuf,
    cause: FileError,
}

#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("a newer version wrote it")]
    NewerVersion,
}

impl Ledger {
    pub fn new(rules_path: &Path, run: String, limits: Limits) -> Result<Self, DirectoryError> {
        let key = digest(&SHA256, rules_path.as_os_str().as_encoded_bytes());
        let name = format!("door/{}.json", hex::encode(&key.as_ref()[..16]));
        Ok(Self { file: environment::state_directory()?.join(name), run, limits })
    }

    /// Counts a call against `calls_per_minute`, or refuses it.
    pub fn count_call(&self) -> Result<()> {
        let max_calls = self.limits.calls_per_minute;
        self.update(|counts, now| {
            // Another call is allowed once this one is a minute old.
            if let Some(oldest) = counts.calls.iter().rev().nth(max_calls - 1) {
                let wait_seconds = (MINUTE - now.duration_since(*oldest)).as_secs() + 1;
                let limit = Limit::CallsPerMinute { max_calls, wait_seconds };
                return Err(LimitRefusal::TooManyCalls(limit).into());
            }
            counts.calls.push(now);
            Ok(())
        })
    }

    /// How large the next answer may be. Refuses the call if no bytes are left.
    pub fn allowance(&self) -> Result<Allowance> {
        let allowance = self.update(|counts, _| Ok(self.allowance_after(counts)))?;
        if allowance.bytes == 0 { Err(allowance.refusal()) } else { Ok(allowance) }
    }

    /// Charges an answer's bytes. If this fails, the answer must not reach the agent.
    pub fn charge(&self, bytes: u64) -> Result<()> {
        self.update(|counts, _| {
            let allowance = self.allowance_after(counts);
            if bytes > allowance.bytes {
                return Err(allowance.refusal());
            }
            counts.today.bytes += bytes;
            let run = counts.runs.entry(self.run.clone()).or_default();
            *run = Spent { day: counts.today.day, bytes: run.bytes + bytes };
            Ok(())
        })
    }

    fn allowance_after(&self, counts: &Counts) -> Allowance {
        let limits = &self.limits;
        let spent_in_run = counts.runs.get(&self.run).map_or(0, |run| run.bytes);
        let left_in_run = limits.run_bytes.saturating_sub(spent_in_run);
        let left_today = limits.day_bytes.saturating_sub(counts.today.bytes);
        let bytes = limits.call_bytes.min(left_in_run).min(left_today);
        let limit = if bytes == limits.call_bytes {
            Limit::CallBytes(limits.call_bytes)
        } else if bytes == left_today {
            let midnight = (counts.today.day + 1).saturating_mul(SECONDS_PER_DAY);
            let lifts_at = Timestamp::from_second(midnight).unwrap_or(Timestamp::MAX);
            Limit::DayBytes { max_bytes: limits.day_bytes, lifts_at }
        } else {
            Limit::RunBytes(limits.run_bytes)
        };
        Allowance { bytes, limit, left_in_run, left_today }
    }

    /// Calls `change` with the current counts and the time, and saves what it has changed.
    fn update<T>(&self, change: impl FnOnce(&mut Counts, Timestamp) -> Result<T>) -> Result<T> {
        self.update_file(change).unwrap_or_else(|cause| {
            Err(Fault::blocked(UnusableLedger { file: self.file.clone(), cause }))
        })
    }

    fn update_file<T>(
        &self,
        change: impl FnOnce(&mut Counts, Timestamp) -> T,
    ) -> Result<T, FileError> {
        let folder = self.file.parent().unwrap_or(&self.file);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        // The lock is on the folder, because each write replaces the file.
        let lock = File::open(folder)?;
        lock.lock()?;

        let mut counts = Counts::read(&self.file)?;
        let now = Timestamp::now();
        counts.expire(now);
        let before = counts.clone();
        let result = change(&mut counts, now);
        if counts != before {
            let mut new_file = tempfile::NamedTempFile::new_in(folder)?;
            new_file.write_all(&serde_json::to_vec(&counts)?)?;
            new_file.as_file().sync_data()?;
            new_file.persist(&self.file).map_err(io::Error::from)?;
        }
        Ok(result)
    }
}

impl Counts {
    fn read(file: &Path) -> Result<Self, FileError> {
        let counts: Self = match fs::read(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Self { v: FORMAT_VERSION, ..Self::default() }
            }
            bytes => serde_json::from_slice(&bytes?)?,
        };
        if counts.v > FORMAT_VERSION { Err(FileError::NewerVersion) } else { Ok(counts) }
    }

    /// Forgets an earlier day's bytes, idle runs, and calls that are over a minute old.
    fn expire(&mut self, now: Timestamp) {
        let day = now.as_second() / SECONDS_PER_DAY;
        if day > self.today.day {
            self.today = Spent { day, bytes: 0 };
        }
        self.runs.retain(|_, run| run.day > day - MAX_IDLE_DAYS);
        self.calls.retain(|time| now.duration_since(*time).abs() < MINUTE);
    }
}

impl Allowance {
    pub const UNLIMITED: Self = Self {
        bytes: u64::MAX,
        limit: Limit::CallBytes(u64::MAX),
        left_in_run: u64::MAX,
        left_today: u64::MAX,
    };

    /// The refusal of an answer that does not fit.
    pub fn refusal(&self) -> Fault {
        LimitRefusal::AnswerTooLarge(self.limit).into()
    }
}
