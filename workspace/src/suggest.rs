//! Proposes the file grants that a run lacked, for `sandbox policy suggest`.
//!
//! The command chose the paths that it tried. So a grant that would hand it keys, or a way to run
//! code on the host, is proposed only as a comment.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use common::text::{comma_separated, escape, json_for_terminals, plural};
use launcher::GENERATED_DIR;
use lens::{Body, FileEvent, Need, Process};
use policy::system::KEY_PATHS;
use policy::{Project, RunSpec};

use crate::build::ViewError;
use crate::host_probe::{fails_outside_too, may_exist};
use crate::review::is_executed_unasked;
use crate::view::View;

/// With this many paths in one directory, the directory is proposed in their place.
const MIN_PATHS_TO_MERGE: usize = 4;
const MAX_PROGRAMS_PER_PATH: usize = 4;
const MAX_PATHS: usize = 10_000;
/// A file with one of these in its name may hold a key.
const KEY_WORDS: [&str; 9] =
    [".env", ".p12", ".pem", "credential", "id_", "key", "passw", "secret", "token"];
/// Where programs keep their sockets.
const RUNTIME_DIRECTORIES: [&str; 2] = ["/run", "/var/run"];

/// The blocked file operations of a run, by the grant that each of them needs.
#[derive(Default)]
pub struct MissingGrants(BTreeMap<(Need, PathBuf), Attempts>);

#[derive(Default)]
struct Attempts {
    count: u64,
    programs: BTreeSet<String>,
}

/// Why a grant is proposed only as a comment.
#[derive(Clone, Copy)]
enum Objection {
    TooWide,
    Socket,
    Keys,
    Executed,
    MayBeExecuted,
    Missing,
}

impl MissingGrants {
    /// Counts a logged event, if it says which grant it needs.
    pub fn count(&mut self, body: Body) {
        let (Body::File(FileEvent { needs: Some(need), path, count, actor, .. })
        | Body::Process(Process { needs: Some(need), path, count, actor, .. })) = body
        else {
            return;
        };
        if self.0.len() < MAX_PATHS {
            let attempts = Attempts {
                count: count.unwrap_or(1),
                programs: actor.process.into_iter().collect(),
            };
            self.0.entry((need, path.into())).or_default().add(attempts);
        }
    }

    /// Returns a `[filesystem]` table in TOML, without what the policy grants by now. The text is
    /// empty if nothing is left.
    pub fn propose(mut self, spec: &RunSpec) -> Result<String, ViewError> {
        if self.0.is_empty() {
            return Ok(String::new());
        }
        let view = View::new(spec)?;
        self.replace_stubs(&view);
        self.0.retain(|(need, path), _| would_help(spec, &view, *need, path));
        let grants = self.merged_into_directories(spec.project());

        let mut text = String::new();
        for (need, key) in [(Need::Read, "read"), (Need::Write, "write"), (Need::Unhide, "unhide")]
        {
            let of_kind = grants.iter().filter(|((kind, _), _)| *kind == need);
            let lines: String = of_kind
                .map(|((_, path), attempts)| line(spec.project(), need, path, attempts))
                .collect();
            if !lines.is_empty() {
                text += &format!("{key} = [\n{lines}]\n");
            }
        }
        Ok(if text.is_empty() { text } else { format!("[filesystem]\n{text}") })
    }

    /// A program that was not shown is logged under its stub's path. This puts in the path that it needs.
    fn replace_stubs(&mut self, view: &View) {
        let of_stubs =
            Vec::from_iter(self.0.extract_if(.., |(_, path), _| path.starts_with(GENERATED_DIR)));
        for (_, Attempts { count, programs }) in of_stubs {
            for name in programs {
                if let Some(path) = view.stubs.values().find_map(|stubs| stubs.grants.get(&name)) {
                    let attempts = Attempts { count, programs: [name].into() };
                    self.0.entry((Need::Read, path.clone())).or_default().add(attempts);
                }
            }
        }
    }

    /// Proposes a path's directory in its place if that has many such paths, or if the path does not
    /// exist and so cannot be granted. Neither may be one that there is an objection to.
    fn merged_into_directories(self, project: &Project) -> BTreeMap<(Need, PathBuf), Attempts> {
        let mut siblings = BTreeMap::<_, usize>::new();
        for (need, path) in self.0.keys() {
            *siblings.entry((*need, path.parent().map(Path::to_owned))).or_default() += 1;
        }
        let mut grants = BTreeMap::<_, Attempts>::new();
        for ((need, path), attempts) in self.0 {
            let has_many =
                siblings[&(need, path.parent().map(Path::to_owned))] >= MIN_PATHS_TO_MERGE;
            let parent = path.parent().filter(|parent| {
                need != Need::Unhide
                    && (has_many || !may_exist(&path))
                    && objection(project, need, parent).is_none()
                    && objection(project, need, &path).is_none()
            });
            grants.entry((need, parent.unwrap_or(&path).to_owned())).or_default().add(attempts);
        }
        grants
    }
}

