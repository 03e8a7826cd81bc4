//! Measures what an idle sandbox costs: the time to run `true`, and the memory while `sleep` runs.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::measure::{Bench, Contenders, Relation, compare, compare_times, run_to_end};
use crate::peers::{Mode, ORIGIN};
use crate::setup;

/// The kernel takes namespaces apart after their last process has gone. Without a pause, the next
/// contender would pay for that.
const PAUSE: Duration = Duration::from_millis(40);
const PAST_RUNS: usize = 1000;

pub fn run(bench: &Bench) -> Result<()> {
    let (used, repository) = (Bench::new()?, Bench::new()?);
    run_to_end(&mut repository.command("git", "init --quiet"))?;
    fs::write(repository.project.join(".env"), "PORT=3000\nAPI_KEY=made-up-key\n")?;
    (0..PAST_RUNS).try_for_each(|_| run_to_end(&mut sandbox_command(&used, "true")))?;
    run_to_end(&mut bench.command("sync", "--file-system ."))?;
    let contenders = vec![
        ("bubblewrap".into(), bench.bubblewrap("true")),
        ("sandbox".into(), sandbox_command(bench, "true")),
        ("sandbox, with git and a .env".into(), sandbox_command(&repository, "true")),
        ("sandbox, after 1,000 runs".into(), sandbox_command(&used, "true")),
    ];
    compare_times("Start to exit", 200, contenders, pause)?;
    let (bare, furnished) = (setup::Home::bare()?, setup::Home::typical()?);
    let contenders = vec![
        ("an agent, with no set-up".into(), bare.run_agent()),
        ("with a typical set-up".into(), furnished.run_agent()),
    ];
    compare_times("Start to exit of an agent", 200, contenders, pause)?;
    compare_times("Start to exit, against the other sandboxes", 15, all(bench, "true")?, pause)
}

/// Compares a project of a million files with an empty one.
pub fn large_tree(bench: &Bench) -> Result<()> {
    let large = Bench::new()?;
    for number in 0..100_000 {
        let directory = large.project.join(format!("{}/{}/{number}", number / 5000, number / 100));
        fs::create_dir_all(&directory)?;
        // Each JSON file must be read, as it could be a service account's key.
        fs::write(directory.join("package.json"), "{}")?;
        (1..10).try_for_each(|file| fs::write(directory.join(format!("{file}.rs")), ""))?;
    }
    run_to_end(&mut bench.command("sync", "--file-system ."))?;
    let contenders = |command_line| {
        let projects = [("an empty project", bench), ("a million files", &large)];
        projects.map(|(name, project)| (name.into(), sandbox_command(project, command_line))).into()
    };
    compare_times("Start to exit", 200, contenders("true"), pause)?;

    // The command reads every file while the index is made, and then waits for the rest of the index.
    let script = "#!/bin/sh\ngrep -r needle .\nexec sleep 60";
    [bench, &large]
        .iter()
        .try_for_each(|project| fs::write(project.project.join("search"), script))?;
    let measure =
        |command: &mut Command| measure_memory("VmHWM:", command, Duration::from_secs(58));
    compare("MiB resident at the peak", 1, Relation::Ratio, contenders("sh search"), measure)
}

pub fn memory(bench: &Bench) -> Result<()> {
    let server = bench.mitmproxy(Mode::Intercept)?;
    for (field, what) in
        [("VmRSS:", "resident"), ("RssAnon:", "private"), ("VmHWM:", "resident at the peak")]
    {
        let (title, contenders) = (format!("Idle, MiB {what}"), all(bench, "sleep 2")?);
        compare(&title, 3, Relation::Ratio, contenders, |command| {
            measure_memory(field, command, Duration::from_secs(1))
        })?;
        println!("{:10.2}  mitmproxy, one sample", mebibytes(server.0.id(), field));
    }
    Ok(())
}

fn pause() -> Result<()> {
    sleep(PAUSE);
    Ok(())
}

/// Runs a command that ends in `sleep`, and reads its memory once it has slept for `delay`.
pub fn measure_memory(field: &str, command: &mut Command, delay: Duration) -> Result<f64> {
    let mut child = command.spawn()?;
    while !process_tree(child.id(), field).iter().any(|(name, _)| name == "sleep") {
        ensure!(child.try_wait()?.is_none(), "{command:?} has ended");
        sleep(PAUSE);
    }
    sleep(delay);
    let total = mebibytes(child.id(), field);
    child.wait()?;
    Ok(total)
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
