//! Adds a package tool's registries to a policy.

use anyhow::{Context, Result, anyhow};
use netpolicy::{Effect, Rule};
use secrets::{Name, SecretSpec};

use super::{Origin, Policy, Secret, Source};
use crate::presets::Tool;
use crate::presets::registry::Token;
use crate::project::Project;

impl Policy {
    /// Returns the hosts, and the names of the tokens.
    pub(crate) fn add_registries(
        &mut self,
        project: &Project,
        tool: Tool,
        origin: &Origin,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<String>, Vec<Name>)> {
        let setup = tool.setup(project, &self.write_places())?;
        let posts = |place: &str| setup.posts.map(|path| format!("POST {place}/**{path}"));
        let fetching = |place: &str| {
            ["GET", "HEAD"]
                .map(|method| format!("{method} {place}/**"))
                .into_iter()
                .chain(posts(place))
        };
        let (mut names, mut secrets) = (Vec::new(), Vec::new());
        for Token { name, value, places } in &setup.tokens {
            let name: Name = name
                .parse()
                .map_err(|error| anyhow!("a registry's name makes no variable: {error}"))?;
            names.push(name.clone());
            if self.decides(&name) {
                continue;
            }
            let hosts = |only_plain: bool| {
                let urls = places.iter().filter(|url| url.is_plain || !only_plain);
                urls.map(|url| url.host.parse()).collect::<Result<_, _>>()
            };
            let requests =
                places.iter().flat_map(|url| fetching(&url.path)).map(|text| text.parse());
            let spec = SecretSpec {
                hosts: hosts(false)?,
                plaintext: hosts(true)?,
                requests: Some(
                    requests
                        .collect::<Result<_, _>>()
                        .ok()
                        .context("a registry's path makes no request rule")?,
                ),
                places: Some(vec![secrets::Place::Header(http::header::AUTHORIZATION)]),
                ..SecretSpec::new(name.clone())
            };
            let exposed = spec.plaintext.iter().find(|host| host.localhost_port().is_none());
            warnings.extend(
                exposed.map(|host| {
                    format!("{name} goes to {host} over plain HTTP, as it does outside")
                }),
            );
            secrets.push((
                name,
                Secret { spec, source: origin.holding(Source::Tool(value)), is_shared: false },
            ));
        }
        // The run goes on after an error, so nothing is added until all has been found good.
        let rules: Vec<_> = setup.hosts.iter().flat_map(|host| fetching(host)).collect();
        rules.iter().try_for_each(|rule| Rule::parse(rule, Effect::Allow).map(drop))?;
        rules.iter().try_for_each(|rule| self.allow_once(&origin.holding(rule)))?;
        self.secrets.extend(secrets);
        self.set_unless_decided(origin, setup.env.iter().map(|(name, value)| (*name, value)))?;
        self.token_files.extend_from_slice(&setup.sources);
        self.texts.extend(setup.file.iter().map(|(name, text)| ((*name).into(), text.clone())));
        Ok((setup.hosts.iter().cloned().collect(), names))
    }
}
