//! Load, limits and faults. They run small here, and at full size under `scripts/stress`.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STRESS_FIGURES` | Run at full size, and append what is measured to this file |
//! | `STRESS_SEED` | For all that is left to chance |
//! | `STRESS_BINARY` | Test this binary |

mod caps;
mod faults;
mod floods;
mod load;
mod origin;
mod run;

use std::env::var;
use std::fs::{self, File};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::mount::{MsFlags, mount};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::rig::{Rig, with_rig};
use origin::Origin;

/// `api.example.com` is opened, for the secret's sake, and other names are tunnelled.
const FLAGS: &str = "--allow '*.example.com:*' --secret TOKEN@api.example.com:8443 \
    --secret TOKEN@http://api.example.com:8080";
/// What it takes to reach the limit on connections.
const DESCRIPTORS: u64 = 20_000;

struct Trial<'a> {
    rig: &'a Rig,
    origin: Origin,
    seed: u64,
    /// The hard limit of each process.
    descriptors: u64,
    figures: Option<File>,
}

fn with_trial(test: impl FnOnce(&Trial)) {
    // Before the rig mounts over the places where they may lie.
    let append = |path| File::options().append(true).create(true).open(path).unwrap();
    let figures = var("STRESS_FIGURES").ok().map(append);
    let binary = var("STRESS_BINARY").ok().map(|path| File::open(path).unwrap());
    with_rig(|rig| {
        if let Some(binary) = binary {
            let source = format!("/proc/self/fd/{}", binary.as_raw_fd());
            mount::<_, _, str, str>(
                Some(&*source),
                "/mnt/bin/sandbox",
                None,
                MsFlags::MS_BIND,
                None,
            )
            .unwrap();
        }
        let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        assert!(descriptors >= DESCRIPTORS, "these tests need `ulimit -Hn` to be {DESCRIPTORS}");
        setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors).unwrap();
        // Every name leads to one address here, whose ports would all be in TIME-WAIT.
        fs::write("/proc/sys/net/ipv4/tcp_tw_reuse", "1").unwrap();
        let seed = var("STRESS_SEED").map_or(1, |seed| seed.parse().unwrap());
        test(&Trial { rig, origin: Origin::start(rig), seed, descriptors, figures });
    });
}

impl Trial<'_> {
    fn size(&self, quick: u64, full: u64) -> u64 {
        if self.figures.is_some() { full } else { quick }
    }

    fn note(&self, figure: String) {
        match self.figures.as_ref() {
            Some(mut file) => writeln!(file, "{figure}").unwrap(),
            None => println!("{figure}"),
        }
    }

    #[track_caller]
    fn eventually(&self, what: &str, mut is_so: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(self.size(120, 1800));
        while !is_so() {
            assert!(Instant::now() < deadline, "never: {what}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}
