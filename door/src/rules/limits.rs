//! `[limits]`.

use std::time::Duration;

use jiff::SignedDuration;
use toml_edit::Item;

/// With less, the engine does not start.
const LEAST_MEMORY: u64 = 128_000_000;
const LONGEST_TIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub rows: usize,
    pub call_bytes: u64,
    pub run_bytes: u64,
    pub day_bytes: u64,
    pub calls_per_minute: usize,
    pub objects: usize,
    pub time: Duration,
    pub memory: u64,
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

    pub(super) fn set(&mut self, key: &str, item: &Item) -> Result<(), String> {
        let number = item.as_integer().and_then(|own| u32::try_from(own).ok());
        let count = number.filter(|&own| own > 0).map(|own| own as usize);
        let count = count.ok_or(format!("{key} is a whole number of 1 or more"));
        let size = match item.as_str() {
            Some(text) => parse_size::parse_size(text).ok(),
            None => item.as_integer().and_then(|own| own.try_into().ok()),
        };
        let size = size.filter(|&own| own > 0).ok_or(format!("{key} is a size, such as \"32MB\""));
        match key {
            "rows" => self.rows = count?,
            "calls_per_minute" => self.calls_per_minute = count?,
            "objects" => self.objects = count?,
            "call_bytes" => self.call_bytes = size?,
            "run_bytes" => self.run_bytes = size?,
            "day_bytes" => self.day_bytes = size?,
            "memory" => self.memory = size?,
            _ => {
                let time = item.as_str().and_then(|text| text.parse::<SignedDuration>().ok());
                let time = time.filter(SignedDuration::is_positive).map(|own| own.unsigned_abs());
                self.time = time
                    .filter(|own| *own <= LONGEST_TIME)
                    .ok_or("time is written like \"60s\", and is at most a day")?;
            }
        }
        if self.call_bytes > common::door::LONGEST_ANSWER {
            return Err(format!("call_bytes is at most {}", shown(common::door::LONGEST_ANSWER)));
        } else if self.memory < LEAST_MEMORY {
            return Err(format!("memory is at least {}", shown(LEAST_MEMORY)));
        }
        Ok(())
    }

    /// How a message names one of them.
    pub fn name(&self, key: &str) -> String {
        let what = match key {
            "rows" => format!("{} rows a call", self.rows),
            "call_bytes" => format!("{} a call", shown(self.call_bytes)),
            "run_bytes" => format!("{} a run", shown(self.run_bytes)),
            "day_bytes" => format!("{} a day", shown(self.day_bytes)),
            "calls_per_minute" => format!("{} calls a minute", self.calls_per_minute),
            "objects" => format!("{} objects a listing", self.objects),
            "memory" => format!("{} of memory a call", shown(self.memory)),
            _ => format!("{:?} a call", self.time),
        };
        format!("the limit of {what} (limits.{key})")
    }

    /// For one that no waiting lifts.
    pub fn for_each_call(&self, key: &str, remedy: &str) -> String {
        format!("{}, which holds for each call: {remedy}", self.name(key))
    }
}

fn shown(bytes: u64) -> String {
    lens::table::size(bytes).replace(".0 ", " ")
}
