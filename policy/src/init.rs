//! Drafts a first policy from what a project holds, for `sandbox init`.
//!
//! The project's files are not trusted, so a host that they name is allowed only if the user
//! accepts it.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use common::text::escape_path;
use common::{POLICY_FILE, paths};
use netpolicy::{Effect, Host, Rule};

use crate::applied_preset::AppliedPreset;
use crate::compile::{self, PolicyError};
use crate::model::{Files, Policy};
use crate::presets::registry::Url;
use crate::project::{Project, ProjectError};
use crate::trust::{self, TrustError};
use crate::warning::Warning;
use crate::{presets, settings};

/// Stands for every file with such a name, and for every `.txt` in a directory `requirements`.
const REQUIREMENTS: &str = "requirements*.txt";
/// The presets of package tools, each with the files that show that a project uses the tool.
const PRESET_MARKERS: [(&str, &[&str]); 3] = [
    ("cargo", &["Cargo.toml"]),
    ("npm", &["package.json"]),
    ("pip", &["Pipfile", "pyproject.toml", REQUIREMENTS, "setup.py"]),
];
/// Lock files, each with the words that mark the lines which say where a package comes from.
const LOCK_FILES: [(&str, &[&str]); 10] = [
    ("Cargo.lock", &["\"sparse+", "\"git+"]),
    ("Gemfile.lock", &["remote:"]),
    ("Pipfile.lock", &["\"url\""]),
    ("npm-shrinkwrap.json", &["\"resolved\""]),
    ("package-lock.json", &["\"resolved\""]),
    ("pnpm-lock.yaml", &["tarball:"]),
    ("poetry.lock", &["url ="]),
    (REQUIREMENTS, &["index-url", "--find-links", "-f ", "-i ", " @ "]),
    ("uv.lock", &["url =", "registry ="]),
    ("yarn.lock", &["resolved "]),
];
const MAX_LOCK_FILE_MEGABYTES: u64 = 64;
const MAX_OFFERED_HOSTS: usize = 20;

/// A first policy that has not been written yet.
pub struct Draft {
    /// Where it will be written.
    pub file: PathBuf,
    /// The presets for the project's package tools.
    pub presets: Vec<AppliedPreset>,
    /// The other hosts that the project's lock files name.
    pub hosts: Vec<LockedHost>,
    /// The lock files that could not be read, and the like.
    pub warnings: Vec<Warning>,
}

/// A host that a lock file fetches packages from.
pub struct LockedHost {
    /// Its name, with its port if it has one.
    pub host: String,
    /// The rules that would allow fetching from it.
    pub rules: Vec<String>,
    /// The kind of lock file, such as `package-lock.json`.
    pub lock_file: &'static str,
    /// Set this if the user accepts the host. Otherwise its rules are written as a comment.
    pub is_accepted: bool,
}

