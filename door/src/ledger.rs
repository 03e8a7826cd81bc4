//! What a rules file's doors have given out: `door/KEY.json` in sandbox's state.
//!
//! It is read and written under a lock for each call, so a restart or a second door gains nothing.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use ring::digest::{digest, SHA256};
use serde::{Deserialize, Serialize};

use crate::fault::{Fault, Result};
use crate::rules::Limits;

const VERSION: u32 = 1;
const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const SECONDS_A_DAY: i64 = 24 * 3600;
/// After so many days without a call, a run is taken to have ended.
const DAYS_KEPT: i64 = 90;

pub struct Ledger {
    file: PathBuf,
    run: String,
    limits: Limits,
}

/// How large an answer may be.
#[derive(Clone, Serialize, Deserialize)]
pub struct Room {
    pub bytes: u64,
    /// The limit that sets it, and when that lifts.
    pub limit: String,
    pub left_in_run: u64,
    pub left_today: u64,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Counts {
    v: u32,
    today: Spent,
    runs: BTreeMap<String, Spent>,
    /// Those of the last minute.
    calls: Vec<Timestamp>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Spent {
    /// Since 1970, in UTC.
    day: i64,
    bytes: u64,
}

impl Ledger {
    pub fn new(rules: &Path, run: String, limits: Limits) -> anyhow::Result<Self> {
        let key = digest(&SHA256, rules.as_os_str().as_encoded_bytes());
        let name = format!("door/{}.json", hex::encode(&key.as_ref()[..16]));
        Ok(Self { file: crate::places::state()?.join(name), run, limits })
    }

    /// Takes one of the minute's calls.
    pub fn count_call(&self) -> Result<()> {
        self.with(|counts, now| {
            let Some(blocking) = counts.calls.iter().rev().nth(self.limits.calls_per_minute - 1)
            else {
                counts.calls.push(now);
                return Ok(());
            };
            let (limit, wait) =
                (self.limits.name("calls_per_minute"), MINUTE - now.duration_since(*blocking));
            Err(Fault::blocked(format!(
                "it is past {limit}, which lifts in {} s",
                wait.as_secs() + 1
            )))
        })
    }

    pub fn room(&self) -> Result<Room> {
        let room = self.with(|counts, _| Ok(self.room_in(counts)))?;
        if room.bytes == 0 { Err(room.refusal()) } else { Ok(room) }
    }

    /// Fails if they do not fit, and then the answer must not leave.
    pub fn charge(&self, bytes: u64) -> Result<()> {
        self.with(|counts, _| {
            let room = self.room_in(counts);
            if bytes > room.bytes {
                return Err(room.refusal());
            }
            counts.today.bytes += bytes;
            let run = counts.runs.entry(self.run.clone()).or_default();
            *run = Spent { day: counts.today.day, bytes: run.bytes + bytes };
            Ok(())
        })
    }

    fn room_in(&self, counts: &Counts) -> Room {
        let limits = &self.limits;
        let spent = counts.runs.get(&self.run).map_or(0, |own| own.bytes);
        let left_in_run = limits.run_bytes.saturating_sub(spent);
        let left_today = limits.day_bytes.saturating_sub(counts.today.bytes);
        let bytes = limits.call_bytes.min(left_in_run).min(left_today);
        let limit = if bytes == limits.call_bytes {
            limits.for_each_call("call_bytes", "ask for fewer rows or columns")
        } else if bytes == left_today {
            let tomorrow =
                Timestamp::from_second((counts.today.day + 1).saturating_mul(SECONDS_A_DAY));
            format!(
                "{}, which lifts at {}",
                limits.name("day_bytes"),
                tomorrow.unwrap_or(Timestamp::MAX)
            )
        } else {
            format!("{}, which lifts with the next run", limits.name("run_bytes"))
        };
        Room { bytes, limit, left_in_run, left_today }
    }

    fn with<T>(&self, change: impl FnOnce(&mut Counts, Timestamp) -> Result<T>) -> Result<T> {
        let update = || -> io::Result<_> {
            let folder = self.file.parent().unwrap_or(&self.file);
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            let lock = File::open(folder)?;
            lock.lock()?;
            let mut counts = match fs::read(&self.file) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    Counts { v: VERSION, ..Counts::default() }
                }
                bytes => serde_json::from_slice(&bytes?)?,
            };
            if counts.v > VERSION {
                return Err(io::Error::other("a newer version wrote it"));
            }
            let now = Timestamp::now();
            counts.age(now);
            let before = counts.clone();
            let done = change(&mut counts, now);
            if counts != before {
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                file.write_all(&serde_json::to_vec(&counts)?)?;
                file.as_file().sync_data()?;
                file.persist(&self.file)?;
            }
            Ok(done)
        };
        update().unwrap_or_else(|error| {
            Err(Fault::blocked(format!(
                "the door cannot keep count in {}: {error}; if that file is damaged, remove it",
                self.file.display()
            )))
        })
    }
}

impl Counts {
    fn age(&mut self, now: Timestamp) {
        let day = now.as_second() / SECONDS_A_DAY;
        if day > self.today.day {
            self.today = Spent { day, bytes: 0 };
        }
        self.runs.retain(|_, run| run.day > day - DAYS_KEPT);
        self.calls.retain(|time| now.duration_since(*time).abs() < MINUTE);
    }
}

impl Room {
    pub fn refusal(&self) -> Fault {
        Fault::blocked(format!("the answer would be past {}", self.limit))
    }
}
