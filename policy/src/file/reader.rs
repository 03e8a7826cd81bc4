//! Applies a policy file, and the files that it extends, to a [`Policy`].

use std::mem;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use common::paths;
use netpolicy::{CaBundle, Effect, Host, HostName, StandIns};

use super::document::{self, Document, Result};
use super::error::{Fault, FileError, MAX_FILES};
use super::format::{self, Addresses, Capture, PolicyToml, Unlisted};
use super::value::At;
use super::{credentials, mcp, personal, secret, settings};
use crate::hide::HideRule;
use crate::model::{Files, Policy};
use crate::origin::{Located, SourceFile};
use crate::parse::{ParseError, parse_host_pattern, parse_rule};
use crate::pattern::PathPattern;
use crate::project::{PathError, Project};
use crate::settings::decode;
use crate::{pattern, presets, system};

const MAX_FILE_MEGABYTES: u64 = 1;
/// The most that all patterns of `hide` and `unhide` may [cost](pattern::cost) together.
const MAX_PATTERN_COST: usize = 10_000;

struct Reader<'a> {
    project: &'a Project,
    /// Bytes to use in place of what is on the disk.
    known: Files,
    /// The chain of `extends` from the main file down to the file that is being read.
    reading: Vec<PathBuf>,
    /// The files that have been applied. A file that two others extend is applied once.
    done: Vec<PathBuf>,
    /// The data door's rules file.
    door: Option<Located<PathBuf>>,
    pattern_cost: usize,
    /// Whether the personal policy, or a file that it extends, is being read.
    is_personal: bool,
    policy: Policy,
}

/// A main policy file, and the bytes to use in place of what is on the disk.
pub type Input<'a> = (&'a Path, Files);

/// Reads the personal policy and then the project's, which so has the last word. Also returns the file
/// that `door` names, which the caller makes a connection of.
pub fn read(
    project: &Project,
    personal: Option<Input<'_>>,
    main: Option<Input<'_>>,
) -> Result<(Policy, Option<Located<PathBuf>>), FileError> {
    let mut reader = Reader {
        project,
        known: Files::new(),
        reading: Vec::new(),
        done: Vec::new(),
        door: None,
        pattern_cost: 0,
        is_personal: true,
        policy: Policy::empty(),
    };
    if let Some(input) = personal {
        let file = reader.apply_main_file(input)?;
        personal::complete(&mut reader.policy, project, file);
    }
    if let Some(input) = main {
        let personal_servers = mem::take(&mut reader.policy.mcp);
        reader.is_personal = false;
        reader.policy.file = Some(reader.apply_main_file(input)?);
        personal::add_servers(&mut reader.policy, personal_servers);
    }
    Ok((reader.policy, reader.door))
}

