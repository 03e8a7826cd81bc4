//! What a sandbox costs with nothing to do: the time of `true`, and the memory of `sleep`.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::peers::{Mode, ORIGIN};
use crate::race::{Against, Bench, Contenders, compare, finish, race};

/// The kernel takes namespaces apart after their last process has gone. Without a pause, the next
/// contender would pay for that.
const PAUSE: Duration = Duration::from_millis(40);
const PAST_RUNS: usize = 1000;

pub fn run(bench: &Bench) -> Result<()> {
    let (large, used) = (Bench::new()?, Bench::new()?);
    // All are within the depth that is searched for .env files.
    for number in 0..1000 {
        let directory = large.project.join(format!("{}/{number}", number / 100));
        fs::create_dir_all(&directory)?;
        (0..100).try_for_each(|file| fs::write(directory.join(format!("{file}.rs")), ""))?;
    }
    (0..PAST_RUNS).try_for_each(|_| finish(&mut ours(&used, "true")))?;
    finish(&mut bench.command("sync", "--file-system ."))?;
    // What a directory holds is noted only once it has rested.
    sleep(Duration::from_secs(2));
    let pause = || {
        sleep(PAUSE);
        Ok(())
    };
    let contenders = vec![
        ("bubblewrap".into(), bench.bubblewrap("true")),
        ("sandbox".into(), ours(bench, "true")),
        ("sandbox, among 100,000 files".into(), ours(&large, "true")),
        ("sandbox, after 1,000 runs".into(), ours(&used, "true")),
    ];
    race("Start to exit", 200, contenders, pause)?;
    race("Start to exit, against the other sandboxes", 15, all(bench, "true")?, pause)
}

pub fn memory(bench: &Bench) -> Result<()> {
    let measure = |field, command: &mut Command| {
        let mut child = command.spawn()?;
        while !family(child.id(), field).iter().any(|(name, _)| name == "sleep") {
            ensure!(child.try_wait()?.is_none(), "{command:?} has ended");
            sleep(PAUSE);
        }
        sleep(Duration::from_secs(1));
        let total = mebibytes(child.id(), field);
        child.wait()?;
        Ok(total)
    };
    let server = bench.mitmproxy(Mode::Opened)?;
    for (field, what) in
        [("VmRSS:", "resident"), ("RssAnon:", "private"), ("VmHWM:", "resident at the peak")]
    {
        let (title, contenders) = (format!("Idle, MiB {what}"), all(bench, "sleep 2")?);
        compare(&title, 3, Against::Ratio, contenders, |command| measure(field, command))?;
        println!("{:10.2}  mitmproxy, once", mebibytes(server.0.id(), field));
    }
    Ok(())
}

fn all(bench: &Bench, words: &str) -> Result<Contenders> {
    Ok(vec![
        ("bubblewrap".into(), bench.bubblewrap(words)),
        ("sandbox".into(), ours(bench, words)),
        ("codex".into(), bench.codex(words)?),
        ("srt".into(), bench.srt(Mode::Opened, words)?),
    ])
}

fn ours(bench: &Bench, words: &str) -> Command {
    let mut command = bench.sandbox(Mode::Opened, ORIGIN, words);
    command.env_remove("SSL_CERT_FILE");
    command
}

/// Of a process and all under it, but for `sleep`. A page that two of them share counts twice.
fn mebibytes(pid: u32, field: &str) -> f64 {
    let own = family(pid, field).into_iter().filter(|(name, _)| name != "sleep");
    own.map(|(_, kibibytes)| kibibytes).sum::<f64>() / 1024.0
}

/// Each process's name, and a size from its status.
fn family(pid: u32, size: &str) -> Vec<(String, f64)> {
    let read = || -> Result<_> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            line.and_then(|line| line.split_whitespace().next()).context("it has ended")
        };
        let mut all = vec![(field("Name:")?.to_owned(), field(size)?.parse()?)];
        for task in fs::read_dir(format!("/proc/{pid}/task"))? {
            for child in fs::read_to_string(task?.path().join("children"))?.split_whitespace() {
                all.extend(family(child.parse()?, size));
            }
        }
        Ok(all)
    };
    read().unwrap_or_default()
}
