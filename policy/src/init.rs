//! Drafts a first policy from what a project holds. The project's files are not trusted, so a host
//! that they name is allowed only if the user accepts it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use common::text::shown;
use common::{POLICY_FILE, paths};
use netpolicy::{Effect, Host, Rule};

use crate::model::{AppliedPreset, Files, Policy};
use crate::presets::registry::Url;
use crate::project::Project;
use crate::trust;

/// It stands for each such name, and for each `.txt` in a directory called `requirements`.
const REQUIREMENTS: &str = "requirements*.txt";
const PRESETS: [(&str, &[&str]); 3] = [
    ("cargo", &["Cargo.toml"]),
    ("npm", &["package.json"]),
    ("pip", &["Pipfile", "pyproject.toml", REQUIREMENTS, "setup.py"]),
];
/// Each with the words on the lines that say where a package is from.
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
const MOST_OFFERED: usize = 20;

/// A first policy that has not been written yet.
pub struct Draft {
    /// Where it will be written.
    pub file: PathBuf,
    /// The presets for the project's package tools.
    pub presets: Vec<AppliedPreset>,
    /// The other hosts that the project's lock files name.
    pub hosts: Vec<LockedHost>,
    /// The lock files that could not be read, and the like.
    pub warnings: Vec<String>,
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

impl Draft {
    /// Looks at the workspace's files. Fails if it has a policy already.
    pub fn new(project: &Project) -> Result<Self> {
        let workspace = project.needed_workspace()?;
        let file = workspace.join(POLICY_FILE);
        ensure!(
            !paths::exists(&file),
            "{} exists already: edit it, or remove it first",
            shown(&file)
        );
        let files = files_of(workspace);
        let mut policy = Policy::default();
        for (name, marks) in PRESETS {
            if files.iter().any(|(kind, _)| marks.contains(&kind.as_str())) {
                policy.want(crate::presets::named(name)?);
            }
        }
        policy.add_presets(project, &[])?;
        policy.validate()?;

        let mut warnings = Vec::new();
        let mut hosts = locked_hosts(&files, &mut warnings);
        hosts.retain(|_, (rules, _)| {
            !policy.network.allow.iter().any(|rule| rule.pattern().covers(rules[0].pattern()))
        });
        if hosts.len() > MOST_OFFERED {
            warnings.push(format!(
                "the lock files name {} hosts, of which {MOST_OFFERED} are offered",
                hosts.len()
            ));
        }
        let offer = |(host, (rules, lock_file)): (_, (Vec<Rule>, _))| LockedHost {
            host,
            rules: rules.iter().map(Rule::to_string).collect(),
            lock_file,
            is_accepted: false,
        };
        let hosts = hosts.into_iter().take(MOST_OFFERED).map(offer).collect();
        Ok(Self { file, presets: policy.presets, hosts, warnings })
    }

    /// Writes the policy file, and trusts it.
    pub fn write(&self, project: &Project) -> Result<()> {
        let (file, presets) =
            (&self.file, Vec::from_iter(self.presets.iter().map(|applied| &applied.preset.name)));
        let line = |LockedHost { rules, lock_file, is_accepted, .. }: &LockedHost| {
            format!(
                "  {}\"{}\", # in {lock_file}\n",
                if *is_accepted { "" } else { "# " },
                rules.join("\", \"")
            )
        };
        let rules: String = self.hosts.iter().map(line).collect();
        let text = format!(
            "# What commands may do under `sandbox run`. After an edit, run `sandbox policy trust`.\n\n\
         # The registries that your tools are set to use. An agent's own preset needs no entry.\n\
         # \"github\" adds git and gh, with all that your token permits.\n\
         extends = {presets:?}\n\n\
         [filesystem]\n\
         # This project is writable, and its .env files are hidden. Your home is not visible.\n\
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
        );
        let checked =
            Policy::from_file(project, file, Files::from([(file.clone(), text.clone().into())]))?;
        paths::create(file, text.as_bytes(), 0o644)
            .with_context(|| format!("cannot write {}", shown(file)))?;
        trust::remember(&project.state.trust_record(file), &checked.files)?;
        trust::note(&project.state, file, &checked.files);
        Ok(())
    }
}

/// Those at the top and one directory down, each after its name as the tables have it.
fn files_of(workspace: &Path) -> Vec<(String, PathBuf)> {
    let below =
        paths::entries(workspace).filter(|path| !path.is_symlink()).flat_map(paths::entries);
    let named = |path: PathBuf| {
        let name = path.file_name()?.to_str()?;
        let lists = name.starts_with("requirements") || path.parent()?.ends_with("requirements");
        Some((if lists && name.ends_with(".txt") { REQUIREMENTS } else { name }.into(), path))
    };
    paths::entries(workspace).chain(below).filter_map(named).collect()
}

/// Each with the rules for fetching, and a file that calls for them. No address is offered.
fn locked_hosts(
    files: &[(String, PathBuf)],
    warnings: &mut Vec<String>,
) -> BTreeMap<String, (Vec<Rule>, &'static str)> {
    let mut hosts = BTreeMap::new();
    for (kind, file) in files {
        let Some((name, marks)) = LOCK_FILES.iter().find(|(name, _)| name == kind) else {
            continue;
        };
        let bytes = paths::read(file, 64).with_context(|| format!("cannot read {}", shown(file)));
        let text = bytes.and_then(|bytes| Ok(crate::settings::decode(file, &bytes)?.to_owned()));
        let text =
            text.inspect_err(|error| warnings.push(format!("{error:#}"))).unwrap_or_default();
        let parts = text
            .split(['\n', '\r', ','])
            .filter(|part| marks.iter().any(|mark| part.contains(mark)));
        for word in parts.flat_map(|part| part.split([' ', '"', '\'', '=', '}'])) {
            let Some(url) = Url::parse(word) else { continue };
            let Ok((Host::Name(_), _)) = Host::with_optional_port(&url.host) else { continue };
            let is_git = word.starts_with("git+");
            let methods: &[_] = if is_git { &[""] } else { &["GET ", "HEAD "] };
            let rules = methods
                .iter()
                .map(|method| Rule::parse(&format!("{method}{}", url.host), Effect::Allow));
            if let Ok(rules) = rules.collect()
                && (is_git || !hosts.contains_key(&url.host))
            {
                hosts.insert(url.host, (rules, *name));
            }
        }
    }
    hosts
}
