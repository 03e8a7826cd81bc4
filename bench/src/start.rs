//! Measures what an idle sandbox costs: the time to run `true`, and the memory while `sleep` runs.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::measure::{Bench, Contenders, Relation, compare, compare_times, run_to_end};
use crate::peers::{Mode, ORIGIN};

/// The kernel takes namespaces apart after their last process has gone. Without a pause, the next
/// contender would pay for that.
const PAUSE: Duration = Duration::from_millis(40);
const PAST_RUNS: usize = 1000;

pub fn run(bench: &Bench) -> Result<()> {
    let (large, used) = (Bench::new()?, Bench::new()?);
    // All these directories are within the depth that is searched for .env files.
    for number in 0..1000 {
        let directory = large.project.join(format!("{}/{number}", number / 100));
        fs::create_dir_all(&directory)?;
        (0..100).try_for_each(|file| fs::write(directory.join(format!("{file}.rs")), ""))?;
    }
    (0..PAST_RUNS).try_for_each(|_| run_to_end(&mut sandbox_command(&used, "true")))?;
    run_to_end(&mut bench.command("sync", "--file-system ."))?;
    // sandbox caches a directory's listing only once the directory has been unchanged for 2 s.
    sleep(Duration::from_secs(2));
    let pause = || {
        sleep(PAUSE);
        Ok(())
    };
    let contenders = vec![
        ("bubblewrap".into(), bench.bubblewrap("true")),
        ("sandbox".into(), sandbox_command(bench, "true")),
        ("sandbox, among 100,000 files".into(), sandbox_command(&large, "true")),
        ("sandbox, after 1,000 runs".into(), sandbox_command(&used, "true")),
    ];
    compare_times("Start to exit", 200, contenders, pause)?;
    compare_times("Start to exit, against the other sandboxes", 15, all(bench, "true")?, pause)
}

pub fn memory(bench: &Bench) -> Result<()> {
    let measure = |field, command: &mut Command| {
        let mut child = command.spawn()?;
        while !process_tree(child.id(), field).iter().any(|(name, _)| name == "sleep") {
            ensure!(child.try_wait()?.is_none(), "{command:?} has ended");
            sleep(PAUSE);
        }
        sleep(Duration::from_secs(1));
        let total = mebibytes(child.id(), field);
        child.wait()?;
        Ok(total)
    };
    let server = bench.mitmproxy(Mode::Intercept)?;
    for (field, what) in
        [("VmRSS:", "resident"), ("RssAnon:", "private"), ("VmHWM:", "resident at the peak")]
    {
        let (title, contenders) = (format!("Idle, MiB {what}"), all(bench, "sleep 2")?);
        compare(&title, 3, Relation::Ratio, contenders, |command| measure(field, command))?;
        println!("{:10.2}  mitmproxy, one sample", mebibytes(server.0.id(), field));
    }
    Ok(())
}

fn all(bench: &Bench, command_line: &str) -> Result<Contenders> {
    Ok(vec![
        ("bubblewrap".into(), bench.bubblewrap(command_line)),
        ("sandbox".into(), sandbox_command(bench, command_line)),
        ("codex".into(), bench.codex(command_line)?),
        ("srt".into(), bench.srt(Mode::Intercept, command_line)?),
    ])
}

fn sandbox_command(bench: &Bench, command_line: &str) -> Command {
    let mut command = bench.sandbox(Mode::Intercept, ORIGIN, command_line);
    command.env_remove("SSL_CERT_FILE");
    command
}

/// The memory of a process and its descendants, except `sleep`. A shared page counts for each.
fn mebibytes(pid: u32, field: &str) -> f64 {
    let processes = process_tree(pid, field).into_iter().filter(|(name, _)| name != "sleep");
    processes.map(|(_, kibibytes)| kibibytes).sum::<f64>() / 1024.0
}

/// The name of a process and of each descendant, with the field `size` of its `/proc/PID/status`.
fn process_tree(pid: u32, size: &str) -> Vec<(String, f64)> {
    let read = || -> Result<_> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.and_then(|line| line.split_whitespace().next()).context("it has ended")
        };
        let mut all = vec![(field("Name:")?.to_owned(), field(size)?.parse()?)];
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            for child in fs::read_to_string(task?.path().join("children"))?.split_whitespace() {
                all.extend(process_tree(child.parse()?, size));
            }
        }
        Ok(all)
    };
    read().unwrap_or_default()
}
