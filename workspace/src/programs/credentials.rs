//! Finds the credentials in a directory of programs, so that they can be hidden.
//!
//! All of the user's own files are searched. An installation can have a hundred thousand files, and the
//! keys among them are its tests'. So there only the places for settings are: its top, the levels below
//! that, and each `etc`.

use std::collections::VecDeque;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths;
use secrets::keyfile::{self, Kind, Placeholders, Treatment};

use super::findings::{Contents, Root, Stamps};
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
/// The same among the user's own files.
const DEPENDENCIES: [&str; 5] = [".pnpm", "__pycache__", "gems", "node_modules", "site-packages"];
const SETTINGS_DIRECTORIES: [&str; 5] = [".git", "conf", "config", "etc", "init.d"];
/// Users put their variables in these files of a Python environment.
const ACTIVATION_FILES: [&str; 5] = [
    "bin/activate",
    "bin/activate.fish",
    "bin/postactivate",
    "bin/preactivate",
    "conda-meta/state",
];
/// Under a prefix, servers keep their databases and logs here.
const DATA_DIRECTORY: &str = "var";
/// Under `node_modules`, bundlers keep a project's source here, with its variables filled in.
const BUILD_CACHE: &str = ".cache";
/// Enough for conda's `envs/NAME/etc/conda/activate.d`.
const MAX_DEPTH: usize = 5;
const MAX_DIRECTORIES: usize = 400;

struct Search<'a> {
    root: &'a Path,
    contents: Contents,
    /// A private file stands out only where the user's umask lets others read.
    modes_tell: bool,
    stamps: &'a mut Stamps,
    found: Vec<PathBuf>,
    masked: Vec<(PathBuf, String)>,
}

/// Masks each key in the same way. No run's secret is known during a scan.
struct OnePlaceholder;

impl Placeholders for OnePlaceholder {
    fn treatment(&self, _name: &str, _value: &str) -> Treatment {
        Treatment::ByLooks
    }

    fn placeholder(&self, _name: &str, _value: &str) -> String {
        "sandbox-masked".into()
    }
}

/// Searches the file or the directory at the real path `root`.
pub fn find(root: &Path, contents: Contents, stamps: &mut Stamps) -> Option<Root> {
    let top = root.symlink_metadata().ok()?;
    let modes_tell = top.is_dir() && top.mode() & 0o044 != 0;
    let mut search =
        Search { root, contents, modes_tell, stamps, found: Vec::new(), masked: Vec::new() };
    if !top.is_dir() {
        search.check(root.into(), &top, true);
    } else if contents == Contents::Installed && is_one_of(root, &INSTALLED) {
        search.found.extend(Some(root.join(BUILD_CACHE)).filter(|path| path.is_dir()));
    } else {
        let mut queue = VecDeque::from([(root.to_owned(), 0)]);
        for _ in 0..MAX_DIRECTORIES {
            let Some((directory, depth)) = queue.pop_front() else { break };
            queue.extend(search.list(&directory, depth).into_iter().map(|path| (path, depth + 1)));
        }
        // What is the user's own and has not been searched is not shown.
        let rest = queue.into_iter().filter(|_| contents == Contents::Own);
        search.found.extend(rest.map(|(directory, _)| directory));
    }
    Some(Root { path: root.into(), contents, hidden: search.found, masked: search.masked })
}

