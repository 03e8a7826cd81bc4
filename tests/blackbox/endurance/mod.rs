//! Endurance tests: heavy load, the limits on resources, and faults.
//!
//! `scripts/test` runs them at a small size. `scripts/stress` runs them at full size, by setting:
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STRESS_FIGURES` | Run at full size, and append the measurements to this file |
//! | `STRESS_SEED` | The seed for every random choice |
//! | `STRESS_BINARY` | Test this binary, and not the one that cargo has built |
//!
//! A test starts a Python client in a sandbox, with [`Harness::start`]. The client pauses wherever
//! it calls `stage("name")`, and the test measures the supervisor meanwhile, with `Run::at_stage`.
//! `client.py` has the functions that a client can call.

mod caps;
mod faults;
mod floods;
mod load;
mod origin;
mod run;

use std::env::var;
use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::rig::{Rig, bind_open_file, with_rig_within};
use origin::CountingOrigin;

/// The usual flags of a run. `api.example.com` has a secret, so its TLS is intercepted. Connections
/// to other hosts are tunnelled.
const FLAGS: &str = "--allow '*.example.com:*' --secret TOKEN@api.example.com:8443 \
    --secret TOKEN@http://api.example.com:8080";
/// The file descriptors that a process needs to reach sandbox's limit on connections.
const MIN_DESCRIPTORS: u64 = 20_000;
const QUICK_TIME_LIMIT: Duration = Duration::from_secs(10 * 60);
const FULL_SIZE_TIME_LIMIT: Duration = Duration::from_secs(60 * 60);

/// The rig, with what an endurance test needs besides.
struct Harness<'a> {
    rig: &'a Rig,
    origin: CountingOrigin,
    seed: u64,
    /// Each process's hard limit on file descriptors.
    descriptors: u64,
    /// The file for measurements. Only a run at full size has one.
    figures: Option<File>,
}

fn with_harness(test: impl FnOnce(&Harness)) {
    // Open these files now, as the rig may mount over their directories.
    let append = |path| File::options().append(true).create(true).open(path).unwrap();
    let figures = var("STRESS_FIGURES").ok().map(append);
    let binary = var("STRESS_BINARY").ok().map(|path| File::open(path).unwrap());
    let time_limit = if figures.is_some() { FULL_SIZE_TIME_LIMIT } else { QUICK_TIME_LIMIT };
    with_rig_within(time_limit, |rig| {
        if let Some(binary) = binary {
            bind_open_file(&binary, "/mnt/bin/sandbox");
        }
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        assert!(
            descriptors >= MIN_DESCRIPTORS,
            "these tests need `ulimit -Hn` to be {MIN_DESCRIPTORS}"
        );
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors).unwrap();
        // Every name resolves to one address here. Without reuse, TIME-WAIT would use up its ports.
        fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1").unwrap();
        let seed = var("STRESS_SEED").map_or(1, |seed| seed.parse().unwrap());
        test(&Harness { rig, origin: CountingOrigin::start(rig), seed, descriptors, figures });
    });
}

impl Harness<'_> {
    fn is_full_size(&self) -> bool {
        self.figures.is_some()
    }

    /// Picks `full` under `scripts/stress`, and otherwise `quick`.
    fn size(&self, quick: u64, full: u64) -> u64 {
        if self.is_full_size() { full } else { quick }
    }

    /// Records a measurement for `scripts/stress` to print.
    fn report(&self, figure: String) {
        match self.figures.as_ref() {
            Some(mut file) => writeln!(file, "{figure}").unwrap(),
            None => println!("{figure}"),
        }
    }

    /// Waits until `condition` holds. If it never does, the test fails and names `what`.
    #[track_caller]
    fn eventually(&self, what: &str, mut condition: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(self.size(120, 1800));
        while !condition() {
            assert!(Instant::now() < deadline, "never: {what}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
