//! Says how much around a program belongs to it, by the layout that installed software has.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};
use policy::Project;
use policy::system::{KEY_PATHS, SCRATCH, SYSTEM};

use super::findings::Contents;
use super::script;
use crate::grant::NEVER_GRANTED;

/// The directory above one of these is the program's *prefix*.
const PROGRAM_DIRECTORIES: [&str; 3] = ["bin", "sbin", "libexec"];
/// Only an installer makes all the files of one of these lists: conda, venv, Homebrew, Go, .NET, RubyGems,
/// a JDK's, Composer and Google Cloud's.
const INSTALLER_MARKERS: [&[&str]; 9] = [
    &["conda-meta"],
    &["pyvenv.cfg"],
    &["Cellar"],
    &["pkg/tool", "VERSION"],
    &["host/fxr"],
    &["specifications", "gems"],
    &["lib/jvm.cfg"],
    &["autoload.php", "composer"],
    &[".install", "platform"],
];
/// Any other installation has libraries, and no directory but these. A prefix that has others is the
/// user's own, as `~/work` is, or holds a tool's logins and caches, as `~/.cargo` does.
const SOFTWARE_DIRECTORIES: [&str; 20] = [
    "bin", "boot", "conf", "doc", "docs", "etc", "include", "init.d", "jre", "legal", "lib",
    "lib32", "lib64", "libexec", "licenses", "man", "plugins", "sbin", "share", "var",
];
/// What a program gets of a prefix that cannot be shown whole.
const LIBRARIES: [&str; 4] = ["lib", "lib64", "libexec", "pyvenv.cfg"];
/// A script in one of these needs the packages beside its own.
const PACKAGE_DIRECTORIES: [&str; 2] = ["node_modules", ".pnpm"];
/// The directories in the home that all programs share.
const SHARED_IN_HOME: [&str; 4] = [".cache", ".config", ".local/share", ".local/state"];

/// What is known of the host, for judging its directories. All paths are real.
pub struct Layout<'a> {
    project: &'a Project,
    /// What this run can write.
    writable: &'a [PathBuf],
    /// The answers of [`Layout::is_writable`] so far, since each costs a system call.
    known: RefCell<HashMap<PathBuf, bool>>,
    /// The directories that hold credentials or everybody's data, once they have been needed.
    guarded: OnceCell<Vec<PathBuf>>,
}

/// A path to show.
pub struct Part {
    pub path: PathBuf,
    pub contents: Contents,
}

impl<'a> Layout<'a> {
    pub fn new(project: &'a Project, writable: &'a [PathBuf]) -> Self {
        Self { project, writable, known: RefCell::default(), guarded: OnceCell::new() }
    }

    pub fn home(&self) -> &Path {
        &self.project.state.home
    }

    /// Whether this run can write `path`, or an earlier one could. A read-only workspace counts too,
    /// since nothing in it is trusted.
    pub fn is_writable(&self, path: &Path) -> bool {
        if let Some(answer) = self.known.borrow().get(path) {
            return *answer;
        }
        let state = &self.project.state;
        let answer = self.writable.iter().chain(&self.project.workspace).any(|grant| grant == path)
            || path == state.private_homes()
            || path.parent().is_some_and(|parent| self.is_writable(parent))
            || paths::exists(&state.writable_record(path));
        self.known.borrow_mut().insert(path.into(), answer);
        answer
    }

