//! `true` from start to exit, under sandbox and under bubblewrap.

use std::time::Duration;

use anyhow::Result;

use crate::race::{Bench, race};

/// The kernel takes namespaces apart after their last process has gone. Without a pause, the next
/// contender would pay for that.
const PAUSE: Duration = Duration::from_millis(40);

const BUBBLEWRAP: &str = "--unshare-all --ro-bind / / --proc /proc --dev /dev true";
const SANDBOX: &str = "run --secret TOKEN@api.example.test -- true";

pub fn run(bench: &Bench) -> Result<()> {
    let contenders = vec![
        (format!("bwrap {BUBBLEWRAP}"), bench.command("bwrap", BUBBLEWRAP)),
        (format!("sandbox {SANDBOX}"), bench.command(&bench.sandbox, SANDBOX)),
    ];
    race("Start to exit", 200, contenders, || {
        std::thread::sleep(PAUSE);
        Ok(())
    })
}
