//! Prepares the user's own programs to run on the host, such as a command that prints a secret.
//!
//! Such a program runs outside any sandbox, with the user's rights. So neither the program, nor a
//! script that its arguments name, nor a library that it loads may be a file that a sandbox could
//! have written.

use std::env::{self, JoinPathsError};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::paths;
use common::text::escape_path;
use nix::unistd::{AccessFlags, access};

use crate::project::Project;

/// A variable with a list of paths from which any program takes code or trust, as from `PATH`.
struct SearchList {
    variable: &'static str,
    separators: &'static [u8],
    /// Whether the entries are libraries. The loader looks a bare library name up in the system's
    /// directories, whereas a relative directory would start at the current one.
    holds_libraries: bool,
}

const SEARCH_LISTS: [SearchList; 5] = [
    SearchList { variable: "LD_AUDIT", separators: b":", holds_libraries: true },
    SearchList { variable: "LD_PRELOAD", separators: b": ", holds_libraries: true },
    SearchList { variable: "LD_LIBRARY_PATH", separators: b":;", holds_libraries: false },
    SearchList { variable: "GCONV_PATH", separators: b":", holds_libraries: false },
    SearchList { variable: "SSL_CERT_DIR", separators: b":", holds_libraries: false },
];

/// Why a program is not run on the host. The caller names the program.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum HostCommandError {
    #[error("it is not on PATH, leaving out the directories that a sandbox can write")]
    NotOnPath,
    #[error(
        "it names {}, and a sandbox can write {}, in this run or an earlier one\n\
         keep the program and its scripts where no sandbox writes, such as ~/.local/bin",
        escape_path(.path),
        escape_path(.writable)
    )]
    Tainted { path: PathBuf, writable: PathBuf },
    #[error(transparent)]
    SearchPath(#[from] JoinPathsError),
}

/// Builds a command that runs `program` in `/`, with search paths that lead to nothing that a
/// sandbox could write. `writable` is what this run can write besides the workspace.
pub fn command(
    project: &Project,
    writable: &[PathBuf],
    program: &Path,
    arguments: &[String],
) -> Result<Command, HostCommandError> {
    let is_clean =
        |path: &Path| path.is_absolute() && tainted_by(project, writable, path).is_none();
    let host_path = env::var_os("PATH").unwrap_or("/usr/bin:/bin".into());
    let search = Vec::from_iter(env::split_paths(&host_path).filter(|path| is_clean(path)));
    let program = find_program(program, &search).ok_or(HostCommandError::NotOnPath)?;
    refuse_tainted(project, writable, paths_in(project, arguments).chain([program.clone()]))?;

    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir("/")
        .env("PATH", env::join_paths(search)?)
        .env("PWD", "/")
        .env_remove("OLDPWD");
    for list in &SEARCH_LISTS {
        list.keep_clean_entries(&mut command, is_clean)?;
    }
    Ok(command)
}

/// Fails if a sandbox could have written one of the files.
pub fn refuse_tainted(
    project: &Project,
    writable: &[PathBuf],
    files: impl IntoIterator<Item = PathBuf>,
) -> Result<(), HostCommandError> {
    for path in files {
        if let Some(writable) = tainted_by(project, writable, &path) {
            return Err(HostCommandError::Tainted { path, writable });
        }
    }
    Ok(())
}

/// The directory through which a sandbox, in this run or an earlier one, could have changed the
/// file at `path` or a symbolic link on the way to it.
pub fn tainted_by(project: &Project, writable: &[PathBuf], path: &Path) -> Option<PathBuf> {
    let (resolved, _) = paths::resolve_partly(path);
    let mut steps = resolved.links.iter().map(|(link, _)| link).chain([&resolved.real]);
    steps.find_map(|step| project.writable_by_a_sandbox(step, writable).map(Path::to_owned))
}

fn find_program(program: &Path, search: &[PathBuf]) -> Option<PathBuf> {
    if program.is_absolute() {
        return Some(program.into());
    }
    let is_executable = |path: &PathBuf| path.is_file() && access(path, AccessFlags::X_OK).is_ok();
    search.iter().map(|directory| directory.join(program)).find(is_executable)
}

/// Everything in the arguments that may be the path of a script. An argument can also be a line of
/// shell or `--option=path`, so each word in it counts too.
pub fn paths_in(project: &Project, arguments: &[String]) -> impl Iterator<Item = PathBuf> {
    let ends_word = |c: char| c.is_whitespace() || "'\";&|<>()=`".contains(c);
    let words = arguments.iter().flat_map(move |argument| argument.split(ends_word));
    let candidates = arguments.iter().map(String::as_str).chain(words);
    candidates.filter(|word| word.contains('/')).map(|word| {
        let word = word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
        project.absolute(Path::new(&word), Path::new("/"))
    })
}

impl SearchList {
    fn keep_clean_entries(
        &self,
        command: &mut Command,
        is_clean: impl Fn(&Path) -> bool,
    ) -> Result<(), JoinPathsError> {
        let Some(list) = env::var_os(self.variable) else { return Ok(()) };
        let is_safe = |entry: &&OsStr| {
            let is_bare_name = !entry.is_empty() && !entry.as_bytes().contains(&b'/');
            self.holds_libraries && is_bare_name || is_clean(entry.as_ref())
        };
        let entries = list.as_bytes().split(|byte| self.separators.contains(byte));
        let (kept, dropped): (Vec<_>, Vec<_>) = entries.map(OsStr::from_bytes).partition(is_safe);
        if kept.is_empty() {
            command.env_remove(self.variable);
        } else if !dropped.is_empty() {
            command.env(self.variable, env::join_paths(kept)?);
        }
        Ok(())
    }
}
