//! Says why a stray file is not safe to copy to the host.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use common::paths;

/// What a copy of a stray could do on the host.
pub enum Hazard {
    /// It is a repository, holds one or is a part of one. git would run its config and hooks.
    Repository,
    /// It is a link, or holds one that leads out of it. A grant of the copy would follow that link.
    Link {
        /// The link's path inside.
        path: PathBuf,
        /// Its target, as written.
        target: PathBuf,
    },
    /// A shell would look for commands in it, or in its directory.
    OnPath,
    /// It is a dotfile such as `.envrc`, or lies in a directory such as `.vscode`.
    Dotfile,
    /// It was not searched in full.
    Unknown,
}

impl Hazard {
    /// The hazard of any file at the path `below` the home or the temporary directory `top`.
    pub(super) fn of_place(top: &Path, below: &Path) -> Option<Self> {
        let has_name = |test: fn(&[u8]) -> bool| below.iter().any(|name| test(name.as_bytes()));
        let path = top.join(below);
        let is_searched = |directory: PathBuf| {
            let directory = paths::resolve_partly(&directory).0.real;
            directory.starts_with(&path) || path.parent() == Some(&directory)
        };
        let search_path = env::var_os("PATH").unwrap_or_default();
        // Many a `.profile` adds `~/bin` once it exists.
        let directories = env::split_paths(&search_path).chain([top.join("bin")]);
        if has_name(|name| name.ends_with(b".git")) {
            Some(Self::Repository)
        } else if directories.filter(|directory| directory.is_absolute()).any(is_searched) {
            Some(Self::OnPath)
        } else {
            has_name(|name| name.starts_with(b".")).then_some(Self::Dotfile)
        }
    }

    /// `None` if the link at `path` leads to another part of the directory `stray`.
    pub(super) fn of_link(stray: &Path, path: &Path, target: PathBuf) -> Option<Self> {
        let depth = path.strip_prefix(stray).map_or(0, |below| below.iter().count());
        let steps = || target.components().filter(|step| *step != Component::CurDir);
        let ups = steps().take_while(|step| *step == Component::ParentDir).count();
        // A later `..` could follow another link, and so lead anywhere.
        let is_inner =
            ups < depth && steps().skip(ups).all(|step| matches!(step, Component::Normal(_)));
        (!is_inner).then(|| Self::Link { path: path.into(), target })
    }
}
