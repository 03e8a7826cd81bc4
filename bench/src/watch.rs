//! What logging processes and files costs: the same sandbox, with that off and on.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::arena::{PLACE, SANDBOX, TOOLCHAIN};
use crate::race::{Bench, finish, race};

const FILES: usize = 10_000;
/// Files have from 1 to this many bytes.
const LARGEST_FILE: usize = 16 << 10;

const POLICIES: [(&str, &str); 3] = [
    ("unwatched", "lens = { files = 'off', processes = false }"),
    ("default", ""),
    ("all", "lens.files = 'all'"),
];
const MANIFEST: &str = "[workspace]\n[package]\nname = 'work'\nedition = '2024'\n\
    [dependencies]\nserde = { version = '1', features = ['derive'] }\nserde_json = '1'\n";
const CONFIG: &str = "source.crates-io.replace-with = 'own'\nsource.own.directory = 'vendor'\n";

/// Makes the program to build, with the caller's own cargo, which has its crates from building sandbox.
pub fn vendor(place: &Path) -> Result<()> {
    ["src", ".cargo"].iter().try_for_each(|name| fs::create_dir_all(place.join(name)))?;
    fs::write(place.join("Cargo.toml"), MANIFEST)?;
    fs::write(place.join("src/main.rs"), "fn main() { println!(\"{}\", serde_json::json!([1])) }")?;
    let mut cargo = Command::new("cargo");
    finish(
        cargo.args(["vendor", "--offline", "--quiet"]).current_dir(place).stdout(Stdio::null()),
    )?;
    Ok(fs::write(place.join(".cargo/config.toml"), CONFIG)?)
}

pub fn run(bench: &Bench) -> Result<()> {
    let place = |path: &str| bench.project.join(path);
    finish(&mut bench.command("cp", &format!("-r {PLACE}/work/. .")))?;
    POLICIES.iter().try_for_each(|(name, text)| fs::write(place(&format!("{name}.toml")), text))?;
    pack(bench)?;

    let contenders = |work: &str| {
        let contender = |(name, _): &(&str, _)| {
            let mut command = bench.command(SANDBOX, &format!("run --quiet --policy {name}.toml"));
            command.args(["--read", TOOLCHAIN, "--"]).args(work.split(' '));
            command.env("PATH", format!("{TOOLCHAIN}/bin:/usr/bin:/bin"));
            (name.to_string(), command)
        };
        POLICIES.iter().map(contender).collect()
    };
    // A file system avoids inodes that were just freed, so nothing is removed between the runs.
    let mut round = 0;
    let mut clear = || {
        round += 1;
        fs::create_dir_all(place("out"))?;
        fs::rename(place("out"), place(&format!("out-{round}")))?;
        fs::create_dir(place("out"))?;
        finish(&mut bench.command("sync", "--file-system ."))
    };
    for archive in ["files.tar.gz", "files.tar"] {
        let work = format!("tar --no-same-owner -C out -xf {archive}");
        race(&format!("Unpacking {FILES} files from {archive}"), 9, contenders(&work), &mut clear)?;
    }
    race("cargo build", 7, contenders("cargo build --offline --quiet --target-dir out"), clear)
}

/// The files are stretches of the vendored source code.
fn pack(bench: &Bench) -> Result<()> {
    let mut cat = bench.command("find", "vendor -name *.rs -exec cat {} +");
    let text = cat.stdout(Stdio::piped()).output()?.stdout;
    for number in 0..FILES {
        let directory = bench.project.join(format!("files/{}", number / 20));
        let (start, length) =
            (number * 7919 % (text.len() - LARGEST_FILE), 1 + number * 104_729 % LARGEST_FILE);
        fs::create_dir_all(&directory)?;
        fs::write(directory.join(format!("{number}.rs")), &text[start..start + length])?;
    }
    finish(&mut bench.command("tar", "-cf files.tar files"))?;
    finish(&mut bench.command("gzip", "--keep files.tar"))
}
