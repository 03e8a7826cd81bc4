//! Times `true` from start to exit, under sandbox and under bubblewrap: `sandbox-bench SANDBOX`.

#![forbid(unsafe_code)]

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const WARM_UP: usize = 10;
const ROUNDS: usize = 200;
/// The kernel takes namespaces apart after their last process has gone. Without a pause, the next
/// contender would pay for that.
const PAUSE: Duration = Duration::from_millis(40);

const BUBBLEWRAP: &str = "--unshare-all --ro-bind / / --proc /proc --dev /dev true";
const SANDBOX: &str = "run --secret TOKEN@api.example.test -- true";

fn main() -> Result<()> {
    let sandbox = std::env::args_os().nth(1).context("usage: sandbox-bench SANDBOX")?;
    let home = tempfile::tempdir()?;
    let project = home.path().join("project");
    std::fs::create_dir(&project)?;

    let mut contenders = [("bwrap".into(), BUBBLEWRAP), (std::fs::canonicalize(sandbox)?, SANDBOX)]
        .map(|(program, arguments)| {
            let mut command = Command::new(program);
            command.args(arguments.split(' ')).current_dir(&project).stdin(Stdio::null());
            command.env_clear().env("HOME", home.path());
            command.envs([("PATH", "/usr/bin:/bin"), ("TOKEN", "made-up-key-8Hn3")]);
            (command, Vec::new())
        });
    // In turns, so that whatever else the machine does falls on both alike.
    for round in 0..WARM_UP + ROUNDS {
        for (command, times) in &mut contenders {
            let time = time(command)?;
            times.extend((round >= WARM_UP).then_some(time));
        }
    }

    let [peer, ours] = contenders.map(|(_, times)| quartiles(times));
    println!("Start to exit, {ROUNDS} runs each: median (first to third quartile), ratio");
    for (name, arguments, [low, median, high]) in
        [("bwrap", BUBBLEWRAP, peer), ("sandbox", SANDBOX, ours)]
    {
        let ratio = median / peer[1];
        println!("{median:6.2} ms ({low:5.2} to {high:5.2})  {ratio:.2}x  {name} {arguments}");
    }
    Ok(())
}

fn time(command: &mut Command) -> Result<Duration> {
    std::thread::sleep(PAUSE);
    let start = Instant::now();
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} has failed: {status}");
    Ok(start.elapsed())
}

/// In milliseconds.
fn quartiles(mut times: Vec<Duration>) -> [f64; 3] {
    times.sort();
    [1, 2, 3].map(|quarter| times[times.len() * quarter / 4].as_secs_f64() * 1000.0)
}
