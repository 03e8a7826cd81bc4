//! Proposes the file grants that a run lacked, for `sandbox policy suggest`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use common::text::{escape, listed, plural};
use launcher::Access;
use lens::{Body, FileEvent, Need, Process};
use policy::{Project, RunSpec, Secret, Source};

use crate::review::is_executed_unasked;
use crate::verdict::{fails_outside_too, may_exist};
use crate::view::View;

/// From this many paths in one directory, the directory is proposed.
const MANY: usize = 4;
const MOST_PATHS: usize = 10_000;
const KEY_WORDS: [&str; 9] =
    [".env", ".p12", ".pem", "credential", "id_", "key", "passw", "secret", "token"];
const RUNTIME_PLACES: [&str; 2] = ["/run", "/var/run"];
/// Where keys usually lie, in the home.
const KEY_PLACES: [&str; 20] = [
    ".aws",
    ".azure",
    ".cargo/credentials.toml",
    ".claude",
    ".claude.json",
    ".codex",
    ".config/gcloud",
    ".config/gh",
    ".docker",
    ".gemini",
    ".git-credentials",
    ".gnupg",
    ".kube",
    ".local/share/keyrings",
    ".netrc",
    ".npmrc",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".ssh",
];

#[derive(Default)]
pub struct Grants(BTreeMap<(Need, PathBuf), Attempts>);

#[derive(Default)]
struct Attempts {
    count: u64,
    programs: BTreeSet<String>,
}

impl Grants {
    pub fn count(&mut self, body: Body) {
        let (Body::File(FileEvent { needs: Some(need), path, count, actor, .. })
        | Body::Process(Process { needs: Some(need), path, count, actor, .. })) = body
        else {
            return;
        };
        if self.0.len() < MOST_PATHS {
            let attempts = Attempts {
                count: count.unwrap_or(1),
                programs: actor.process.into_iter().collect(),
            };
            self.0.entry((need, path.into())).or_default().add(attempts);
        }
    }

    /// TOML, without what the policy grants by now. What would hand over keys or the host is only a
    /// comment.
    pub fn propose(self, spec: &RunSpec) -> Result<String> {
        let (project, policy) = (spec.project(), spec.policy());
        if self.0.is_empty() {
            return Ok(String::new());
        }
        let view = View::new(spec)?;
        let is_lacking = |need: Need, path: &Path| match need {
            Need::Read => view.access(path).is_none(),
            Need::Write => view.access(path) != Some(Access::Write) && !fails_outside_too(path),
            Need::Unhide => !policy.unhide.iter().any(|pattern| pattern.takes_in(path)),
        };
        let mut lacking: Vec<_> =
            self.0.into_iter().filter(|((need, path), _)| is_lacking(*need, path)).collect();
        lacking
            .retain(|((_, path), _)| project.state.refuse_own(path).is_ok() && path.is_absolute());
        // No grant would show a secret's source.
        let is_source = |path: &PathBuf| {
            let is_it =
                |secret: &Secret| matches!(&secret.source.value, Source::File(own) if own == path);
            policy.secrets.values().any(is_it) || policy.token_files.contains(path)
        };
        lacking.retain(|((_, path), _)| !is_source(path) && !is_socket(path));
        let mut siblings = BTreeMap::<_, usize>::new();
        for ((need, path), _) in &lacking {
            *siblings.entry((*need, path.parent().map(Path::to_owned))).or_default() += 1;
        }
        let mut grants = BTreeMap::<_, Attempts>::new();
        for ((need, path), attempts) in lacking {
            let has_many = siblings[&(need, path.parent().map(Path::to_owned))] >= MANY;
            // Only what exists can be granted.
            let is_wanted = |parent: &&Path| {
                need != Need::Unhide
                    && (has_many || !may_exist(&path))
                    && danger(project, need, parent).is_none()
            };
            let parent =
                path.parent().filter(is_wanted).filter(|_| danger(project, need, &path).is_none());
            grants.entry((need, parent.unwrap_or(&path).to_owned())).or_default().add(attempts);
        }
        let mut text = String::new();
        for (need, key) in [(Need::Read, "read"), (Need::Write, "write"), (Need::Unhide, "unhide")]
        {
            let own = grants.iter().filter(|((own, _), _)| *own == need);
            let lines: String =
                own.map(|((_, path), attempts)| line(project, need, path, attempts)).collect();
            text.extend((!lines.is_empty()).then(|| format!("{key} = [\n{lines}]\n")));
        }
        Ok(if text.is_empty() { text } else { format!("[filesystem]\n{text}") })
    }
}

