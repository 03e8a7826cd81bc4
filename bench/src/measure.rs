//! Runs the contenders in turns, and prints how they compare.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::namespace::ROOT;
use crate::origin::KEY;

pub const PATH: &str = "/mnt/bin:/usr/bin:/bin:/usr/sbin";

/// A temporary home directory, with the project in which the commands run.
pub struct Bench {
    pub project: PathBuf,
    pub home: TempDir,
}

/// Each contender's name and command. The first is the baseline for the others.
pub type Contenders = Vec<(String, Command)>;

/// How a contender's measurement is compared with the baseline's.
#[derive(Clone, Copy)]
pub enum Relation {
    Ratio,
    Difference,
}

impl Bench {
    pub fn new() -> Result<Self> {
        let home = tempfile::tempdir_in(ROOT)?;
        let project = home.path().join("project");
        std::fs::create_dir(&project)?;
        Ok(Self { project, home })
    }

    /// A command with a fixed environment and no output. `arguments` are split at spaces.
    pub fn command(&self, program: impl AsRef<OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(&self.project);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .env_clear()
            .env("HOME", self.home.path());
        command.envs([("PATH", PATH), ("TOKEN", KEY)]);
        command
    }
}

pub fn run_to_end(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot start {command:?}"))?;
    ensure!(status.success(), "{command:?} has failed: {status}");
    Ok(())
}

/// Runs a command, and returns the number that it prints.
pub fn printed_number(command: &mut Command) -> Result<f64> {
    let output = command.stdout(Stdio::piped()).output()?;
    let number = String::from_utf8_lossy(&output.stdout).trim().parse().ok();
    number.filter(|_| output.status.success()).with_context(|| {
        format!("{command:?} has failed: {}", String::from_utf8_lossy(&output.stderr))
    })
}

/// Times each contender from start to exit. `prepare` runs before each timing. One warm-up round for
/// every 20 rounds comes first, and is not counted.
pub fn compare_times(
    title: &str,
    rounds: usize,
    mut contenders: Contenders,
    mut prepare: impl FnMut() -> Result<()>,
) -> Result<()> {
    let mut time = |command: &mut Command| {
        prepare()?;
        let start = Instant::now();
        run_to_end(command).map(|()| start.elapsed().as_secs_f64() * 1000.0)
    };
    for _ in 0..rounds.div_ceil(20) {
        contenders.iter_mut().try_for_each(|(_, command)| time(command).map(drop))?;
    }
    compare(&format!("{title}, in ms"), rounds, Relation::Ratio, contenders, time)
}

/// Prints each contender's median. The contenders take turns, and each is compared with the baseline
/// within the same round, so that other load on the machine affects them all alike.
pub fn compare(
    title: &str,
    rounds: usize,
    against: Relation,
    mut contenders: Contenders,
    mut measure: impl FnMut(&mut Command) -> Result<f64>,
) -> Result<()> {
    if let Ok(only) = std::env::var("BENCH_ONLY") {
        contenders.retain(|(name, _)| only.split(';').any(|wanted| wanted == name));
        ensure!(!contenders.is_empty(), "BENCH_ONLY names no contender of: {title}");
    }
    let mut figures = vec![Vec::new(); contenders.len()];
    for _ in 0..rounds {
        for ((_, command), figures) in contenders.iter_mut().zip(&mut figures) {
            figures.push(measure(command)?);
        }
    }
    println!("\n{title}: median of {rounds} (first to third quartile)");
    for ((name, _), samples) in contenders.iter().zip(&figures) {
        let [low, median, high] = quartiles(samples.iter().copied());
        let pairs = samples.iter().zip(&figures[0]);
        let relation = match against {
            Relation::Ratio => {
                format!("{:7.3}x", quartiles(pairs.map(|(sample, baseline)| sample / baseline))[1])
            }
            Relation::Difference => {
                format!("{:+8.2}", quartiles(pairs.map(|(sample, baseline)| sample - baseline))[1])
            }
        };
        println!("{median:10.2} ({low:9.2} to {high:9.2}) {relation}  {name}");
    }
    Ok(())
}

fn quartiles(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| figures[figures.len() * quarter / 4])
}
