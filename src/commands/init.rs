//! `sandbox init`: a first policy, from what the project holds. None of its text is believed.

use std::collections::BTreeMap;
use std::io::{IsTerminal, stderr, stdin};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use netpolicy::{Effect, Host, Rule};

use crate::cli::PolicyFlags;
use crate::message::{say, shown};
use crate::paths;
use crate::policy::{Files, Policy, trust};
use crate::presets::registry::Url;
use crate::project::{POLICY_FILE, Project};

const PRESETS: [(&str, &[&str]); 3] = [
    ("cargo", &["Cargo.toml"]),
    ("npm", &["package.json"]),
    ("pip", &["Pipfile", "pyproject.toml", "requirements.txt", "setup.py"]),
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
    ("requirements.txt", &["index-url", "--find-links", " @ "]),
    ("uv.lock", &["url =", "registry ="]),
    ("yarn.lock", &["resolved "]),
];
const MOST_OFFERED: usize = 20;

pub fn init() -> Result<u8> {
    let project = Project::find()?;
    let workspace = project
        .workspace
        .as_ref()
        .context("this directory is no workspace: change to a project's")?;
    let file = workspace.join(POLICY_FILE);
    ensure!(!paths::exists(&file), "{} exists already: edit it, or remove it first", shown(&file));

    let presets =
        PRESETS.iter().filter(|(_, marks)| marks.iter().any(|mark| workspace.join(mark).is_file()));
    let presets: Vec<_> = presets.map(|(name, _)| name.to_string()).collect();
    let given = Policy::default()
        .completed(&project, &PolicyFlags { preset: presets.clone(), ..PolicyFlags::default() })?;
    for own in &given.presets {
        say(format!("preset {}: {}", own.preset.name, own.summary));
        own.warnings.iter().for_each(|warning| say(format!("warning: {warning}")));
    }
    let mut offered = locked_rules(workspace);
    offered.retain(|_, (rule, _)| {
        !given.network.allow.iter().any(|own| own.pattern().covers(rule.pattern()))
    });
    if offered.len() > MOST_OFFERED {
        say(format!(
            "warning: the lock files name {} hosts, of which {MOST_OFFERED} are offered",
            offered.len()
        ));
    }
    let (can_ask, mut rules) = (stdin().is_terminal() && stderr().is_terminal(), String::new());
    for (text, (_, lock)) in offered.iter().take(MOST_OFFERED) {
        let is_wanted = can_ask
            && trust::confirm(&format!("{lock} fetches from there. Allow \"{text}\"? [y/N] "))?;
        rules += &format!("  {}\"{text}\", # in {lock}\n", if is_wanted { "" } else { "# " });
        if !can_ask {
            say(format!(
                "{lock} names another host; to allow it: sandbox allow {}",
                lens::shell_words(&[text])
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
         allow = [\n{rules}]\n\n\
         # A key that commands can use and cannot read. Store it with `sandbox secret set API_TOKEN`.\n\
         # [secrets.API_TOKEN]\n\
         # hosts = [\"api.example.com\"]\n"
    );
    let checked =
        Policy::from_file(&project, &file, Files::from([(file.clone(), text.clone().into())]))?;
    paths::replace(&file, text.as_bytes(), 0o644)
        .with_context(|| format!("cannot write {}", shown(&file)))?;
    trust::remember(&project.state.trust_record(&file), &checked.files)?;
    say(format!(
        "wrote and trusted {}\nnext: sandbox run -- claude, or any other command",
        shown(&file)
    ));
    Ok(0)
}

/// Rules by their text, each with a file that calls for it. Only names are offered, no addresses.
fn locked_rules(workspace: &Path) -> BTreeMap<String, (Rule, &'static str)> {
    let mut rules = BTreeMap::new();
    for (name, marks) in LOCK_FILES.iter().filter(|(name, _)| paths::exists(&workspace.join(name)))
    {
        let file = workspace.join(name);
        let bytes = paths::read(&file, 64).with_context(|| format!("cannot read {}", shown(&file)));
        let text = bytes.and_then(|bytes| Ok(crate::policy::decode(&file, &bytes)?.to_owned()));
        let text = text.inspect_err(|error| say(format!("warning: {error:#}"))).unwrap_or_default();
        let lines = text.lines().filter(|line| marks.iter().any(|mark| line.contains(mark)));
        for word in lines.flat_map(|line| line.split([' ', '"', '\'', '=', ',', '}'])) {
            let Some(url) = Url::parse(word) else { continue };
            let text =
                format!("{}{}", if word.starts_with("git+") { "" } else { "GET " }, url.host);
            if let (Ok((Host::Name(_), _)), Ok(rule)) =
                (Host::with_optional_port(&url.host), Rule::parse(&text, Effect::Allow))
            {
                rules.entry(rule.to_string()).or_insert((rule, *name));
            }
        }
    }
    rules
}
