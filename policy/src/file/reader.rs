//! Applies a policy file, and the files that it extends, to a [`Policy`].

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use common::paths;
use common::text::shown;
use netpolicy::{CaBundle, Effect, Host, Pattern, Rule, StandIns};

use super::document::{self, Document};
use super::format::{self, Addresses, Capture, PolicyToml, Unlisted};
use super::value::At;
use super::{mcp, secret, settings};
use crate::hide::HideRule;
use crate::model::{Files, Policy};
use crate::origin::Located;
use crate::pattern::PathPattern;
use crate::project::Project;
use crate::settings::decode;
use crate::{presets, system};

const MAX_MEGABYTES: u64 = 1;
const MAX_FILES: usize = 64;

impl Policy {
    /// Reads the policy at `path`. A file's bytes come from `known` if they are there, and else from
    /// the disk.
    pub(crate) fn from_file(project: &Project, path: &Path, known: Files) -> Result<Self> {
        let mut reader = Reader {
            project,
            known,
            reading: Vec::new(),
            done: Vec::new(),
            door: None,
            policy: Self::default(),
        };
        let path = reader.fetch(path)?;
        reader.read(&path)?;
        let Reader { mut policy, door, .. } = reader;
        if let Some(rules) = door {
            policy.add_door(project, rules)?;
        }
        policy.settle_connections()?;
        policy.secrets.values().try_for_each(secret::check_hosts)?;
        Ok(Self { file: Some(path), ..policy })
    }
}

struct Reader<'a> {
    project: &'a Project,
    known: Files,
    /// The file being read, after the files that extend it.
    reading: Vec<PathBuf>,
    /// The files that have been applied.
    done: Vec<PathBuf>,
    /// The data door's rules file.
    door: Option<Located<PathBuf>>,
    policy: Policy,
}

