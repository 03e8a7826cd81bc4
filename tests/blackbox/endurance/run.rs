//! A run in the background, which a test measures from outside while its client waits.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde_json::Value;

use super::Trial;
use crate::rig::{Output, PROJECT, PYTHON};

pub struct Run<'a> {
    trial: &'a Trial<'a>,
    pub pid: u32,
}

/// How often a log has each of these.
#[derive(Debug, Default)]
pub struct Counts {
    pub allowed: u64,
    pub results: u64,
    /// By protocol and reason.
    pub blocked: BTreeMap<String, u64>,
    pub errors: BTreeMap<String, u64>,
}

impl Trial<'_> {
    /// Runs Python, after `client.py`, with `run/events` for a log.
    pub fn start(&self, flags: &str, code: &str) -> Run<'_> {
        self.start_under("", &format!("--log run/events {flags}"), code)
    }

    /// `wrapper` is a command that executes its arguments.
    pub fn start_under(&self, wrapper: &str, flags: &str, code: &str) -> Run<'_> {
        self.write_client(code);
        let script = format!(
            "rm -rf run; mkdir run
            ({wrapper} sandbox run {flags} -- python3 -SBu client.py > run/out 2> run/err & echo $! > run/pid
             wait $!; echo $? > run/ending; mv run/ending run/status) > /dev/null 2>&1 &
            eventually '[ -s run/pid ]'; cat run/pid"
        );
        Run { trial: self, pid: self.rig.sh(&script).ok().parse().unwrap() }
    }

    pub fn write_client(&self, code: &str) {
        let (helpers, seed) = (include_str!("client.py"), self.seed);
        let imports = "import contextlib, random, select, subprocess\n";
        self.rig
            .write("client.py", format!("{PYTHON}{helpers}{imports}random.seed({seed})\n{code}"));
    }

    /// Of `run/events`, which must be whole.
    pub fn counts(&self) -> Counts {
        self.rig.sh("sandbox lens verify --log run/events").ok();
        Counts::of(format!("{PROJECT}/run/events"))
    }

    /// Of the lines that `sandbox lens --json` gives with these flags.
    pub fn counts_by_lens(&self, flags: &str) -> Counts {
        self.rig.sh(&format!("sandbox lens --json {flags} > /tmp/shown")).ok();
        Counts::of("/tmp/shown")
    }

    pub fn await_no_process(&self) {
        let search = "pgrep -f '^(sandbox|python3|sleep|curl)'";
        self.eventually("no process is left", || self.rig.sh(search).status == 1);
    }
}

impl Run<'_> {
    /// Looks at the run while its client is in `stage(name)`.
    #[track_caller]
    pub fn at<T>(&self, name: &str, look: impl FnOnce() -> T) -> T {
        self.reach(name);
        let seen = look();
        fs::write(format!("{PROJECT}/run/{name}.go"), "").unwrap();
        seen
    }

    #[track_caller]
    pub fn reach(&self, name: &str) {
        self.trial.eventually(name, || has(name) || has("status"));
        assert!(has(name), "it ended before {name}: {:#?}", self.finish());
    }

    /// The supervisor's resident memory, in MiB.
    pub fn memory(&self) -> f64 {
        self.status("VmRSS:")
    }

    pub fn peak(&self) -> f64 {
        self.status("VmHWM:")
    }

    pub fn descriptors(&self) -> u64 {
        let path = format!("/proc/{}/fd", self.pid);
        // Since Linux 6.2 that is its size, which needs no right to list it.
        match fs::metadata(&path).unwrap().len() {
            0 => fs::read_dir(path).unwrap().count() as u64,
            count => count,
        }
    }

    #[track_caller]
    pub fn await_descriptors(&self, most: u64) {
        self.trial.eventually("the descriptors are given back", || self.descriptors() <= most);
    }

    /// Ends it with `sandbox stop`, which the supervisor must hear and heed.
    pub fn stop(&self) -> Output {
        self.trial.rig.sh("sandbox stop $(head -1 run/events | grep -oP '\"run\":\"\\K\\w+')").ok();
        let output = self.finish();
        assert_eq!(output.status, 128 + 15, "{output:#?}");
        output
    }

    pub fn finish(&self) -> Output {
        self.trial.eventually("the run ends", || has("status"));
        let [status, stdout, stderr] =
            ["status", "out", "err"].map(|name| self.trial.rig.read(&format!("run/{name}")));
        Output { status: status.trim().parse().unwrap(), stdout, stderr }
    }

    fn status(&self, key: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
        line.split_whitespace().next().unwrap().parse::<f64>().unwrap() / 1024.0
    }
}

impl Counts {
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

    pub fn blocked_for(&self, words: &str) -> u64 {
        with_words(&self.blocked, words)
    }

    pub fn failed_for(&self, words: &str) -> u64 {
        with_words(&self.errors, words)
    }
}

fn with_words(counts: &BTreeMap<String, u64>, words: &str) -> u64 {
    counts.iter().filter(|(text, _)| text.contains(words)).map(|(_, count)| count).sum()
}

fn has(name: &str) -> bool {
    Path::new(&format!("{PROJECT}/run/{name}")).exists()
}
