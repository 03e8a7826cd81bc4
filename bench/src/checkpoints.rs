//! Measures what checkpoints cost, in repositories of 10,000 and of 100,000 files.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::measure::{Bench, Relation, compare, compare_times, printed_number, run_to_end};
use crate::namespace::{BENCH, ROOT, SANDBOX, TOOLCHAIN};
use crate::start::measure_memory;
use crate::work::write_source_files;

/// A file that the command writes first.
const FIRST: &str = "first";

pub fn run(_: &Bench) -> Result<()> {
    [10_000, 100_000].into_iter().try_for_each(with_files)?;
    with_a_large_file()
}

/// The role `first-write`: prints how many milliseconds this process's first write has waited.
pub fn time_first_write() -> Result<()> {
    let start = Instant::now();
    fs::write(FIRST, "")?;
    println!("{}", start.elapsed().as_secs_f64() * 1000.0);
    Ok(())
}

fn with_files(count: usize) -> Result<()> {
    let bench = &Bench::new()?;
    run_to_end(&mut bench.command("cp", &format!("-r {ROOT}/work/. .")))?;
    write_source_files(bench, count)?;
    fs::write(bench.project.join(".gitignore"), "/target\n/out\n")?;
    // As in a clone, the objects are packed.
    let identity = "-c user.name=A -c user.email=a@example.test -c gc.auto=0";
    for arguments in ["init --quiet", "add .", "commit --quiet -m A", "repack -adq"] {
        run_to_end(&mut bench.command("git", &format!("{identity} {arguments}")))?;
    }
    let sandbox = |arguments: &str| bench.command(SANDBOX, &format!("run --quiet {arguments}"));
    let first_write = || sandbox(&format!("--read {BENCH} -- {BENCH} first-write"));
    let wait_or_time = |command: &mut Command| match command.get_program() == SANDBOX {
        true => printed_number(command),
        false => {
            let start = Instant::now();
            run_to_end(command).map(|()| start.elapsed().as_secs_f64() * 1000.0)
        }
    };
    let sync = || run_to_end(&mut bench.command("sync", "--file-system ."));

    // A file system avoids inodes that were just freed, so nothing is removed between the runs.
    let (mut round, home) = (0, bench.home.path());
    let mut set_aside = |path: &str| {
        round += 1;
        let _ = fs::rename(home.join(path), home.join(format!("aside-{round}")));
    };
    let contenders = vec![
        ("cp -a".into(), bench.command("cp", "-a . ../copy")),
        ("sandbox".into(), first_write()),
    ];
    compare(
        &format!("The first write of the first run, at {count} files, in ms"),
        3,
        Relation::Ratio,
        contenders,
        |command| {
            ["copy", ".local/state/sandbox/checkpoints"].into_iter().for_each(&mut set_aside);
            sync().and_then(|()| wait_or_time(command))
        },
    )?;

    let contenders = vec![
        ("git status".into(), bench.command("git", "status")),
        ("sandbox".into(), first_write()),
    ];
    let title = format!("The first write of a later run, at {count} files, in ms");
    compare(&title, 21, Relation::Ratio, contenders, wait_or_time)?;

    let with_and_without = |work: &str| {
        let flags = [("sandbox --no-checkpoints", "--no-checkpoints"), ("sandbox", "")];
        Vec::from(flags.map(|(name, flag)| {
            (name.to_owned(), sandbox(&format!("{flag} --read {TOOLCHAIN} -- {work}")))
        }))
    };
    for work in ["true", "sleep 0.1"] {
        compare_times(
            &format!("{work}, which writes nothing, at {count} files"),
            21,
            with_and_without(work),
            || Ok(()),
        )?;
    }

    let mut contenders =
        vec![("bare".to_owned(), bench.command("cargo", "build --offline --quiet"))];
    contenders.extend(with_and_without("cargo build --offline --quiet"));
    contenders
        .iter_mut()
        .for_each(|(_, command)| _ = command.env("PATH", format!("{TOOLCHAIN}/bin:/usr/bin:/bin")));
    compare_times(&format!("cargo build, at {count} files"), 7, contenders, || {
        set_aside("project/target");
        sync()
    })?;
    set_aside(".local/state/sandbox/checkpoints");
    peak_memory(bench, &format!("{count} files"))
}

fn with_a_large_file() -> Result<()> {
    let bench = &Bench::new()?;
    run_to_end(&mut bench.command("dd", "if=/dev/urandom of=large bs=1M count=2000 status=none"))?;
    peak_memory(bench, "one file of 2 GB")
}

/// With the store empty, so that every file is read.
fn peak_memory(bench: &Bench, what: &str) -> Result<()> {
    fs::write(bench.project.join("write"), format!("touch {FIRST}\nexec sleep 2"))?;
    let contenders = ["--no-checkpoints", ""].map(|flag| {
        (
            format!("sandbox {flag}").trim_end().to_owned(),
            bench.command(SANDBOX, &format!("run --quiet {flag} -- sh write")),
        )
    });
    compare(
        &format!("MiB resident at the peak, with {what}"),
        1,
        Relation::Difference,
        contenders.into(),
        |command| measure_memory("VmHWM:", command, Duration::from_secs(1)),
    )
}
