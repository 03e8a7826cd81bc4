//! Starts the user's own programs on the host.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use common::paths;
use common::text::shown;
use nix::unistd::{AccessFlags, access};

use crate::project::Project;

const LIBRARIES: [&str; 2] = ["LD_AUDIT", "LD_PRELOAD"];
/// Lists from which any program takes code or trust, as from `PATH`.
const SEARCHED: [&str; 5] =
    [LIBRARIES[0], LIBRARIES[1], "LD_LIBRARY_PATH", "GCONV_PATH", "SSL_CERT_DIR"];

/// It runs outside any sandbox, with the user's rights. So nothing that it names may be a
/// sandbox's work.
pub fn command(
    project: &Project,
    writable: &[PathBuf],
    program: &Path,
    arguments: &[String],
) -> Result<Command> {
    let tainted = |path: &Path| taint(project, writable, path);
    let host_path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let search: Vec<_> = env::split_paths(&host_path)
        .filter(|place| place.is_absolute() && tainted(place).is_none())
        .collect();
    let is_program = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    let program =
        match program.is_absolute() {
            true => program.to_owned(),
            false => search.iter().map(|place| place.join(program)).find(is_program).context(
                "it is not on PATH, leaving out the directories that a sandbox can write",
            )?,
        };
    // An argument can be a line of shell, or --option=path. Each word may name a script.
    let words = arguments
        .iter()
        .flat_map(|text| text.split(|c: char| c.is_whitespace() || "'\";&|<>()=`".contains(c)));
    let named =
        arguments.iter().map(String::as_str).chain(words).filter(|word| word.contains('/')).map(
            |word| {
                let word = word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
                project.absolute(Path::new(&word), Path::new("/"))
            },
        );
    for path in named.chain([program.clone()]) {
        if let Some(place) = tainted(&path) {
            bail!(
                "it names {}, and a sandbox can write {}, in this run or an earlier one\n\
                 keep the program and its scripts where no sandbox writes, such as ~/.local/bin",
                shown(&path),
                shown(&place),
            );
        }
    }
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir("/")
        .env("PATH", env::join_paths(search)?)
        .env("PWD", "/")
        .env_remove("OLDPWD");
    for (name, list) in SEARCHED.iter().filter_map(|name| Some((name, env::var_os(name)?))) {
        let joints: &[u8] = match *name {
            "LD_PRELOAD" => b": ",
            "LD_LIBRARY_PATH" => b":;",
            _ => b":",
        };
        let entries = list.as_bytes().split(|byte| joints.contains(byte)).map(OsStr::from_bytes);
        let is_safe = |entry: &&OsStr| match entry.as_bytes() {
            [b'/', ..] => tainted(entry.as_ref()).is_none(),
            // The loader looks a bare name up, and a directory would start at the current one.
            bytes => LIBRARIES.contains(name) && !bytes.is_empty() && !bytes.contains(&b'/'),
        };
        let (safe, others): (Vec<_>, Vec<_>) = entries.partition(is_safe);
        match (safe.is_empty(), others.is_empty()) {
            (_, true) => &mut command,
            (true, _) => command.env_remove(name),
            _ => command.env(name, env::join_paths(safe)?),
        };
    }
    Ok(command)
}

/// The place on the way to `path` that a sandbox can write, in this run or an earlier one.
pub fn taint(project: &Project, writable: &[PathBuf], path: &Path) -> Option<PathBuf> {
    let (found, _) = paths::resolve_partly(path);
    let mut way = found.links.iter().map(|(link, _)| link).chain([&found.real]);
    way.find_map(|step| project.writable_by_a_sandbox(step, writable).map(Path::to_owned))
}
