//! Runs contenders in turns, in a home of their own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub struct Bench {
    pub sandbox: PathBuf,
    pub project: PathBuf,
    home: TempDir,
}

impl Bench {
    pub fn new(sandbox: &Path) -> Result<Self> {
        let home = tempfile::tempdir()?;
        let project = home.path().join("project");
        std::fs::create_dir(&project)?;
        Ok(Self { sandbox: std::fs::canonicalize(sandbox)?, project, home })
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.project);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .env_clear()
            .env("HOME", self.home.path());
        command.envs([("PATH", "/usr/bin:/bin"), ("TOKEN", "made-up-key-8Hn3")]);
        command
    }
}

pub fn finish(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} has failed: {status}");
    Ok(())
}

/// Prints each contender's times, and its ratio to the first. They take turns, so that whatever
/// else the machine does falls on all alike. A twentieth more rounds, at least one, warm it up.
pub fn race(
    title: &str,
    rounds: usize,
    mut contenders: Vec<(String, Command)>,
    mut prepare: impl FnMut() -> Result<()>,
) -> Result<()> {
    let (mut times, warm_up) = (vec![Vec::new(); contenders.len()], rounds.div_ceil(20));
    for round in 0..warm_up + rounds {
        for ((_, command), times) in contenders.iter_mut().zip(&mut times) {
            prepare()?;
            let start = Instant::now();
            finish(command)?;
            times.extend((round >= warm_up).then_some(start.elapsed().as_secs_f64() * 1000.0));
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!(
        "{title}, {rounds} runs each: median (first to third quartile) and ratio, best and ratio"
    );
    for ((name, _), own) in contenders.iter().zip(&times) {
        let [low, median, high] = [1, 2, 3].map(|quarter| own[rounds * quarter / 4]);
        let (ratio, best, best_ratio) =
            (median / times[0][rounds / 2], own[0], own[0] / times[0][0]);
        println!(
            "{median:8.1} ms ({low:7.1} to {high:7.1})  {ratio:.2}x  {best:8.1} ms  {best_ratio:.2}x  {name}"
        );
    }
    Ok(())
}
