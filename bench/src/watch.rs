//! What logging processes and files costs: the same sandbox, with that off and on.

use std::fs;
use std::process::{Command, Stdio};

use anyhow::Result;

use crate::race::{Bench, finish, race};

const FILES: usize = 10_000;
/// Files have from 1 to this many bytes.
const LARGEST_FILE: usize = 16 << 10;

const POLICIES: [(&str, &str); 3] = [
    ("unwatched", "lens = { files = 'off', processes = false }"),
    ("default", ""),
    ("all", "lens.files = 'all'"),
];
const MANIFEST: &str = "[package]\nname = 'work'\nedition = '2024'\n\
    [dependencies]\nserde = { version = '1', features = ['derive'] }\nserde_json = '1'\n";
const CONFIG: &str = "source.crates-io.replace-with = 'own'\nsource.own.directory = 'vendor'\n";

pub fn run(bench: &Bench) -> Result<()> {
    let place = |path: &str| bench.project.join(path);
    POLICIES.iter().try_for_each(|(name, text)| fs::write(place(&format!("{name}.toml")), text))?;
    ["src", ".cargo"].iter().try_for_each(|name| fs::create_dir(place(name)))?;
    fs::write(place("Cargo.toml"), MANIFEST)?;
    fs::write(place("src/main.rs"), "fn main() { println!(\"{}\", serde_json::json!([1])) }")?;
    // With the caller's own cargo, which has these crates from building sandbox.
    finish(
        Command::new("cargo")
            .args(["vendor", "--offline", "--quiet"])
            .current_dir(&bench.project)
            .stdout(Stdio::null()),
    )?;
    fs::write(place(".cargo/config.toml"), CONFIG)?;
    let toolchain = Command::new("rustc").args(["--print", "sysroot"]).output()?.stdout;
    let toolchain = String::from_utf8(toolchain)?.trim().to_owned();
    pack(bench)?;

    let contenders = |work: &str| {
        let contender = |(name, _): &(&str, _)| {
            let mut command =
                bench.command(&bench.sandbox, &format!("run --quiet --policy {name}.toml"));
            command.args(["--read", &toolchain, "--"]).args(work.split(' '));
            command.env("PATH", format!("{toolchain}/bin:/usr/bin:/bin"));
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