impl Attempts {
    fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        let room = MAX_PROGRAMS_PER_PATH.saturating_sub(self.programs.len());
        self.programs.extend(other.programs.into_iter().take(room));
    }
}

/// Whether the policy still lacks a grant, and adding it would allow the operation. No grant shows
/// sandbox's state or a secret's source, and a socket takes another kind of grant.
fn would_help(spec: &RunSpec, view: &View, need: Need, path: &Path) -> bool {
    let is_lacking = match need {
        Need::Read => view.access(path).is_none(),
        Need::Write => !view.is_writable(path) && !fails_outside_too(path),
        Need::Unhide => !spec.policy().unhide.iter().any(|pattern| pattern.covers(path)),
    };
    is_lacking
        && path.is_absolute()
        && spec.project().state.refuse_reserved(path).is_ok()
        && !spec.policy().source_files().any(|source| source == path)
        && !spec.policy().dotenv_sources().any(|source| source == path)
        && !is_socket(path)
}

/// One entry of a list in TOML, with a comment on who tried the path.
fn line(project: &Project, need: Need, path: &Path, attempts: &Attempts) -> String {
    let in_workspace = project.workspace.as_ref().and_then(|top| path.strip_prefix(top).ok());
    let written = match (in_workspace, path.strip_prefix(&project.home.real)) {
        (Some(rest), _) => Path::new(".").join(rest),
        (_, Ok(rest)) => Path::new("~").join(rest),
        _ => path.to_owned(),
    };
    let quoted =
        json_for_terminals(&serde_json::Value::from(written.to_string_lossy()).to_string());
    let mut remark = plural(attempts.count, "attempt");
    if !attempts.programs.is_empty() {
        remark += &escape(&format!(" by {}", comma_separated(&Vec::from_iter(&attempts.programs))));
    }
    let is_missing = need == Need::Write && !may_exist(path);
    match objection(project, need, path).or(is_missing.then_some(Objection::Missing)) {
        Some(objection) => format!("  # {quoted},  # {remark}; left out, as {objection}\n"),
        None => format!("  {quoted},  # {remark}\n"),
    }
}

/// Why it would be dangerous to grant `path`, if it would.
fn objection(project: &Project, need: Need, path: &Path) -> Option<Objection> {
    let home = &project.home.real;
    let overlaps_in_home = |name: &str| overlap(path, &home.join(name));
    let is_top_level = path.parent().and_then(Path::parent).is_none();
    let name_in_home = path.strip_prefix(home).ok().and_then(|rest| rest.iter().next());
    // Package managers run what they have cached, as shells and editors run their settings.
    let is_settings_or_cache =
        name_in_home.is_some_and(|name| name.as_encoded_bytes().starts_with(b".") || name == "go");
    if home.starts_with(path) || is_top_level && path.is_dir() {
        Some(Objection::TooWide)
    } else if RUNTIME_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
        || holds_socket(path)
    {
        Some(Objection::Socket)
    } else if need == Need::Unhide
        || looks_secret(path)
        || KEY_PATHS.into_iter().any(overlaps_in_home)
    {
        Some(Objection::Keys)
    } else if need == Need::Write
        && (is_executed_unasked(path) || overlaps_search_path(path) || overlaps_in_home("bin"))
    {
        Some(Objection::Executed)
    } else if need == Need::Write && is_settings_or_cache {
        Some(Objection::MayBeExecuted)
    } else {
        None
    }
}

/// Whether either path is at or under the other.
fn overlap(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_socket())
}

fn holds_socket(directory: &Path) -> bool {
    common::paths::entries(directory).take(MAX_PATHS).any(|entry| is_socket(&entry))
}

/// Whether a file's name suggests a key, or only its owner may read it.
fn looks_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_private = |file: Metadata| file.is_file() && file.mode() & 0o044 == 0;
    KEY_WORDS.iter().any(|word| name.contains(word))
        || path.symlink_metadata().is_ok_and(is_private)
}

/// Whether `path` overlaps a directory of the host's `PATH`.
fn overlaps_search_path(path: &Path) -> bool {
    let search = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search)
        .any(|directory| directory.is_absolute() && overlap(path, &directory))
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooWide => "it holds too much",
            Self::Socket => "a socket there would let the command use a program outside",
            Self::Keys => "it may hold keys",
            Self::Executed => "the host executes what is there",
            Self::MayBeExecuted => "your programs may execute what is there",
            Self::Missing => "it must exist to be granted",
        })
    }
}