impl Reader<'_> {
    /// Adds a file's bytes to the policy's, which trust covers, and returns its real path.
    fn fetch(&mut self, path: &Path) -> Result<PathBuf> {
        let context = || format!("cannot read {}", shown(path));
        let real = self.project.resolve(path, &[]).with_context(context)?.real;
        if !self.policy.files.contains_key(&real) {
            ensure!(
                self.policy.files.len() < MAX_FILES,
                "a policy is made of at most {MAX_FILES} files"
            );
            let bytes =
                self.known.remove(&real).map_or_else(|| paths::read(&real, MAX_MEGABYTES), Ok);
            self.policy.files.insert(real.clone(), bytes.with_context(context)?);
        }
        Ok(real)
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let (file, contents) =
            &Document::parse(self.project, path, decode(path, &self.policy.files[path])?)?;
        // No `..` here: a key that is added to the format must be applied, or this does not compile.
        let PolicyToml {
            extends,
            nested,
            door,
            filesystem,
            env,
            network,
            secrets,
            mcp,
            approvals,
            lens,
            redact,
            limits,
        } = contents;

        // First, so that this file has the last word where two files set the same key.
        self.reading.push(path.to_owned());
        extends.iter().try_for_each(|entry| self.extend(file, entry))?;
        self.done.extend(self.reading.pop());

        if let Some(door) = door {
            self.door = Some(file.convert(door, |text| self.door_file(file, text))?);
        }
        self.filesystem(file, &filesystem.0)?;
        self.network(file, &network.0)?;
        let policy = &mut self.policy;
        policy.nested = nested.unwrap_or(policy.nested);
        settings::env(file, &env.0, policy)?;
        settings::approvals(file, &approvals.0, &mut policy.approvals)?;
        settings::lens(file, &lens.0, &mut policy.lens)?;
        settings::redact(file, &redact.0, &mut policy.redaction)?;
        settings::limits(file, &limits.0, &mut policy.limits)?;
        for (name, table) in secrets {
            let secret = secret::read(file, name, &table.0)?;
            policy.secrets.insert(secret.spec.name.clone(), secret);
        }
        mcp.iter().try_for_each(|(name, table)| mcp::read(file, name, &table.0, &mut policy.mcp))
    }

    fn extend(&mut self, file: &Document<'_>, entry: &At<String>) -> Result<()> {
        if !entry.get().ends_with(".toml") {
            let hint = |error| format!("{error}; or name policy files, which end in .toml");
            self.policy.want(file.convert(entry, |name| presets::named(name).map_err(hint))?.value);
            return Ok(());
        }
        let path = file.convert(entry, |text| {
            let path = self.fetch(&file.path(text)?)?;
            ensure!(!self.reading.contains(&path), "these files extend each other in a circle");
            Ok(path)
        })?;
        if self.done.contains(&path.value) { Ok(()) } else { self.read(&path.value) }
    }

    fn filesystem(&mut self, file: &Document<'_>, table: &format::Filesystem) -> Result<()> {
        let format::Filesystem { read, write, hide, unhide, toolchains, sockets, devices } = table;
        let (project, policy, base) = (self.project, &mut self.policy, file.directory());
        let path = |text: &str| file.path(text);
        policy.read.extend(file.convert_all(read, path)?);
        policy.write.extend(file.convert_all(write, path)?);
        policy.devices.extend(file.convert_all(devices, path)?);
        for entry in sockets {
            match entry.get().as_str() {
                "$SSH_AUTH_SOCK" => policy
                    .sockets
                    .extend(system::ssh_agent().map(|path| file.at(entry).holding(path))),
                _ => policy.sockets.push(file.convert(entry, path)?),
            }
        }
        let hide = file
            .values(hide, |text| path(text).and_then(|_| HideRule::parse(project, base, text)))?;
        policy.hide.extend(hide.into_iter().flatten());
        policy.unhide.extend(file.values(unhide, |text| {
            path(text).and_then(|_| PathPattern::parse(project, base, text))
        })?);
        policy.without_toolchains = toolchains.map_or(policy.without_toolchains, |is_on| !is_on);
        Ok(())
    }

    fn network(&mut self, file: &Document<'_>, table: &format::Network) -> Result<()> {
        let format::Network {
            allow,
            deny,
            unlisted,
            inspect,
            ca_files,
            hosts,
            publish,
            stand_ins,
            capture,
        } = table;
        allow.iter().try_for_each(|rule| self.policy.allow(&file.located(rule)))?;
        let ca_files = file.values(ca_files, |text| self.ca_file(file, text))?;
        self.policy.ca_files.extend(ca_files);
        hosts.iter().try_for_each(|(name, addresses)| self.pin(file, name, addresses))?;

        let network = &mut self.policy.network;
        network.deny.extend(file.values(deny, |text| Rule::parse(text, Effect::Deny))?);
        // Like deny, inspect only tightens, so a name with no port means every port.
        network.inspect.extend(file.values(inspect, |text| Pattern::parse(text, Effect::Deny))?);
        network.publish.extend(publish.iter().map(|port| port.get()));
        network.ask = unlisted.map_or(network.ask, |choice| choice == Unlisted::Ask);
        network.explicit_proxy =
            capture.map_or(network.explicit_proxy, |choice| choice == Capture::Proxy);
        if let Some(ranges) = stand_ins {
            let texts = Vec::from_iter(ranges.get().iter().map(String::as_str));
            network.stand_ins =
                StandIns::parse(&texts).map_err(|error| file.key_of(ranges).error(error))?;
        }
        Ok(())
    }

    fn ca_file(&mut self, file: &Document<'_>, text: &str) -> Result<PathBuf> {
        let path = self.fetch(&file.path(text)?)?;
        ensure!(
            decode(&path, &self.policy.files[&path])
                .is_ok_and(|pem| CaBundle::is_valid(pem.as_bytes())),
            "expected a UTF-8 file of PEM certificates; `openssl x509 -inform der -in FILE` converts a binary one"
        );
        Ok(path)
    }

    fn door_file(&mut self, file: &Document<'_>, text: &str) -> Result<PathBuf> {
        let message = "door takes a rules file, whose name ends in .toml";
        ensure!(text.ends_with(".toml"), message);
        let path = self.fetch(&file.path(text)?)?;
        ensure!(path.extension().is_some_and(|kind| kind == "toml"), message);
        document::check_syntax(&path, decode(&path, &self.policy.files[&path])?)?;
        Ok(path)
    }

    fn pin(&mut self, file: &Document<'_>, name: &At<String>, addresses: &Addresses) -> Result<()> {
        let origin = file.at(name);
        let Ok(Host::Name(name)) = name.get().parse() else {
            bail!(origin.error("expected a host name, with no wildcard and no port"));
        };
        let addresses: Result<Vec<IpAddr>, _> =
            addresses.as_slice().iter().map(|text| text.parse()).collect();
        let addresses =
            addresses.map_err(|_| origin.error("expected an IP address, with no port"))?;
        ensure!(!addresses.is_empty(), origin.error("give at least one address"));
        self.policy.network.pins.insert(name, addresses);
        Ok(())
    }
}
