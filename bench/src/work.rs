//! Measures work on files, bare and inside, in a repository that has a masked key file.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::measure::{Bench, compare_times, run_to_end};
use crate::namespace::{ROOT, SANDBOX, TOOLCHAIN};
use crate::origin::KEY;

const FILES: usize = 10_000;
/// Files have from 1 to this many bytes.
const MAX_FILE_BYTES: usize = 16 << 10;

/// The name of each contender's policy file, and its text.
const POLICIES: [(&str, &str); 3] = [
    ("default", ""),
    ("unlogged", "lens = { files = 'off', processes = false }"),
    ("all-logged", "lens.files = 'all'"),
];
const MANIFEST: &str = "[workspace]\n[package]\nname = 'work'\nedition = '2024'\n\
    [dependencies]\nserde = { version = '1', features = ['derive'] }\nserde_json = '1'\n";
const CONFIG: &str = "source.crates-io.replace-with = 'local'\nsource.local.directory = 'vendor'\n";

/// Writes a small Rust project for the build benchmark, and vendors its dependencies. That works
/// offline, as building sandbox has already fetched those crates.
pub fn vendor(directory: &Path) -> Result<()> {
    ["src", ".cargo"].iter().try_for_each(|name| fs::create_dir_all(directory.join(name)))?;
    fs::write(directory.join("Cargo.toml"), MANIFEST)?;
    fs::write(
        directory.join("src/main.rs"),
        "fn main() { println!(\"{}\", serde_json::json!([1])) }",
    )?;
    let mut cargo = Command::new("cargo");
    run_to_end(
        cargo.args(["vendor", "--offline", "--quiet"]).current_dir(directory).stdout(Stdio::null()),
    )?;
    Ok(fs::write(directory.join(".cargo/config.toml"), CONFIG)?)
}

pub fn run(bench: &Bench) -> Result<()> {
    let in_project = |path: &str| bench.project.join(path);
    run_to_end(&mut bench.command("cp", &format!("-r {ROOT}/work/. .")))?;
    POLICIES
        .iter()
        .try_for_each(|(name, text)| fs::write(in_project(&format!("{name}.toml")), text))?;
    pack(bench)?;
    for arguments in [
        "init --quiet",
        "add files",
        "-c user.name=A -c user.email=a@example.test commit --quiet -m A",
    ] {
        run_to_end(&mut bench.command("git", arguments))?;
    }
    fs::write(in_project(".env"), format!("PORT=3000\nAPI_KEY={KEY}\n"))?;

    let contenders = |work: &str| {
        let inside = POLICIES.iter().map(|(name, _)| {
            let flags = format!("run --quiet --policy {name}.toml --read {TOOLCHAIN} -- {work}");
            (format!("sandbox, {name}"), bench.command(SANDBOX, &flags))
        });
        let (program, arguments) = work.split_once(' ').unwrap_or((work, ""));
        let mut all = Vec::from_iter(
            [("bare".into(), bench.command(program, arguments))].into_iter().chain(inside),
        );
        for (_, command) in &mut all {
            command.env("PATH", format!("{TOOLCHAIN}/bin:/usr/bin:/bin"));
        }
        all
    };
    // With its output going nowhere, grep would stop at the first match. So only the last file has one.
    fs::write(in_project("needle"), "made-up-needle")?;
    for work in ["grep -r made-up-needle files needle", "git status"] {
        compare_times(&format!("{work}, over {FILES} files"), 21, contenders(work), || Ok(()))?;
    }
    // A file system avoids inodes that were just freed, so nothing is removed between the runs.
    let mut round = 0;
    let mut clear = || {
        round += 1;
        fs::create_dir_all(in_project("out"))?;
        fs::rename(in_project("out"), bench.home.path().join(format!("out-{round}")))?;
        fs::create_dir(in_project("out"))?;
        run_to_end(&mut bench.command("sync", "--file-system ."))
    };
    for archive in ["files.tar.gz", "files.tar"] {
        let work = format!("tar --no-same-owner -C out -xf {archive}");
        compare_times(
            &format!("Unpacking {FILES} files from {archive}"),
            9,
            contenders(&work),
            &mut clear,
        )?;
    }
    compare_times(
        "cargo build",
        7,
        contenders("cargo build --offline --quiet --target-dir out"),
        clear,
    )
}

/// Makes the archives to unpack.
fn pack(bench: &Bench) -> Result<()> {
    write_source_files(bench, FILES)?;
    run_to_end(&mut bench.command("tar", "-cf files.tar files"))?;
    run_to_end(&mut bench.command("gzip", "--keep files.tar"))
}

/// Fills the project's `files` with slices of the vendored source code.
pub fn write_source_files(bench: &Bench, count: usize) -> Result<()> {
    let mut cat = bench.command("find", "vendor -name *.rs -exec cat {} +");
    let text = cat.stdout(Stdio::piped()).output()?.stdout;
    for number in 0..count {
        let directory = bench.project.join(format!("files/{}", number / 20));
        let (start, length) =
            (number * 7919 % (text.len() - MAX_FILE_BYTES), 1 + number * 104_729 % MAX_FILE_BYTES);
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(format!("{number}.rs")), &text[start..start + length])?;
    }
    Ok(())
}