impl Attempts {
    fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.programs
            .extend(other.programs.into_iter().take(MANY.saturating_sub(self.programs.len())));
    }
}

fn line(project: &Project, need: Need, path: &Path, attempts: &Attempts) -> String {
    let in_workspace = project.workspace.as_ref().and_then(|top| path.strip_prefix(top).ok());
    let written = match (in_workspace, path.strip_prefix(&project.home.real)) {
        (Some(rest), _) => Path::new(".").join(rest),
        (_, Ok(rest)) => Path::new("~").join(rest),
        _ => path.to_owned(),
    };
    let quoted = common::text::json_for_terminals(
        &serde_json::Value::from(written.to_string_lossy()).to_string(),
    );
    let by = (!attempts.programs.is_empty())
        .then(|| format!(" by {}", listed(&Vec::from_iter(&attempts.programs))));
    let remark = escape(&(plural(attempts.count, "attempt") + &by.unwrap_or_default()));
    let is_missing = need == Need::Write && !may_exist(path);
    match danger(project, need, path).or(is_missing.then_some("it must exist to be granted")) {
        Some(why) => format!("  # {quoted},  # {remark}; left out, as {why}\n"),
        None => format!("  {quoted},  # {remark}\n"),
    }
}

fn danger(project: &Project, need: Need, path: &Path) -> Option<&'static str> {
    let home = &project.home.real;
    let overlaps = |place: PathBuf| path.starts_with(&place) || place.starts_with(path);
    let top = path.strip_prefix(home).ok().and_then(|rest| rest.iter().next());
    // Package managers run what they have cached, as shells and editors run their settings.
    let is_settings =
        top.is_some_and(|top| top.as_encoded_bytes().starts_with(b".") || top == "go");
    if home.starts_with(path) || path.parent().and_then(Path::parent).is_none() && path.is_dir() {
        Some("it holds too much")
    } else if RUNTIME_PLACES.iter().any(|place| path.starts_with(place)) || holds_socket(path) {
        Some("a socket there would let the command use a program outside")
    } else if need == Need::Unhide
        || looks_secret(path)
        || KEY_PLACES.iter().any(|place| overlaps(home.join(place)))
    {
        Some("it may hold keys")
    } else if need == Need::Write
        && (is_executed_unasked(path) || is_on_the_path(path) || overlaps(home.join("bin")))
    {
        Some("the host executes what is there")
    } else if need == Need::Write && is_settings {
        Some("your programs may execute what is there")
    } else {
        None
    }
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.file_type().is_socket())
}

fn holds_socket(directory: &Path) -> bool {
    common::paths::entries(directory).take(MOST_PATHS).any(|entry| is_socket(&entry))
}

/// By its name, or because only its owner may read it.
fn looks_secret(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let is_private = |file: Metadata| file.is_file() && file.mode() & 0o044 == 0;
    KEY_WORDS.iter().any(|word| name.contains(word))
        || path.symlink_metadata().is_ok_and(is_private)
}

fn is_on_the_path(path: &Path) -> bool {
    let search = std::env::var_os("PATH").unwrap_or_default();
    let mut places = std::env::split_paths(&search).filter(|place| place.is_absolute());
    places.any(|place| place.starts_with(path) || path.starts_with(place))
}
