//! Follows each program of a directory through its links, its interpreter and the program that it wraps.
//!
//! Nothing is run. The way ends at the first path that a sandbox could have written.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use common::paths::{self, Resolved};

use super::findings::{Cause, Contents, Findings, Missing, Stamps};
use super::layout::{Layout, Part, is_hidden, is_system, prefix_of};
use super::script::{self, Script};
use super::{credentials, settings, stubs};

/// How many wrappers and interpreters may follow each other.
const MAX_DEPTH: usize = 4;
/// Each program that is shown alone costs a mount.
const MAX_SINGLE_PROGRAMS: usize = 100;
/// How much of a version manager's directory is searched for the programs of its shims.
const MAX_MANAGER_ENTRIES: usize = 20_000;
/// A wrapper hands these to an interpreter, so they need not be executable.
const CODE_EXTENSIONS: [&str; 7] = ["cjs", "jar", "js", "mjs", "phar", "py", "rb"];

/// A package manager in an installation, and the file to which it may write a token during the run.
const LIVE_TOKEN_FILES: [(&str, &str); 2] = [("bin/npm", "etc/npmrc"), ("bin/pip", "pip.conf")];

/// Why a program is left out, and the path that the user could grant.
type Refusal = (Cause, PathBuf);

struct Scanner<'a> {
    layout: &'a Layout<'a>,
    directory: &'a Path,
    roots: BTreeMap<PathBuf, Contents>,
    links: BTreeMap<PathBuf, PathBuf>,
    scripts_with_tokens: BTreeSet<PathBuf>,
    /// The directories whose parts have been added.
    seen: BTreeSet<PathBuf>,
    /// The outcome for each interpreter and wrapped program, which many scripts share.
    followed: HashMap<PathBuf, Result<(), Refusal>>,
    single_count: usize,
    stamps: Stamps,
}

/// Scans a real directory that no sandbox could write.
pub fn directory(layout: &Layout<'_>, directory: &Path) -> (Findings, Stamps) {
    let (roots, links, scripts_with_tokens, seen, followed, stamps) = Default::default();
    let mut scanner = Scanner {
        layout,
        directory,
        roots,
        links,
        scripts_with_tokens,
        seen,
        followed,
        single_count: 0,
        stamps,
    };
    scanner.stamps.add(directory);
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let entries = BTreeMap::from_iter(
        entries.flat_map(|entry| Some((entry.file_name(), entry.file_type().ok()?))),
    );
    let is_notable = |name: &&str| entries.contains_key(&OsString::from(name));
    let notable = stubs::names_with_hints().chain([settings::MISE]).filter(is_notable);
    let mut findings =
        Findings { notable: notable.map(String::from).collect(), ..Findings::default() };

    let has_shims = !is_system(directory) && scanner.show_manager(&entries);
    // The system's package manager installs no script that needs the user's files.
    let is_packaged = is_system(directory) && !directory.starts_with("/usr/local");
    for (name, _) in
        entries.iter().filter(|(_, kind)| kind.is_symlink() || kind.is_file() && !is_packaged)
    {
        if let Err((cause, path)) = scanner.follow(&directory.join(name), 0) {
            findings.missing.push(Missing { name: name.clone(), cause, path });
        }
    }
    findings.has_shims = has_shims || directory.ends_with("shims");
    scanner.finish(findings)
}

