//! `sandbox init`: a first policy, from what the project holds. None of its text is believed.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use netpolicy::{Effect, Host, Rule};

use crate::cli::PolicyFlags;
use crate::message::{listed, say, shown, warn};
use crate::paths;
use crate::policy::{Files, Policy, trust};
use crate::presets::registry::Url;
use crate::project::{POLICY_FILE, Project};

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

pub fn init() -> Result<u8> {
    let project = Project::find()?;
    let workspace = project.needed_workspace()?;
    let file = workspace.join(POLICY_FILE);
    ensure!(!paths::exists(&file), "{} exists already: edit it, or remove it first", shown(&file));

    let files = files_of(workspace);
    let presets = PRESETS
        .iter()
        .filter(|(_, marks)| files.iter().any(|(kind, _)| marks.contains(&kind.as_str())));
    let presets: Vec<_> = presets.map(|(name, _)| name.to_string()).collect();
    let given = Policy::default()
        .completed(&project, &PolicyFlags { preset: presets.clone(), ..PolicyFlags::default() })?;
    crate::run::notices::presets(&given, None);
    let mut offered = locked_hosts(&files);
    offered.retain(|_, (rules, _)| {
        !given.network.allow.iter().any(|own| own.pattern().covers(rules[0].pattern()))
    });
    if offered.len() > MOST_OFFERED {
        warn(format!(
            "the lock files name {} hosts, of which {MOST_OFFERED} are offered",
            offered.len()
        ));
    }
    let (can_ask, mut rules) = (stdin().is_terminal() && stderr().is_terminal(), String::new());
    for (host, (own, lock)) in offered.iter().take(MOST_OFFERED) {
        let own: Vec<_> = own.iter().map(Rule::to_string).collect();
        let is_wanted = can_ask
            && trust::confirm(&format!(
                "Your {lock} names {host}. Allow {}? [y/N] ",
                listed(&own)
            ))?;
        rules += &format!(
            "  {}\"{}\", # in {lock}\n",
            if is_wanted { "" } else { "# " },
            own.join("\", \"")
        );
        if !can_ask {
            say(format!(
                "{lock} names another host; to allow it: sandbox allow {}",
                lens::shell_words(&own)
            ));
        }
    }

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
        Policy::from_file(&project, &file, Files::from([(file.clone(), text.clone().into())]))?;
    paths::create(&file, text.as_bytes(), 0o644)
        .with_context(|| format!("cannot write {}", shown(&file)))?;
    trust::remember(&project.state.trust_record(&file), &checked.files)?;
    trust::note(&project.state, &file, &checked.files);
    say(format!(
        "wrote and trusted {}\nnext: sandbox run -- claude, or any other command",
        shown(&file)
    ));
    Ok(0)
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
fn locked_hosts(files: &[(String, PathBuf)]) -> BTreeMap<String, (Vec<Rule>, &'static str)> {
    let mut hosts = BTreeMap::new();
    for (kind, file) in files {
        let Some((name, marks)) = LOCK_FILES.iter().find(|(name, _)| name == kind) else {
            continue;
        };
        let bytes = paths::read(file, 64).with_context(|| format!("cannot read {}", shown(file)));
        let text = bytes.and_then(|bytes| Ok(crate::policy::decode(file, &bytes)?.to_owned()));
        let text = text.inspect_err(|error| warn(format!("{error:#}"))).unwrap_or_default();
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
