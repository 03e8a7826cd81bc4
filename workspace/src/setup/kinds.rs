//! Tells the files that may be shown unasked from those that could be somebody's key.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use common::paths;
use nix::fcntl::OFlag;
use secrets::keyfile;

pub(super) const SCRIPT_ENDINGS: [&str; 14] =
    ["awk", "bash", "cjs", "fish", "jq", "js", "lua", "mjs", "pl", "py", "rb", "sh", "ts", "zsh"];

pub(super) fn is_script_or_instruction(real: &Path) -> bool {
    (has_ending(real, &["md", "markdown", "mdc"]) || is_script(real)) && !is_key_file(real)
}

pub(super) fn is_script(path: &Path) -> bool {
    let is_program = || {
        let (file, mut start) =
            (paths::open(&path.canonicalize().ok()?, OFlag::O_RDONLY).ok()?, [0; 4]);
        (&file).read_exact(&mut start).ok()?;
        let is_executable = file.metadata().ok()?.permissions().mode() & 0o111 != 0;
        Some(is_executable && (start.starts_with(b"#!") || start == *b"\x7fELF"))
    };
    has_ending(path, &SCRIPT_ENDINGS) || is_program() == Some(true)
}

pub(super) fn is_key_file(path: &Path) -> bool {
    keyfile::kind_of(path).is_some_and(|kind| !kind.is_often_harmless())
}

pub(super) fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|found| endings.iter().any(|ending| found == *ending))
}
