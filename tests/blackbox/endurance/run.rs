//! A `sandbox run` in the background, which a test measures from outside while its client pauses.
//!
//! The test and the client signal each other through files in the project's `run/` directory.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::Value;

use super::Harness;
use crate::rig::{Output, PROJECT, PYTHON};

pub struct Run<'a> {
    harness: &'a Harness<'a>,
    /// The supervisor's process ID.
    pub pid: u32,
}

/// The numbers of network events in a log.
#[derive(Debug, Default)]
pub struct EventCounts {
    /// Allowed calls.
    pub allowed: u64,
    /// Calls that have ended, with or without an error.
    pub results: u64,
    /// Blocked calls, by `PROTOCOL: REASON`.
    pub blocked: BTreeMap<String, u64>,
    /// Allowed calls that failed, by their error.
    pub errors: BTreeMap<String, u64>,
}

impl Harness<'_> {
    /// Starts Python code in a sandbox that logs to `run/events`. `flags` go to `sandbox run`.
    pub fn start(&self, flags: &str, code: &str) -> Run<'_> {
        self.start_under("", &format!("--log run/events {flags}"), code)
    }

    /// Like [`Harness::start`], with the default log unless `flags` name another. `wrapper` is
    /// empty, or a command that executes its arguments, such as `prlimit`.
    pub fn start_under(&self, wrapper: &str, flags: &str, code: &str) -> Run<'_> {
        self.write_client(code);
        let script = format!(
            "rm -rf run; mkdir run
            ({wrapper} sandbox run {flags} -- python3 -SBu client.py > run/out 2> run/err & echo $! > run/pid
             wait $!; echo $? > run/ending; mv run/ending run/status) > /dev/null 2>&1 &
            eventually '[ -s run/pid ]'; cat run/pid"
        );
        Run { harness: self, pid: self.rig.sh(&script).ok().parse().unwrap() }
    }

    /// Writes the project's `client.py`: the helper functions, the seed, and then `code`.
    pub fn write_client(&self, code: &str) {
        let (helpers, seed) = (include_str!("client.py"), self.seed);
        let imports = "import contextlib, random, select, subprocess\n";
        self.rig
            .write("client.py", format!("{PYTHON}{helpers}{imports}random.seed({seed})\n{code}"));
    }

    /// Counts the events in `run/events`, which must pass `sandbox lens verify`.
    pub fn counts(&self) -> EventCounts {
        self.rig.sh("sandbox lens verify --log run/events").ok();
        EventCounts::of(format!("{PROJECT}/run/events"))
    }

    /// Counts the events that `sandbox lens --json FLAGS` prints.
    pub fn counts_by_lens(&self, flags: &str) -> EventCounts {
        self.rig.sh(&format!("sandbox lens --json {flags} > /tmp/shown")).ok();
        EventCounts::of("/tmp/shown")
    }

    /// Waits until every sandbox and client in the rig has ended.
    pub fn await_no_process(&self) {
        let search = "pgrep -f '^(sandbox|python3|sleep|curl)'";
        self.eventually("no process is left", || self.rig.sh(search).status == 1);
    }
}

impl Run<'_> {
    /// Waits until the client pauses in `stage(name)`, calls `look`, and lets the client go on.
    #[track_caller]
    pub fn at_stage<T>(&self, name: &str, look: impl FnOnce() -> T) -> T {
        self.await_stage(name);
        let seen = look();
        fs::write(format!("{PROJECT}/run/{name}.go"), "").unwrap();
        seen
    }

    /// Waits until the client pauses in `stage(name)`, and leaves it paused.
    #[track_caller]
    pub fn await_stage(&self, name: &str) {
        self.harness.eventually(name, || run_file_exists(name) || run_file_exists("status"));
        assert!(run_file_exists(name), "it ended before {name}: {:#?}", self.finish());
    }

    /// The supervisor's resident memory, in MiB.
    pub fn memory(&self) -> f64 {
        self.status_mib("VmRSS:")
    }

    /// The supervisor's highest resident memory so far, in MiB.
    pub fn peak_memory(&self) -> f64 {
        self.status_mib("VmHWM:")
    }

    /// How many file descriptors the supervisor has open.
    pub fn descriptors(&self) -> u64 {
        let path = format!("/proc/{}/fd", self.pid);
        // Since Linux 6.2 the count is the directory's size, which needs no permission to list it.
        match fs::metadata(&path).unwrap().len() {
            0 => fs::read_dir(path).unwrap().count() as u64,
            count => count,
        }
    }

    #[track_caller]
    pub fn await_descriptors(&self, max: u64) {
        self.harness.eventually("the descriptors are given back", || self.descriptors() <= max);
    }

    /// Ends the run with `sandbox stop`. That also proves that the supervisor still responds.
    pub fn stop(&self) -> Output {
        self.harness
            .rig
            .sh("sandbox stop $(head -1 run/events | grep -oP '\"run\":\"\\K\\w+')")
            .ok();
        let output = self.finish();
        assert_eq!(output.status, 128 + 15, "{output:#?}");
        output
    }

    /// Waits for the run to end by itself.
    pub fn finish(&self) -> Output {
        self.harness.eventually("the run ends", || run_file_exists("status"));
        let [status, stdout, stderr] =
            ["status", "out", "err"].map(|name| self.harness.rig.read(&format!("run/{name}")));
        Output { status: status.trim().parse().unwrap(), stdout, stderr }
    }

    fn status_mib(&self, key: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

impl EventCounts {
    fn of(path: impl AsRef<Path>) -> Self {
        let mut counts = Self::default();
        for line in BufReader::new(File::open(path).unwrap()).lines() {
            let event: Value = serde_json::from_str(&line.unwrap()).unwrap();
            let text = |key: &str| event[key].as_str().unwrap_or_default();
            match (text("kind"), text("action")) {
                ("network", "Allowed") => counts.allowed += 1,
                ("network", _) => {
                    let kind = format!("{}: {}", text("protocol"), text("reason"));
                    *counts.blocked.entry(kind).or_default() +=
                        event["count"].as_u64().unwrap_or(1);
                }
                ("result", _) => {
                    counts.results += 1;
                    if let Some(error) = event["error"].as_str() {
                        *counts.errors.entry(error.into()).or_default() += 1;
                    }
                }
                _ => {}
            }
        }
        counts
    }

    /// How many calls were blocked with a reason that contains `message`.
    pub fn blocked_for(&self, message: &str) -> u64 {
        count_containing(&self.blocked, message)
    }

    /// How many calls failed with an error that contains `message`.
    pub fn failed_for(&self, message: &str) -> u64 {
        count_containing(&self.errors, message)
    }
}

fn count_containing(counts: &BTreeMap<String, u64>, message: &str) -> u64 {
    counts.iter().filter(|(text, _)| text.contains(message)).map(|(_, count)| count).sum()
}

fn run_file_exists(name: &str) -> bool {
    Path::new(&format!("{PROJECT}/run/{name}")).exists()
}