    /// The first link on the way, or else the file itself, that a sandbox could have written.
    pub fn first_writable<'b>(&self, path: &'b Resolved) -> Option<&'b Path> {
        let mut links = path.links.iter().map(|(link, _)| link.as_path());
        let planted = links.find(|link| link.parent().is_some_and(|above| self.is_writable(above)));
        planted.or(self.is_writable(&path.real).then_some(&path.real))
    }

    /// False for a path that no grant could show either, such as one in sandbox's own state.
    pub fn can_be_granted(&self, path: &Path) -> bool {
        !NEVER_GRANTED.iter().any(|top| path.starts_with(top))
            && self.project.state.refuse_reserved(path).is_ok()
    }

    /// False for the home, and for a directory that holds credentials or many programs' data.
    pub fn may_show(&self, directory: &Path) -> bool {
        let guarded = self.guarded.get_or_init(|| {
            let state = &self.project.state;
            let in_home = KEY_PATHS.iter().chain(&SHARED_IN_HOME).map(|name| state.home.join(name));
            let all =
                in_home.chain(state.reserved_directories.clone()).chain(SCRATCH.map(Into::into));
            // Dotfiles are often links, and both ends count.
            let real_home = self.project.home.real.join(".config");
            let all = all.chain(paths::from_variable("XDG_RUNTIME_DIR"));
            all.flat_map(|path| [paths::resolve_partly(&path).0.real, path])
                .chain([real_home])
                .collect()
        });
        !guarded.iter().any(|path| path.starts_with(directory))
    }

    /// Whether `directory` may be shown with all that is in it, programs or not. A checkout is one of the
    /// user's projects, unless it lies in a hidden directory, as those of version managers do.
    pub fn may_show_whole(&self, directory: &Path) -> bool {
        let is_project = !is_hidden(directory) && self.is_in_checkout(directory);
        self.may_show(directory) && !is_project && directory.iter().count() > 2
    }

    fn is_in_checkout(&self, directory: &Path) -> bool {
        let mut below_home =
            directory.ancestors().take_while(|above| *above != self.project.home.real);
        below_home.any(|above| paths::exists(&above.join(".git")))
    }

    /// What the programs in `directory` need around them. It is empty if they stand alone.
    pub fn parts_for(&self, directory: &Path) -> Vec<Part> {
        let part = |path: &Path, contents| Part { path: path.into(), contents };
        let is_packages =
            |above: &&Path| PACKAGE_DIRECTORIES.iter().any(|name| above.ends_with(name));
        if let Some(packages) = directory.ancestors().filter(is_packages).last() {
            let whole = self.may_show(packages).then(|| part(packages, Contents::Installed));
            return Vec::from_iter(whole);
        }
        let prefix = prefix_of(directory).unwrap_or(directory);
        let contents = self.contents_of(prefix);
        // Software that has no `bin` is compiled. Scripts beside a `lib` are the user's.
        let are_own_scripts = prefix == directory
            && contents == Contents::Software
            && paths::entries(directory).any(|path| script::is_script(&path));
        if contents != Contents::Own && !are_own_scripts && self.may_show_whole(prefix) {
            return vec![part(prefix, contents)];
        } else if prefix == directory && !are_own_scripts || !self.may_show(directory) {
            return Vec::new();
        }
        let libraries = LIBRARIES.iter().map(|name| prefix.join(name)).filter(|path| {
            let is_real = path.symlink_metadata().is_ok_and(|file| !file.is_symlink());
            is_real
                && path != directory
                && !self.project.home.real.starts_with(prefix)
                && self.may_show(path)
        });
        let of_libraries = match contents {
            Contents::Installed => contents,
            _ if are_own_scripts || self.is_in_checkout(prefix) => Contents::Own,
            _ => Contents::Software,
        };
        let programs = (!are_own_scripts).then(|| part(directory, Contents::Own));
        programs.into_iter().chain(libraries.map(|path| part(&path, of_libraries))).collect()
    }

    /// A marker that a sandbox could have made does not count, or one run could widen the next.
    fn contents_of(&self, prefix: &Path) -> Contents {
        let has = |name: &&str| {
            let path = prefix.join(name);
            paths::exists(&path) && !self.is_writable(&path)
        };
        let is_software = |path: PathBuf| {
            !path.is_dir() || SOFTWARE_DIRECTORIES.iter().any(|name| path.ends_with(name))
        };
        if INSTALLER_MARKERS.iter().any(|names| names.iter().all(has)) {
            Contents::Installed
        } else if LIBRARIES.iter().any(has) && paths::entries(prefix).all(is_software) {
            Contents::Software
        } else {
            Contents::Own
        }
    }
}

/// The directory above a directory of programs such as `bin`.
pub fn prefix_of(directory: &Path) -> Option<&Path> {
    directory.parent().filter(|_| PROGRAM_DIRECTORIES.iter().any(|name| directory.ends_with(name)))
}

/// Whether every sandbox sees the real `path`.
pub fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|system| path.starts_with(system))
}

/// Whether `path` lies in a directory whose name starts with a dot.
pub fn is_hidden(path: &Path) -> bool {
    path.iter().any(|name| name.as_encoded_bytes().starts_with(b"."))
}