impl Reader<'_> {
    /// Returns the file's real path.
    fn apply_main_file(&mut self, (path, known): Input<'_>) -> Result<PathBuf, FileError> {
        (self.known, self.done, self.pattern_cost) = (known, Vec::new(), 0);
        let real = self.fetch(path)?;
        self.apply_file(&real).map(|()| real)
    }

    /// Whether the file that is being applied is the personal policy itself. Its directory means
    /// nothing to a project, and changes if the user moves the file into their dotfiles.
    fn is_personal_main_file(&self) -> bool {
        self.is_personal && self.reading.is_empty()
    }

    /// Adds a file's bytes to the policy's files, which trust covers. Returns the file's real path.
    fn fetch(&mut self, path: &Path) -> Result<PathBuf, FileError> {
        let unreadable = |cause: PathError| FileError::Unreadable { path: path.into(), cause };
        let real = self.project.resolve(path, &[]).map_err(unreadable)?.real;
        if self.policy.files.contains_key(&real) {
            return Ok(real);
        } else if self.policy.files.len() >= MAX_FILES {
            return Err(FileError::TooManyFiles);
        }
        let bytes = match self.known.remove(&real) {
            Some(bytes) => bytes,
            None => {
                paths::read(&real, MAX_FILE_MEGABYTES).map_err(|cause| unreadable(cause.into()))?
            }
        };
        self.policy.files.insert(real.clone(), bytes);
        Ok(real)
    }

    /// The text of a file that has been fetched.
    fn text(&self, real: &Path) -> Result<&str, FileError> {
        Ok(decode(real, &self.policy.files[real])?)
    }

    fn apply_file(&mut self, path: &Path) -> Result<(), FileError> {
        let source = SourceFile::new(path, self.text(path)?, self.is_personal);
        let (file, contents) = &Document::parse(self.project, source)?;
        // No `..` here: a key that is added to the format must be applied, or this does not compile.
        let PolicyToml {
            extends,
            nested,
            door,
            filesystem,
            env,
            network,
            secrets,
            ssh,
            aws,
            gcloud,
            mcp,
            approvals,
            checkpoints,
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
        settings::checkpoints(file, &checkpoints.0, policy)?;
        settings::lens(file, &lens.0, &mut policy.lens)?;
        settings::redact(file, &redact.0, &mut policy.redaction)?;
        settings::limits(file, &limits.0, &mut policy.limits)?;
        for (name, table) in secrets {
            let secret = secret::read(file, name, &table.0)?;
            policy.secrets.insert(secret.spec.name.clone(), secret);
        }
        ssh.iter().try_for_each(|table| credentials::ssh(file, table, policy))?;
        aws.iter().try_for_each(|table| credentials::aws(file, &table.0, policy))?;
        gcloud.iter().try_for_each(|table| credentials::gcloud(file, &table.0, policy))?;
        for (name, table) in mcp {
            mcp::apply(file, name, &table.0, &mut policy.mcp)?;
        }
        file.report_to(policy);
        Ok(())
    }

    /// Applies one entry of `extends`, which is a preset or another file.
    fn extend(&mut self, file: &Document<'_>, entry: &At<String>) -> Result<(), FileError> {
        if !entry.get().ends_with(".toml") {
            let preset =
                file.convert(entry, |name| presets::named(name).ok_or(Fault::UnknownPreset));
            self.policy.select_preset(preset?.value);
            return Ok(());
        }
        let path = file.convert(entry, |text| {
            let path = self.fetch(&file.path(text)?)?;
            if self.reading.contains(&path) { Err(Fault::ExtendsCycle) } else { Ok(path) }
        })?;
        if self.done.contains(&path.value) { Ok(()) } else { self.apply_file(&path.value) }
    }

    fn filesystem(&mut self, file: &Document<'_>, table: &format::Filesystem) -> Result<()> {
        let format::Filesystem { read, write, hide, unhide, toolchains, sockets, devices } = table;
        let (project, is_personal) = (self.project, self.is_personal);
        let for_every_project = self.is_personal_main_file();
        let base = match for_every_project {
            true => project.workspace.as_ref().unwrap_or(&project.directory),
            false => file.directory(),
        };
        let (policy, path) = (&mut self.policy, |text: &str| file.path(text));
        let grant = |text: &str| {
            let (path, written) = (path(text)?, Path::new(text));
            let is_relative = written.is_relative() && !written.starts_with("~");
            if for_every_project && is_relative {
                Err(Fault::RelativePersonalGrant)
            } else {
                Ok(path)
            }
        };
        policy.read.extend(file.convert_all(read, grant)?);
        policy.write.extend(file.convert_all(write, grant)?);
        policy.devices.extend(file.convert_all(devices, grant)?);
        for entry in sockets {
            // This is the one variable that is expanded. With no SSH agent, nothing is granted.
            if entry.get() == "$SSH_AUTH_SOCK" {
                policy.sockets.extend(system::ssh_agent().map(|path| file.at(entry).holding(path)));
            } else {
                policy.sockets.push(file.convert(entry, grant)?);
            }
        }
        for text in hide.iter().chain(unhide) {
            self.pattern_cost += file.convert(text, pattern::cost)?.value;
            if self.pattern_cost > MAX_PATTERN_COST {
                return Err(file.at(text).error(Fault::TooManyPathPatterns(MAX_PATTERN_COST)));
            }
        }
        // A pattern must pass the checks of a path too.
        let hide_rules =
            |text: &str| path(text).and_then(|_| Ok(HideRule::parse(project, base, text)?));
        let pattern =
            |text: &str| path(text).and_then(|_| Ok(PathPattern::parse(project, base, text)?));
        for Located { value: rules, origin } in file.convert_all(hide, hide_rules)? {
            for mut rule in rules {
                rule.is_personal = is_personal;
                policy.origins.note_entry("hide", &rule, origin.clone());
                policy.hide.push(rule);
            }
        }
        let unhide = file.convert_all(unhide, pattern)?;
        policy.unhide.extend(policy.origins.note_list("unhide", unhide));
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
            client_certificates,
            hosts,
            publish,
            stand_ins,
            capture,
        } = table;
        for rule in file.convert_all(allow, |text| parse_rule(text, Effect::Allow))? {
            self.policy.add_allow_rule(rule);
        }
        for Located { value, origin } in
            file.convert_all(ca_files, |text| self.ca_file(file, text))?
        {
            self.policy.origins.note_entry("ca_files", value.display(), origin);
            self.policy.ca_files.push(value);
        }
        credentials::client_certificates(file, client_certificates, &mut self.policy)?;
        // Two spellings can name one host. The later one in the file wins.
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort_by_key(|(name, _)| name.span().start);
        for (name, addresses) in hosts {
            let host =
                self.pin(name.get(), addresses).map_err(|fault| file.at(name).error(fault))?;
            self.policy.origins.note_key(format!("network.hosts.{host}"), file.at(name));
        }

        let Policy { network, origins, .. } = &mut self.policy;
        let deny = file.convert_all(deny, |text| parse_rule(text, Effect::Deny))?;
        network.deny.extend(origins.note_list("deny", deny));
        // Like deny, inspect only tightens, so a name with no port means every port.
        let inspect = file.convert_all(inspect, |text| parse_host_pattern(text, Effect::Deny))?;
        network.inspect.extend(origins.note_list("inspect", inspect));
        network.publish.extend(publish.iter().map(|port| port.get()));
        for port in publish {
            origins.note_entry("publish", port, file.key("network.publish"));
        }
        network.ask = unlisted.map_or(network.ask, |choice| choice == Unlisted::Ask);
        network.explicit_proxy =
            capture.map_or(network.explicit_proxy, |choice| choice == Capture::Proxy);
        if let Some(ranges) = stand_ins {
            let texts = Vec::from_iter(ranges.get().iter().map(String::as_str));
            network.stand_ins = StandIns::parse(&texts)
                .map_err(|cause| file.key_of(ranges).error(ParseError::new(cause).into()))?;
        }
        Ok(())
    }

    fn ca_file(&mut self, file: &Document<'_>, text: &str) -> Result<PathBuf, Fault> {
        let path = self.fetch(&file.path(text)?)?;
        let is_pem = self.text(&path).is_ok_and(|pem| CaBundle::is_valid(pem.as_bytes()));
        if is_pem { Ok(path) } else { Err(Fault::NotPem) }
    }

    fn door_file(&mut self, file: &Document<'_>, text: &str) -> Result<PathBuf, Fault> {
        if !text.ends_with(".toml") {
            return Err(Fault::DoorFileNotToml);
        }
        let path = self.fetch(&file.path(text)?)?;
        // The name may have been that of a symbolic link.
        if path.extension().is_none_or(|extension| extension != "toml") {
            return Err(Fault::DoorFileNotToml);
        }
        document::check_syntax(&path, self.text(&path)?).map_err(FileError::At)?;
        Ok(path)
    }

    /// Applies one entry of `[network.hosts]`.
    fn pin(&mut self, name: &str, addresses: &Addresses) -> Result<HostName, Fault> {
        let Ok(Host::Name(name)) = name.parse() else { return Err(Fault::NotAHostName) };
        let addresses = addresses.as_slice().iter().map(|text| text.parse::<IpAddr>());
        let addresses = addresses.collect::<Result<Vec<_>, _>>().or(Err(Fault::NotAnAddress))?;
        if addresses.is_empty() {
            return Err(Fault::NoAddress);
        }
        self.policy.network.pins.insert(name.clone(), addresses);
        Ok(name)
    }
}