impl Search<'_> {
    /// Checks the files of one directory, and returns the directories in it that are to be searched too.
    fn list(&mut self, directory: &Path, depth: usize) -> Vec<PathBuf> {
        self.stamps.add(directory);
        let (is_own, is_prefix) = (self.contents == Contents::Own, directory.join("bin").is_dir());
        let mut below_root = directory.ancestors().take_while(|above| *above != self.root);
        let has_users_text = is_own
            || depth == 0
            || is_prefix
            || self.contents == Contents::Software
                && depth == 1
                && is_one_of(directory, &["bin", "lib"])
            || below_root.any(|above| is_one_of(above, &SETTINGS_DIRECTORIES));
        let mut next = Vec::new();
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            let (path, Ok(file)) = (entry.path(), entry.metadata()) else { continue };
            // Installers leave private directories behind by chance.
            let is_private = is_own && self.modes_tell && file.mode() & 0o055 == 0;
            if !file.is_dir() {
                self.check(path, &file, has_users_text);
            } else if is_prefix && path.ends_with(DATA_DIRECTORY) || is_private {
                self.found.push(path);
            } else if self.should_enter(&path, depth, is_prefix) && !directory.ends_with(".git") {
                next.push(path);
            }
        }
        for path in ACTIVATION_FILES.iter().filter(|_| is_prefix).map(|name| directory.join(name)) {
            // The file may be made later.
            path.parent().into_iter().for_each(|above| self.stamps.add(above));
            path.symlink_metadata()
                .into_iter()
                .for_each(|file| self.check(path.clone(), &file, true));
        }
        next
    }

    fn should_enter(&self, path: &Path, depth: usize, is_in_prefix: bool) -> bool {
        let is_in_libraries = || path.parent().is_some_and(|above| is_one_of(above, &INSTALLED));
        match self.contents {
            Contents::Own => !is_one_of(path, &DEPENDENCIES),
            Contents::Software if depth == 0 && path.ends_with("lib") => true,
            _ if depth >= MAX_DEPTH || is_one_of(path, &INSTALLED) || is_in_libraries() => false,
            _ => depth == 0 || !is_in_prefix || is_one_of(path, &SETTINGS_DIRECTORIES),
        }
    }

    /// `may_be_users` says that the file is read even if its name is not that of a key file.
    fn check(&mut self, path: PathBuf, file: &Metadata, may_be_users: bool) {
        let is_private = self.modes_tell && file.mode() & 0o155 == 0 && file.len() > 0;
        if file.is_symlink() {
            return;
        } else if !file.is_file() || is_private || is_one_of(&path, &TOKEN_FILES) {
            // A socket or a pipe would lead to a program outside.
            return self.found.push(path);
        }
        let by_name = keyfile::kind_of(&path);
        let as_text = (may_be_users && script::is_text(&path)).then_some(Kind::AGENT_TEXT);
        if as_text.is_some() || by_name.is_some_and(|kind| !kind.is_common_name()) {
            self.stamps.add(&path);
        }
        let holds_keys = |kind: Kind| match paths::read(&path, 1)
            .ok()
            .filter(|_| file.len() <= Classifier::max_bytes(kind))
        {
            Some(bytes) => {
                !bytes.starts_with(b"\x7fELF") && keyfile::keys_in(kind, &bytes).is_some()
            }
            None => !kind.is_common_name(),
        };
        if !by_name.into_iter().chain(as_text).any(holds_keys) {
            return;
        }
        // A tool may not start with its settings emptied. Maven's come with sample passwords.
        let settings =
            by_name.filter(|kind| self.contents > Contents::Own && !kind.is_common_name());
        match settings.and_then(|kind| without_keys(&path, [Some(kind), as_text])) {
            Some(text) => self.masked.push((path, text)),
            None => self.found.push(path),
        }
    }
}

/// `None` if nothing of the file is left.
fn without_keys(path: &Path, kinds: [Option<Kind>; 2]) -> Option<String> {
    let mask = |bytes: Vec<u8>, kind| keyfile::mask(kind, &bytes, &OnePlaceholder).unwrap_or(bytes);
    let bytes = kinds.into_iter().flatten().fold(paths::read(path, 1).ok()?, mask);
    String::from_utf8(bytes).ok().filter(|text| !text.is_empty())
}

fn is_one_of(path: &Path, names: &[&str]) -> bool {
    names.iter().any(|name| path.ends_with(name))
}
