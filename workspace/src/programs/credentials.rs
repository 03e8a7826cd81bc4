//! Finds the credentials in a directory of programs, so that they can be hidden.
//!
//! An installation can have a hundred thousand files, and the keys among them are its tests'. So only the
//! places for settings are searched: its top, the levels below that, and each `etc`.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths;
use secrets::keyfile::{self, Kind};

use super::findings::Stamps;
use super::script;
use crate::key_files::Classifier;

/// Package managers write a registry's token or URL to these.
const TOKEN_FILES: [&str; 5] =
    [".npmrc", "npmrc", "pip.conf", "pipx_metadata.json", "uv-receipt.toml"];
/// These hold what was installed, and nothing of the user's.
const INSTALLED: [&str; 22] = [
    ".pnpm",
    "Cellar",
    "Homebrew",
    "api",
    "cache",
    "conda-meta",
    "doc",
    "docs",
    "downloads",
    "examples",
    "gems",
    "include",
    "lib",
    "lib64",
    "libexec",
    "man",
    "node_modules",
    "pkg",
    "pkgs",
    "share",
    "src",
    "test",
];
const SETTINGS_DIRECTORIES: [&str; 4] = [".git", "conf", "config", "etc"];
/// Under a prefix, servers keep their databases and logs here.
const DATA_DIRECTORY: &str = "var";
/// Enough for a version manager's `tools/image/node/22/etc`.
const MAX_DEPTH: usize = 5;
const MAX_DIRECTORIES: usize = 400;

/// The files and directories at or under the real path `root` that may hold a credential. `is_own`
/// says that it holds the user's own files: installers leave private directories behind by chance.
pub fn find(root: &Path, is_own: bool, stamps: &mut Stamps) -> Vec<PathBuf> {
    let Ok(top) = root.symlink_metadata() else { return Vec::new() };
    // A private file stands out only where the user's umask lets others read.
    let modes_tell = top.mode() & 0o044 != 0;
    if !top.is_dir() {
        return Vec::from_iter(
            holds_credential(root, &top, false, None, stamps).then(|| root.into()),
        );
    }
    // Scripts are judged as they are followed. What they source or read may have any name.
    let any_text = is_own.then_some(Kind::AGENT_TEXT);
    let is_installed = |path: &Path| INSTALLED.iter().any(|name| path.ends_with(name));
    let mut queue = Vec::from_iter((!is_installed(root)).then(|| (root.to_owned(), 0)));
    let (mut found, mut next) = (Vec::new(), 0);
    while let Some((directory, depth)) = queue.get(next).cloned().filter(|_| next < MAX_DIRECTORIES)
    {
        next += 1;
        stamps.add(&directory);
        let is_prefix = directory.join("bin").is_dir();
        for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
            let (path, Ok(file)) = (entry.path(), entry.metadata()) else { continue };
            if !file.is_dir() {
                found.extend(
                    holds_credential(&path, &file, modes_tell, any_text, stamps).then_some(path),
                );
            } else if is_prefix && path.ends_with(DATA_DIRECTORY)
                || is_own && modes_tell && file.mode() & 0o055 == 0
            {
                found.push(path);
            } else if depth < MAX_DEPTH && !is_installed(&path) && !directory.ends_with(".git") {
                let is_settings = SETTINGS_DIRECTORIES.iter().any(|name| path.ends_with(name));
                if depth == 0 || !is_prefix || is_settings {
                    queue.push((path, depth + 1));
                }
            }
        }
    }
    found
}

/// `other_kind` is what a file is taken for if it is no program, and its name says nothing.
fn holds_credential(
    path: &Path,
    file: &Metadata,
    modes_tell: bool,
    other_kind: Option<Kind>,
    stamps: &mut Stamps,
) -> bool {
    let is_private = modes_tell && file.mode() & 0o155 == 0 && file.len() > 0;
    if file.is_symlink() {
        return false;
    } else if !file.is_file() || is_private || TOKEN_FILES.iter().any(|name| path.ends_with(name)) {
        // A socket or a pipe would lead to a program outside.
        return true;
    }
    let other_kind = other_kind.filter(|_| file.mode() & 0o111 == 0 || !script::is_program(path));
    let Some(kind) = keyfile::kind_of(path).or(other_kind) else { return false };
    if !kind.is_common_name() || other_kind.is_some() {
        stamps.add(path);
    }
    match paths::read(path, 1).ok().filter(|_| file.len() <= Classifier::max_bytes(kind)) {
        Some(bytes) => !bytes.starts_with(b"\x7fELF") && keyfile::keys_in(kind, &bytes).is_some(),
        None => !kind.is_common_name(),
    }
}
