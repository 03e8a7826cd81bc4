//! Checks the MCP connections once every file has been read, and ties them to their secrets.

use anyhow::{Result, ensure};
use netpolicy::{Host, Pattern};
use secrets::{Limits, Name, Place, SecretSpec};

use crate::mcp::{Connection, Url};
use crate::mcp_allowlist::McpAllowlist;
use crate::model::{Policy, Secret, Source};
use crate::origin::{Located, Origin};

impl Policy {
    /// Once every file has been read: checks each connection, and fills in its secrets.
    pub(crate) fn settle_connections(&mut self) -> Result<()> {
        let is_bare = |secret: &&Secret| secret.spec.hosts.is_empty();
        let bare = self.secrets.values().filter(is_bare).map(|own| own.spec.name.clone());
        let mut bare: Vec<_> = bare.collect();
        let commands = self.mcp.values().filter(|own| own.url().is_none());
        let of_commands =
            Vec::from_iter(commands.flat_map(|own| &own.secrets).map(|own| &own.value));
        for (name, connection) in &self.mcp {
            connection.check(name)?;
            for Located { value: key, origin } in &connection.secrets {
                let secret = self.secrets.entry(key.clone()).or_insert_with(|| {
                    bare.push(key.clone());
                    Secret {
                        is_shared: false,
                        spec: SecretSpec::new(key.clone()),
                        source: origin.holding(Source::Store(None)),
                    }
                });
                // A command's hosts cannot be guessed, so then the store's stand for all.
                let is_bare = bare.contains(key);
                if is_bare && connection.url().is_some() && of_commands.contains(&key) {
                    continue;
                }
                let fault = connection.take_in(&mut secret.spec, is_bare).err();
                fault.map_or(Ok(()), |fault| Err(origin.error(fault)))?;
            }
        }
        Ok(())
    }

    /// The headers that a secret goes in, if any connection with a URL has it.
    pub fn headers_of(&self, name: &Name) -> Vec<Place> {
        let has_it = |own: &&Connection| own.secrets.iter().any(|own| own.value == *name);
        let connections = self.mcp.values().filter(has_it).filter(|own| own.url().is_some());
        connections.map(|own| Place::Header(own.header().name)).collect()
    }

    pub fn connection_warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, own) in &self.mcp {
            let mut warn = |words| warnings.push(format!("{}: {words}", own.origin.place()));
            let McpAllowlist { tools, resources, prompts } = &own.picks;
            if tools.is_empty() && resources.is_empty() && prompts.is_empty() {
                warn(format!("nothing of {name} is picked: add tools = {{ NAME = \"allow\" }}"));
            }
            if let Some(Url { target, .. }) = own.url()
                && self.network.decide_connection(target).is_ok()
            {
                warn(format!(
                    "the command can reach {target} itself, without the secret of {name} but past its tools: add it to deny under [network]"
                ));
            }
            for spec in
                own.secrets.iter().filter_map(|key| Some(&self.secrets.get(&key.value)?.spec))
            {
                let is_open = |host: &Pattern| {
                    own.allow.iter().any(|rule| rule.value.pattern().overlaps(host))
                };
                match own.url() {
                    Some(Url { target, .. }) if !spec.is_for(target) => warn(format!(
                        "{} is not stored for {target}, so {name} cannot get it",
                        spec.name
                    )),
                    None if !spec.hosts.iter().any(is_open) => warn(format!(
                        "{name} can reach no host of {}: add one to its allow",
                        spec.name
                    )),
                    _ => {}
                }
            }
        }
        warnings
    }

    /// The policy of the sandbox that a connection's command runs in. It keeps what narrows, and
    /// how hosts are reached.
    pub(crate) fn for_server(mut self, name: &str) -> Option<Self> {
        let own = self.mcp.remove(name)?;
        self.secrets.retain(|name, _| own.secrets.iter().any(|own| own.value == *name));
        let (allow, allow_origins) =
            own.allow.into_iter().map(|own| (own.value, own.origin)).unzip();
        let netpolicy::Policy { deny, pins, stand_ins, explicit_proxy, .. } = self.network;
        let network = netpolicy::Policy {
            allow,
            deny,
            pins,
            stand_ins,
            explicit_proxy,
            ..Default::default()
        };
        (self.redaction.output, self.approvals.builtin_tools) = (None, false);
        Some(Self {
            files: self.files,
            read: own.read,
            lens: self.lens,
            approvals: self.approvals,
            hide: self.hide,
            without_toolchains: self.without_toolchains,
            set: own.env,
            network,
            ca_files: self.ca_files,
            secrets: self.secrets,
            redaction: self.redaction,
            allow_origins,
            ..Self::default()
        })
    }
}

impl Connection {
    fn check(&self, name: &str) -> Result<()> {
        ensure!(
            self.server.is_some(),
            self.origin.error(format!(
                "{name} needs url = \"https://...\" or command = [\"program\", ...]"
            ))
        );
        let refuse =
            |origin: Option<&Origin>, words| origin.map_or(Ok(()), |own| Err(own.error(words)));
        let header = self.header.as_ref().map(|own| &own.origin);
        if self.url().is_none() {
            let taken = self.secrets.iter().find_map(|own| self.env.get(&own.value));
            refuse(
                taken.map(|own| &own.origin),
                "this is a secret, and holds its placeholder: remove it here",
            )?;
            return refuse(
                header,
                "header is only for a url: a command finds its secret in the variable of that name",
            );
        }
        let mut of_commands = (self.allow.iter().map(|own| &own.origin))
            .chain(self.env.values().map(|own| &own.origin))
            .chain(self.read.iter().map(|own| &own.origin));
        refuse(of_commands.next(), "allow, env and read are only for a connection with a command")?;
        refuse(
            self.secrets.get(1).map(|own| &own.origin),
            "a connection with a url takes one secret",
        )?;
        refuse(
            header.filter(|_| self.secrets.is_empty()),
            "header needs a secret to carry: add secret = \"NAME\"",
        )
    }

    /// `is_bare` says that no table has given the secret any hosts.
    fn take_in(&self, spec: &mut SecretSpec, is_bare: bool) -> Result<()> {
        let name = spec.name.clone();
        let Some(Url { target, tls, rule, .. }) = self.url() else {
            ensure!(
                matches!(spec.limits, Limits { expires: None, max_uses: None, rate: None }),
                "the limits of {name} would begin again with each start of the command: store it, and set them with `sandbox secret edit {name}`"
            );
            return Ok(());
        };
        if is_bare {
            spec.hosts.push(rule.pattern().clone());
            spec.plaintext.extend((target.host == Host::Localhost).then(|| rule.pattern().clone()));
        }
        ensure!(spec.is_for(target), "{target} is not among the hosts of {name}: add it there");
        ensure!(
            *tls || spec.plaintext.iter().any(|own| own.matches(target)),
            "{name} is not sent over plain HTTP: use https, or give [secrets.{name}] hosts and plaintext = true"
        );
        let place = Place::Header(self.header().name);
        ensure!(
            place.is_within(spec.places()),
            "{name} is not swapped in {place}: add that to its in"
        );
        Ok(())
    }
}