impl Scanner<'_> {
    /// A shim chooses its program as it starts, among the versions beside its own directory. So if these
    /// are shims, the directory above is shown.
    fn show_manager<T>(&mut self, entries: &BTreeMap<OsString, T>) -> bool {
        let are_shims = self.directory.ends_with("shims")
            || is_hidden(self.directory)
                && entries.keys().any(|name| name.as_encoded_bytes().ends_with(b"-shim"));
        let Some(top) =
            self.directory.parent().filter(|top| are_shims && self.layout.may_show_whole(top))
        else {
            return false;
        };
        self.stamps.add(top);
        let mut queue =
            VecDeque::from_iter(paths::entries(top).filter(|path| path != self.directory));
        for _ in 0..MAX_MANAGER_ENTRIES {
            let Some(path) = queue.pop_front() else { break };
            let is_in_version =
                || path.strip_prefix(top).is_ok_and(|rest| rest.iter().any(is_version));
            if path.file_name().is_some_and(|name| entries.contains_key(name))
                && is_in_version()
                && is_executable(&path)
                && !self.layout.is_writable(&path)
            {
                self.roots.insert(top.into(), Contents::Installed);
                return true;
            } else if !path.is_symlink() && !path.ends_with(".git") {
                queue.extend(paths::entries(&path));
            }
        }
        false
    }

    fn follow(&mut self, path: &Path, depth: usize) -> Result<(), Refusal> {
        let Ok(resolved) = paths::resolve(path) else { return Ok(()) };
        let real = &resolved.real;
        self.stamp_links(&resolved);
        if real.ends_with("snap") && path.starts_with("/snap") {
            return Err((Cause::Snap, path.into()));
        }
        let stays_in_system =
            is_system(real) && resolved.links.iter().all(|(link, _)| is_system(link));
        if stays_in_system && !real.starts_with("/usr/local/bin") {
            return Ok(());
        } else if let Some(step) =
            self.layout.first_writable(&resolved).filter(|_| depth == 0 || paths::exists(real))
        {
            return if stays_in_system { Ok(()) } else { Err((Cause::Writable, step.into())) };
        }
        let is_code = || {
            let has_ending = real
                .extension()
                .is_some_and(|ending| CODE_EXTENSIONS.iter().any(|code| ending == *code));
            depth > 0 && has_ending && real.is_file()
        };
        if !is_executable(real) && !is_code() {
            // It may be installed, or be made executable, later.
            if !real.is_dir() && !self.is_in_software(real) {
                self.stamps.add(real);
            }
            return Ok(());
        } else if !is_system(real) {
            self.show(real, depth)?;
        }
        self.add_links(&resolved);
        match Script::read(real).filter(|_| depth < MAX_DEPTH) {
            Some(script) => self.follow_script(real, &script, depth),
            None => Ok(()),
        }
    }

    fn follow_script(&mut self, real: &Path, script: &Script, depth: usize) -> Result<(), Refusal> {
        if !self.is_in_software(real) {
            self.stamps.add(real);
            if !is_system(real) && script.may_hold_token() {
                self.scripts_with_tokens.insert(real.into());
                return Err((Cause::MayHoldToken, real.into()));
            }
        }
        let delegates = script.delegates(real.parent().unwrap_or(real), self.layout.home());
        if !delegates.is_empty() && self.root_of(real) != Some(Contents::Installed) {
            self.stamps.add(real);
        }
        for path in script.interpreters().chain(delegates) {
            if !self.followed.contains_key(&path) {
                let outcome = self.follow(&path, depth + 1);
                self.followed.insert(path.clone(), outcome);
            }
            self.followed[&path].clone()?;
        }
        Ok(())
    }

    /// Shows a program with what it needs around it, or else alone.
    fn show(&mut self, real: &Path, depth: usize) -> Result<(), Refusal> {
        let directory = real.parent().unwrap_or(real);
        self.show_parts(directory);
        if self.root_of(real).is_some() {
            return Ok(());
        } else if depth == 0 && !script::is_program(real) {
            let is_document = real.extension().is_some();
            return if is_document { Ok(()) } else { Err((Cause::NoInterpreter, real.into())) };
        } else if self.single_count >= MAX_SINGLE_PROGRAMS {
            return Err((Cause::TooMany, directory.into()));
        }
        self.single_count += 1;
        self.stamps.add(real);
        self.roots.insert(real.into(), Contents::Own);
        Ok(())
    }

    fn show_parts(&mut self, directory: &Path) {
        if self.is_in_software(directory) || !self.seen.insert(directory.into()) {
            return;
        }
        let mut parts = self.layout.parts_for(directory);
        if parts.is_empty() && directory == self.directory && self.has_only_programs() {
            parts.push(Part { path: directory.into(), contents: Contents::Own });
        }
        // A prefix can gain a `lib`. The home changes all the time, and is no prefix.
        if let Some(prefix) =
            prefix_of(directory).filter(|prefix| !self.layout.home().starts_with(prefix))
        {
            self.stamps.add(prefix);
        }
        for Part { path, contents } in parts {
            if !self.layout.is_writable(&path) {
                self.roots.insert(path, contents);
            }
        }
    }

    fn has_only_programs(&self) -> bool {
        let is_program =
            |path: PathBuf| path.is_symlink() || is_executable(&path) && script::is_program(&path);
        self.layout.may_show(self.directory) && paths::entries(self.directory).all(is_program)
    }

    /// A link in a `bin` is part of an installation, as the `python` of a virtual environment is.
    fn add_links(&mut self, resolved: &Resolved) {
        for (link, target) in resolved.links.iter().filter(|(link, _)| !is_system(link)) {
            let directory = link.parent().unwrap_or(link);
            if directory == self.directory || prefix_of(directory).is_some() {
                self.show_parts(directory);
            }
            self.links.insert(link.clone(), target.clone());
        }
    }

    /// The links of the system and of an installation change together with their directories.
    fn stamp_links(&mut self, resolved: &Resolved) {
        for (link, _) in &resolved.links {
            let directory = link.parent().unwrap_or(link);
            if link.starts_with("/etc") {
                self.stamps.add(directory);
            } else if directory != self.directory
                && !link.starts_with("/usr")
                && !self.is_in_software(link)
            {
                self.stamps.add(link);
            }
        }
    }

    fn is_in_software(&self, path: &Path) -> bool {
        self.root_of(path) > Some(Contents::Own)
    }

    /// What the roots hold that `path` lies in, if there are any.
    fn root_of(&self, path: &Path) -> Option<Contents> {
        path.ancestors().filter_map(|above| self.roots.get(above).copied()).max()
    }

    fn finish(mut self, mut findings: Findings) -> (Findings, Stamps) {
        let is_within_root =
            |path: &Path| path.ancestors().skip(1).any(|above| self.roots.contains_key(above));
        for (path, &contents) in self
            .roots
            .iter()
            .filter(|(path, _)| !is_within_root(path) && self.layout.can_be_granted(path))
        {
            self.stamps.add(path);
            let Some(mut root) = credentials::find(path, contents, &mut self.stamps) else {
                continue;
            };
            root.hidden.extend(
                self.scripts_with_tokens.iter().filter(|script| script.starts_with(path)).cloned(),
            );
            let live =
                LIVE_TOKEN_FILES.iter().filter(|(manager, _)| paths::exists(&path.join(manager)));
            root.hidden.extend(live.map(|(_, file)| path.join(file)));
            findings.roots.push(root);
        }
        // The search can have hidden a program, which then needs a stub.
        for path in findings.roots.iter().flat_map(|root| &root.hidden) {
            let name = path.file_name().unwrap_or_default();
            let is_known = findings.missing.iter().any(|program| program.name == name);
            if path.parent() == Some(self.directory) && is_executable(path) && !is_known {
                let (name, path) = (name.into(), path.clone());
                findings.missing.push(Missing { name, cause: Cause::MayHoldToken, path });
            }
        }
        // A hidden prefix, such as `~/.cargo`, has a tool's logins. Nobody should be told to grant it.
        let lacks_prefix = |path: &&PathBuf| {
            let is_left_out = |prefix: &Path| !is_hidden(prefix) && self.layout.may_show(prefix);
            let above = prefix_of(path).or(path.parent().filter(|_| script::is_script(path)));
            !is_within_root(path) && above.is_some_and(is_left_out)
        };
        findings.without_prefix = self.roots.keys().filter(lacks_prefix).cloned().collect();
        let is_needed = |link: &Path| !is_within_root(link) && self.layout.can_be_granted(link);
        findings.links = self.links.into_iter().filter(|(link, _)| is_needed(link)).collect();
        (findings, self.stamps)
    }
}

/// Whether a name has a number with a dot in it, or is a number, as `3.13.1`, `temurin-21.0` and `22` are.
fn is_version(name: &OsStr) -> bool {
    let bytes = name.as_encoded_bytes();
    bytes.iter().all(u8::is_ascii_digit)
        || bytes.windows(2).any(|pair| pair[0].is_ascii_digit() && pair[1] == b'.')
}

fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}
