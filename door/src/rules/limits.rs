//! The table `[limits]`, and how an agent is told that it has reached a limit.

use std::fmt;
use std::time::Duration;

use common::door::MAX_ANSWER_BYTES;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use toml_edit::Item;

use crate::fault::Fault;

/// The engine does not start with less.
const MIN_MEMORY_BYTES: u64 = 128_000_000;
const MAX_TIME: Duration = Duration::from_secs(24 * 3600);

/// Each field has the name of its key. Bytes are those returned to the agent, and not those read.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The rows in one answer.
    pub rows: usize,
    pub call_bytes: u64,
    pub run_bytes: u64,
    pub day_bytes: u64,
    pub calls_per_minute: usize,
    /// The entries on one page of a listing, and the files or the folders of one table.
    pub objects: usize,
    /// How long one worker may run.
    pub time: Duration,
    /// How many bytes of memory one worker may use.
    pub memory: u64,
}

/// A limit that a call has reached, with its value. Its `Display` names the limit's key, and says
/// when the limit lifts, or what to do if waiting does not help.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Limit {
    Rows(usize),
    CallBytes(u64),
    RunBytes(u64),
    DayBytes { max_bytes: u64, lifts_at: Timestamp },
    CallsPerMinute { max_calls: usize, wait_seconds: i64 },
    ObjectsInPage(usize),
    ObjectsInTable(usize),
    Time(Duration),
    Memory(u64),
}

/// Why a limit blocks a call.
#[derive(Debug, thiserror::Error)]
pub enum LimitRefusal {
    #[error("it is past {0}")]
    TooManyCalls(Limit),
    #[error("the answer would be past {0}")]
    AnswerTooLarge(Limit),
    #[error("{table} is past {limit}")]
    TableTooLarge { table: String, limit: Limit },
    #[error("it was stopped at {0}")]
    Stopped(Limit),
}

/// What is wrong with a value under `[limits]`.
#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    #[error("{key} is a whole number of 1 or more")]
    NotACount { key: String },
    #[error("{key} is a size, such as \"32MB\"")]
    NotASize { key: String },
    #[error("time is written like \"60s\", and is at most a day")]
    InvalidTime,
    #[error("call_bytes is at most {}", size(MAX_ANSWER_BYTES))]
    CallBytesTooLarge,
    #[error("memory is at least {}", size(MIN_MEMORY_BYTES))]
    MemoryTooSmall,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            rows: 10_000,
            call_bytes: 32_000_000,
            run_bytes: 1_000_000_000,
            day_bytes: 4_000_000_000,
            calls_per_minute: 60,
            objects: 1000,
            time: Duration::from_secs(60),
            memory: 1_000_000_000,
        }
    }
}

impl Limits {
    pub(super) const KEYS: [&str; 8] = [
        "rows",
        "call_bytes",
        "run_bytes",
        "day_bytes",
        "calls_per_minute",
        "objects",
        "time",
        "memory",
    ];

    /// Applies one of [`Limits::KEYS`].
    pub(super) fn set(&mut self, key: &str, item: &Item) -> Result<(), LimitError> {
        let count = || parse_count(item).ok_or_else(|| LimitError::NotACount { key: key.into() });
        let bytes = || parse_bytes(item).ok_or_else(|| LimitError::NotASize { key: key.into() });
        match key {
            "rows" => self.rows = count()?,
            "calls_per_minute" => self.calls_per_minute = count()?,
            "objects" => self.objects = count()?,
            "call_bytes" => self.call_bytes = bytes()?,
            "run_bytes" => self.run_bytes = bytes()?,
            "day_bytes" => self.day_bytes = bytes()?,
            "memory" => self.memory = bytes()?,
            _time => self.time = parse_time(item).ok_or(LimitError::InvalidTime)?,
        }
        if self.call_bytes > MAX_ANSWER_BYTES {
            return Err(LimitError::CallBytesTooLarge);
        }
        if self.memory < MIN_MEMORY_BYTES {
            return Err(LimitError::MemoryTooSmall);
        }
        Ok(())
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EACH_CALL: &str = "which holds for each call";
        f.write_str("the limit of ")?;
        match *self {
            Self::Rows(rows) => write!(
                f,
                "{rows} rows a call (limits.rows), {EACH_CALL}: \
                 filter or aggregate, or page with order by and offset"
            ),
            Self::CallBytes(bytes) => write!(
                f,
                "{} a call (limits.call_bytes), {EACH_CALL}: ask for fewer rows or columns",
                size(bytes)
            ),
            Self::RunBytes(bytes) => {
                write!(f, "{} a run (limits.run_bytes), which lifts with the next run", size(bytes))
            }
            Self::DayBytes { max_bytes, lifts_at } => {
                write!(f, "{} a day (limits.day_bytes), which lifts at {lifts_at}", size(max_bytes))
            }
            Self::CallsPerMinute { max_calls, wait_seconds } => write!(
                f,
                "{max_calls} calls a minute (limits.calls_per_minute), which lifts in {wait_seconds} s"
            ),
            Self::ObjectsInPage(objects) => write!(
                f,
                "{objects} objects a listing (limits.objects), {EACH_CALL}: \
                 ask again with next_cursor as cursor"
            ),
            Self::ObjectsInTable(objects) => write!(
                f,
                "{objects} objects a listing (limits.objects), {EACH_CALL}: \
                 name a folder further down, or pick files with *"
            ),
            Self::Time(time) => {
                write!(f, "{time:?} a call (limits.time), {EACH_CALL}: read fewer files or columns")
            }
            Self::Memory(bytes) => write!(
                f,
                "{} of memory a call (limits.memory), {EACH_CALL}: \
                 sort, join or group fewer rows or columns",
                size(bytes)
            ),
        }
    }
}

impl From<LimitRefusal> for Fault {
    fn from(refusal: LimitRefusal) -> Self {
        Self::blocked(refusal)
    }
}

fn parse_count(item: &Item) -> Option<usize> {
    let count = u32::try_from(item.as_integer()?).ok()?;
    (count > 0).then_some(count as usize)
}

fn parse_bytes(item: &Item) -> Option<u64> {
    let bytes = match item.as_str() {
        Some(text) => parse_size::parse_size(text).ok()?,
        None => u64::try_from(item.as_integer()?).ok()?,
    };
    (bytes > 0).then_some(bytes)
}

fn parse_time(item: &Item) -> Option<Duration> {
    let time: SignedDuration = item.as_str()?.parse().ok()?;
    (time.is_positive() && time.unsigned_abs() <= MAX_TIME).then(|| time.unsigned_abs())
}

/// A size for a message: `32 MB` and not `32.0 MB`.
fn size(bytes: u64) -> String {
    lens::table::size(bytes).replace(".0 ", " ")
}