/// Why no first policy was written.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum InitError {
    #[error("{} exists already: edit it, or remove it first", escape_path(.0))]
    Exists(PathBuf),
    #[error("cannot write {}: {cause}", escape_path(.path))]
    Write { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Project(#[from] ProjectError),
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Trust(#[from] TrustError),
}

struct ProjectFile {
    /// The file's name as [`PRESET_MARKERS`] and [`LOCK_FILES`] spell it.
    kind: String,
    path: PathBuf,
}

impl Draft {
    /// Looks at the workspace's files. Fails if it has a policy already.
    pub fn new(project: &Project) -> Result<Self, InitError> {
        let workspace = project.require_workspace()?;
        let file = workspace.join(POLICY_FILE);
        if paths::exists(&file) {
            return Err(InitError::Exists(file));
        }
        let files = project_files(workspace);
        let mut policy = Policy::empty();
        for (name, markers) in PRESET_MARKERS {
            if files.iter().any(|file| markers.contains(&file.kind.as_str())) {
                policy.selected_presets.extend(presets::named(name));
            }
        }
        compile::presets::apply(&mut policy, project, &crate::Flags::default())
            .map_err(PolicyError::from)?;
        compile::validate(&policy)?;

        let mut warnings = Vec::new();
        let mut hosts = locked_hosts(&files, &mut warnings);
        hosts.retain(|_, (rules, _)| {
            !policy.network.allow.iter().any(|rule| rule.pattern().covers(rules[0].pattern()))
        });
        if hosts.len() > MAX_OFFERED_HOSTS {
            let (found, offered) = (hosts.len(), MAX_OFFERED_HOSTS);
            warnings.push(Warning::TooManyLockedHosts { found, offered });
        }
        let hosts = hosts.into_iter().take(MAX_OFFERED_HOSTS).map(|(host, (rules, lock_file))| {
            let rules = rules.iter().map(Rule::to_string).collect();
            LockedHost { host, rules, lock_file, is_accepted: false }
        });
        Ok(Self { file, presets: policy.presets, hosts: hosts.collect(), warnings })
    }

    /// Writes the policy file, and trusts it.
    pub fn write(&self, project: &Project) -> Result<(), InitError> {
        let (path, text) = (&self.file, self.text());
        let files = Files::from([(path.clone(), text.clone().into())]);
        let policy = compile::load(project, path, files)?;
        paths::create(path, text.as_bytes(), 0o644)
            .map_err(|cause| InitError::Write { path: path.clone(), cause })?;
        Ok(trust::accept(&project.state, path, &policy.files)?)
    }

    fn text(&self) -> String {
        let presets = Vec::from_iter(self.presets.iter().map(|applied| applied.preset.name));
        let line = |LockedHost { rules, lock_file, is_accepted, .. }: &LockedHost| {
            let comment = if *is_accepted { "" } else { "# " };
            format!("  {comment}\"{}\", # in {lock_file}\n", rules.join("\", \""))
        };
        let rules: String = self.hosts.iter().map(line).collect();
        format!(
            "# What commands may do under `sandbox run`. After an edit, run `sandbox policy trust`.\n\n\
             # The registries that your tools are set to use. An agent's own preset needs no entry.\n\
             # \"github\" adds git and gh, with all that your token permits.\n\
             extends = {presets:?}\n\n\
             [filesystem]\n\
             # This project is writable, and .env and .env.local are hidden. Your home is not visible.\n\
             read = []\n\
             write = []\n\n\
             [network]\n\
             # All else is blocked. `sandbox allow HOST` adds a rule, and `sandbox run --learn` finds them.\n\
             allow = [\n{rules}]\n\
             # With \"ask\", a call to another host waits until you answer with `sandbox approve`.\n\
             unlisted = \"block\"\n\n\
             # A key that commands can use and cannot read. Store it with `sandbox secret set API_TOKEN`.\n\
             # [secrets.API_TOKEN]\n\
             # hosts = [\"api.example.com\"]\n\n\
             # An MCP server, of which the agent gets only these tools, and never the key.\n\
             # [mcp.tickets]\n\
             # url = \"https://mcp.example.com/mcp\"\n\
             # secret = \"TICKETS_TOKEN\"\n\
             # tools = {{ search = \"allow\", close_ticket = \"ask\" }}\n"
        )
    }
}

/// The files at the top of the workspace, and one directory down.
fn project_files(workspace: &Path) -> Vec<ProjectFile> {
    let below =
        paths::entries(workspace).filter(|path| !path.is_symlink()).flat_map(paths::entries);
    let classify = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        let is_requirements = name.ends_with(".txt")
            && (name.starts_with("requirements") || path.parent()?.ends_with("requirements"));
        Some(ProjectFile { kind: if is_requirements { REQUIREMENTS } else { name }.into(), path })
    };
    paths::entries(workspace).chain(below).filter_map(classify).collect()
}

/// The hosts that the lock files name, each with the rules for fetching from it and the kind of
/// lock file that needs those rules.
fn locked_hosts(
    files: &[ProjectFile],
    warnings: &mut Vec<Warning>,
) -> BTreeMap<String, (Vec<Rule>, &'static str)> {
    let mut hosts = BTreeMap::new();
    for ProjectFile { kind, path } in files {
        let Some((lock_file, markers)) = LOCK_FILES.iter().find(|(name, _)| name == kind) else {
            continue;
        };
        let text =
            settings::read_text(path, path, MAX_LOCK_FILE_MEGABYTES).unwrap_or_else(|error| {
                warnings.push(Warning::LockFileUnreadable(Arc::new(error)));
                String::new()
            });
        let lines = text.split(['\n', '\r', ',']);
        let lines = lines.filter(|line| markers.iter().any(|marker| line.contains(marker)));
        for word in lines.flat_map(|line| line.split([' ', '"', '\'', '=', '}'])) {
            // The rule for git is the wider one, so it replaces the rules for downloads.
            if let Some((host, rules)) = fetch_rules(word)
                && (is_git_url(word) || !hosts.contains_key(&host))
            {
                hosts.insert(host, (rules, *lock_file));
            }
        }
    }
    hosts
}

/// The host of a URL, and the rules for fetching from it. An IP address is never offered.
fn fetch_rules(url: &str) -> Option<(String, Vec<Rule>)> {
    let host = Url::parse(url)?.host;
    let Ok((Host::Name(_), _)) = Host::with_optional_port(&host) else { return None };
    let rule = |method: &str| Rule::parse(&format!("{method}{host}"), Effect::Allow).ok();
    // git fetches with POST.
    let rules = if is_git_url(url) { vec![rule("")?] } else { vec![rule("GET ")?, rule("HEAD ")?] };
    Some((host, rules))
}

fn is_git_url(url: &str) -> bool {
    url.starts_with("git+")
}
