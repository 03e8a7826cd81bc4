//! Adds the command line's flags to a policy.

use anyhow::{Result, anyhow, bail, ensure};
use netpolicy::{Effect, Pattern, Rule};
use secrets::{Name, Spec};

use super::{Located, Origin, Policy, Secret, Source, stored};
use crate::cli::PolicyFlags;
use crate::presets;
use crate::project::Project;

impl Policy {
    pub(super) fn add_flags(&mut self, project: &Project, flags: &PolicyFlags) -> Result<()> {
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
            super::check_rule(rule)?;
            self.allow(
                &Origin::Flag(format!("--allow {}", lens::shell_words(&[rule]))).holding(rule),
            )?;
        }
        for name in &flags.preset {
            let origin = Origin::Flag(format!("--preset {}", lens::shell_words(&[name])));
            self.want(presets::named(name).map_err(|error| origin.error(error))?);
        }
        flags.secret.iter().try_for_each(|secret| self.add_secret(project, secret))
    }

    pub(super) fn allow(&mut self, rule: &Located<&str>) -> Result<()> {
        self.network.allow.push(rule.try_map(|text| Rule::parse(text, Effect::Allow))?.value);
        self.allow_origins.push(rule.origin.clone());
        Ok(())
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
            spec: Spec::new(name.clone()),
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
            spec: Spec::new(name.clone()),
            source: origin.holding(Source::Store(None)),
            is_shared: false,
        };
        self.secrets.entry(name.clone()).or_insert_with(stored);
        entry.hosts.iter().try_for_each(|host| self.allow_once(&origin.holding(&host.to_string())))
    }

    pub(super) fn allow_once(&mut self, host: &Located<&str>) -> Result<()> {
        match self.network.allow.iter().any(|rule| rule.to_string() == host.value) {
            true => Ok(()),
            false => self.allow(host),
        }
    }
}
