//! Adds the command line's flags to a policy.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use netpolicy::{Effect, Pattern};
use secrets::{Name, SecretSpec};

use super::{Origin, Policy, Secret, Source, stored};
use crate::presets;
use crate::project::Project;

/// The parts of a command line that add to the policy files. Paths are as the user typed them.
#[derive(Clone, Default)]
pub struct Flags {
    /// `--policy`: a file to use in place of the workspace's `sandbox.toml`.
    pub file: Option<PathBuf>,
    /// `--policy-sha256`: the hashes that the named file and the files it extends must have.
    pub sha256: Vec<String>,
    /// `--allow`: network rules.
    pub allow: Vec<String>,
    /// `--secret`: `NAME@HOST`, or the name of a stored secret.
    pub secret: Vec<String>,
    /// `--preset`: names of presets.
    pub preset: Vec<String>,
    /// `--read`: paths to show read-only.
    pub read: Vec<PathBuf>,
    /// `--write`: paths to show writable.
    pub write: Vec<PathBuf>,
    /// `--socket`: Unix sockets that the command may connect to.
    pub socket: Vec<PathBuf>,
    /// `--device`: devices that the command may use.
    pub device: Vec<PathBuf>,
    /// `--no-preset`: do not select a preset by the command's name.
    pub no_preset: bool,
    /// `--learn`: let calls to unlisted public hosts through.
    pub learn: bool,
    /// The command to run. Its name selects a preset, and its arguments can point an agent at
    /// another server.
    pub command: Vec<OsString>,
}

impl Flags {
    /// No flags but `--policy`, if `file` is given.
    pub fn with_file(file: Option<PathBuf>) -> Self {
        Self { file, ..Self::default() }
    }
}

impl Policy {
    pub(crate) fn add_flags(&mut self, project: &Project, flags: &Flags) -> Result<()> {
        for (flag, paths, grants) in [
            ("--read", &flags.read, &mut self.read),
            ("--write", &flags.write, &mut self.write),
            ("--socket", &flags.socket, &mut self.sockets),
            ("--device", &flags.device, &mut self.devices),
        ] {
            grants.extend(paths.iter().map(|path| {
                Origin::Flag(format!("{flag} {}", path.display()))
                    .holding(project.absolute(path, &project.directory))
            }));
        }
        for rule in &flags.allow {
            crate::mistakes::check_rule(rule)?;
            self.allow(
                &Origin::Flag(format!("--allow {}", common::text::shell_words(&[rule])))
                    .holding(rule),
            )?;
        }
        for name in &flags.preset {
            let origin = Origin::Flag(format!("--preset {}", common::text::shell_words(&[name])));
            self.want(presets::named(name).map_err(|error| origin.error(error))?);
        }
        flags.secret.iter().try_for_each(|secret| self.add_secret(project, secret))
    }

    fn add_secret(&mut self, project: &Project, text: &str) -> Result<()> {
        let name = text.split('@').next().and_then(|name| name.parse().ok());
        if let Some(name) = name.filter(|name| self.withholds(name)) {
            bail!(
                "{name} is an MCP connection's secret, which the command never gets: give --secret one of another name"
            );
        }
        if let Ok(name) = text.parse::<Name>()
            && project.is_stored_anywhere(&name)?
        {
            return self.add_stored(project, name);
        }
        // The text is not repeated until it has this form: it may be NAME=value.
        let parts =
            text.split_once('@').and_then(|(name, host)| Some((name.parse::<Name>().ok()?, host)));
        let is_set = |name: &Name| std::env::var_os(name.as_str()).is_some();
        let is_name = |name: &Name| {
            name.is_conventional()
                || self.secrets.contains_key(name)
                || is_set(name)
                || project.is_stored_anywhere(name).unwrap_or(false)
        };
        let (name, host) = parts.filter(|(name, _)| is_name(name)).ok_or_else(|| {
            anyhow!("--secret takes NAME@HOST, as in API_TOKEN@api.example.com, or a stored secret's NAME alone: a name, and not its value")
        })?;
        let host = Origin::Flag(format!("--secret {name}@{host}")).holding(host);
        let pattern = host.try_map(|text| Pattern::parse(text, Effect::Allow))?.value;
        let secret = self.secrets.entry(name.clone()).or_insert_with(|| Secret {
            spec: SecretSpec::new(name.clone()),
            source: host.origin.holding(if is_set(&name) {
                Source::Env(name)
            } else {
                Source::Store(None)
            }),
            is_shared: false,
        });
        if host.value.to_ascii_lowercase().starts_with("http://") {
            secret.spec.plaintext.push(pattern.clone());
        }
        secret.spec.hosts.push(pattern);
        self.allow_once(&host)
    }

    /// `--secret NAME` stands for each of the stored hosts.
    fn add_stored(&mut self, project: &Project, name: Name) -> Result<()> {
        let origin = Origin::Flag(format!("--secret {name}"));
        let entry = stored::entry(project, &name, &origin).map_err(|error| origin.error(error))?;
        ensure!(
            !entry.hosts.is_empty(),
            origin.error(format!("{name} is stored with no hosts: write {name}@HOST"))
        );
        let stored = || Secret {
            spec: SecretSpec::new(name.clone()),
            source: origin.holding(Source::Store(None)),
            is_shared: false,
        };
        self.secrets.entry(name.clone()).or_insert_with(stored);
        entry.hosts.iter().try_for_each(|host| self.allow_once(&origin.holding(&host.to_string())))
    }
}
