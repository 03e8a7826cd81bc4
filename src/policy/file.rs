//! Reads policy files. Every key that is accepted here is enforced.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use netpolicy::{Effect, Host, Pattern, Rule, StandIns};
use secrets::Name;

use super::document::{self, Node};
use super::origin::SourceFile;
use super::{Located, Policy, limits, mcp, redact, secret};
use crate::files::{HideRule, PathPattern, ssh};
use crate::message::shown;
use crate::project::Project;
use crate::{paths, presets};

const MOST_MEGABYTES: u64 = 1;
const MOST_FILES: usize = 64;

/// Contents by real path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

/// A policy file's text, without a byte-order mark.
pub fn decode<'a>(path: &Path, bytes: &'a [u8]) -> Result<&'a str> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.with_context(|| format!("{} is not UTF-8 text: save it as UTF-8", shown(path)))?;
    Ok(text.trim_start_matches('\u{feff}'))
}

impl Policy {
    /// Takes a file's bytes from `known` if they are there, and else from the disk.
    pub fn from_file(project: &Project, path: &Path, known: Files) -> Result<Self> {
        let mut reader = Reader {
            project,
            known,
            open: Vec::new(),
            done: Vec::new(),
            door: None,
            policy: Self::default(),
        };
        let path = reader.fetch(path)?;
        reader.read(&path)?;
        reader.door.take().into_iter().try_for_each(|own| reader.policy.add_door(project, own))?;
        reader.policy.settle_connections()?;
        reader.policy.secrets.values().try_for_each(secret::check_hosts)?;
        Ok(Self { file: Some(path), ..reader.policy })
    }
}

struct Reader<'a> {
    project: &'a Project,
    known: Files,
    /// The file being read, after those that extend it.
    open: Vec<PathBuf>,
    /// Those that have been read as policies.
    done: Vec<PathBuf>,
    door: Option<Located<PathBuf>>,
    policy: Policy,
}

impl Reader<'_> {
    /// Adds a file to the policy's, and returns its real path.
    fn fetch(&mut self, path: &Path) -> Result<PathBuf> {
        let context = || format!("cannot read {}", shown(path));
        let real = self.project.resolve(path, &[]).with_context(context)?.real;
        if !self.policy.files.contains_key(&real) {
            ensure!(
                self.policy.files.len() < MOST_FILES,
                "a policy is made of at most {MOST_FILES} files"
            );
            let bytes =
                self.known.remove(&real).map_or_else(|| paths::read(&real, MOST_MEGABYTES), Ok);
            self.policy.files.insert(real.clone(), bytes.with_context(context)?);
        }
        Ok(real)
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let text = decode(path, &self.policy.files[path])?.to_owned();
        let file = Rc::new(SourceFile { path: path.to_owned(), text });
        let document = document::parse(&file)?;
        self.open.push(path.to_owned());
        let mut tables = Node::root(&file, &document).fields(&[
            "extends",
            "nested",
            "door",
            "limits",
            "filesystem",
            "env",
            "network",
            "lens",
            "secrets",
            "redact",
            "approvals",
            "mcp",
        ])?;
        // Where two files set the same thing, the one that extends has the last word.
        tables.sort_by_key(|table| table.key != "extends");
        for table in tables {
            match table.key {
                "extends" => table.strings()?.iter().try_for_each(|entry| self.extend(entry))?,
                "filesystem" => self.filesystem(&table)?,
                "nested" => self.policy.nested = table.boolean()?,
                "door" => self.door = Some(table.string()?.try_map(|text| self.door_file(text))?),
                "limits" => limits::read(&table, &mut self.policy.limits)?,
                "lens" => self.policy.lens.read(&table)?,
                "redact" => redact::read(&table, &mut self.policy.redaction)?,
                "approvals" => self.policy.approvals.read(&table)?,
                "mcp" => table.entries()?.iter().try_for_each(|own| self.connection(own))?,
                "env" => self.env(&table)?,
                "network" => self.network(&table)?,
                _ => table.entries()?.iter().try_for_each(|secret| self.secret(secret))?,
            }
        }
        self.done.extend(self.open.pop());
        Ok(())
    }

    fn extend(&mut self, entry: &Located<&str>) -> Result<()> {
        if !entry.value.ends_with(".toml") {
            let hint = |error| format!("{error}; or name policy files, which end in .toml");
            self.policy.want(entry.try_map(|name| presets::named(name).map_err(hint))?.value);
            return Ok(());
        }
        let path = entry.try_map(|text| {
            let path = self.fetch(&self.path(text)?)?;
            ensure!(!self.open.contains(&path), "these files extend each other in a circle");
            Ok(path)
        })?;
        if self.done.contains(&path.value) { Ok(()) } else { self.read(&path.value) }
    }

    fn filesystem(&mut self, table: &Node<'_>) -> Result<()> {
        for field in table.fields(&[
            "read",
            "write",
            "hide",
            "unhide",
            "toolchains",
            "sockets",
            "devices",
        ])? {
            if field.key == "toolchains" {
                self.policy.without_toolchains = !field.boolean()?;
                continue;
            }
            for entry in field.strings()? {
                if field.key == "sockets" && entry.value == "$SSH_AUTH_SOCK" {
                    self.policy.sockets.extend(ssh::agent().map(|path| entry.origin.holding(path)));
                    continue;
                }
                let path = entry.try_map(|text| self.path(text))?;
                let (project, base) = (self.project, &self.base().to_owned());
                match field.key {
                    "read" => self.policy.read.push(path),
                    "write" => self.policy.write.push(path),
                    "sockets" => self.policy.sockets.push(path),
                    "devices" => self.policy.devices.push(path),
                    "hide" => self
                        .policy
                        .hide
                        .extend(entry.try_map(|text| HideRule::parse(project, base, text))?.value),
                    _ => self
                        .policy
                        .unhide
                        .push(entry.try_map(|text| PathPattern::parse(project, base, text))?.value),
                }
            }
        }
        Ok(())
    }

    fn env(&mut self, table: &Node<'_>) -> Result<()> {
        for field in table.fields(&["pass", "set"])? {
            if field.key == "pass" {
                for entry in field.strings()? {
                    self.policy.pass.push(entry.try_map(|text| text.parse())?);
                }
                continue;
            }
            self.policy.set.extend(variables(&field)?);
        }
        Ok(())
    }

    fn network(&mut self, table: &Node<'_>) -> Result<()> {
        for field in table.fields(&[
            "allow",
            "deny",
            "unlisted",
            "inspect",
            "ca_files",
            "hosts",
            "publish",
            "stand_ins",
            "capture",
        ])? {
            match field.key {
                "allow" => field.strings()?.iter().try_for_each(|rule| self.policy.allow(rule))?,
                "deny" => self
                    .policy
                    .network
                    .deny
                    .extend(field.each(|text| Rule::parse(text, Effect::Deny))?),
                // Like deny it only tightens, so a name with no port means every port.
                "inspect" => self
                    .policy
                    .network
                    .inspect
                    .extend(field.each(|text| Pattern::parse(text, Effect::Deny))?),
                "unlisted" => self.policy.network.ask = field.is_second_of(["block", "ask"])?,
                "capture" => {
                    self.policy.network.explicit_proxy =
                        field.is_second_of(["transparent", "proxy"])?
                }
                "publish" => self.policy.network.publish.extend(field.ports()?),
                "stand_ins" => {
                    let texts: Vec<_> = field.strings()?.iter().map(|text| text.value).collect();
                    let ranges = StandIns::parse(&texts).map_err(|error| field.origin.error(error));
                    self.policy.network.stand_ins = ranges?;
                }
                "ca_files" => {
                    let files = field.each(|text| self.ca_file(text))?;
                    self.policy.ca_files.extend(files);
                }
                _ => field.entries()?.iter().try_for_each(|pin| self.pin(pin))?,
            }
        }
        Ok(())
    }

    fn ca_file(&mut self, text: &str) -> Result<PathBuf> {
        let path = self.fetch(&self.path(text)?)?;
        let pem = decode(&path, &self.policy.files[&path])
            .is_ok_and(|pem| proxy::Roots::is_valid(pem.as_bytes()));
        ensure!(
            pem,
            "expected a UTF-8 file of PEM certificates; `openssl x509 -inform der -in FILE` converts a binary one"
        );
        Ok(path)
    }

    fn door_file(&mut self, text: &str) -> Result<PathBuf> {
        let words = "door takes a rules file, whose name ends in .toml";
        ensure!(text.ends_with(".toml"), words);
        let path = self.fetch(&self.path(text)?)?;
        ensure!(path.extension().is_some_and(|kind| kind == "toml"), words);
        let text = decode(&path, &self.policy.files[&path])?.to_owned();
        document::parse(&Rc::new(SourceFile { path: path.clone(), text })).map(|_| path)
    }

    fn pin(&mut self, pin: &Node<'_>) -> Result<()> {
        if pin.entries().is_ok() {
            bail!(pin.origin.error(
                "a name with dots needs quotes, as in \"api.example.test\" = \"127.0.0.1\""
            ));
        }
        let Ok(Host::Name(name)) = pin.key.parse() else {
            bail!(pin.origin.error("expected a host name, with no wildcard and no port"));
        };
        let address = |entry: &Located<&str>| {
            Ok(entry
                .try_map(|text| {
                    text.parse::<IpAddr>().or(Err("expected an IP address, with no port"))
                })?
                .value)
        };
        let addresses: Vec<_> =
            pin.one_or_more_strings()?.iter().map(address).collect::<Result<_>>()?;
        ensure!(!addresses.is_empty(), pin.origin.error("give at least one address"));
        self.policy.network.pins.insert(name, addresses);
        Ok(())
    }

    fn secret(&mut self, table: &Node<'_>) -> Result<()> {
        let secret = secret::read(name_of(table)?, table, &|text| self.path(text))?;
        self.policy.secrets.insert(secret.spec.name.clone(), secret);
        Ok(())
    }

    fn connection(&mut self, table: &Node<'_>) -> Result<()> {
        let mut all = std::mem::take(&mut self.policy.mcp);
        mcp::read(&mut all, table, &|text| self.path(text)).map(|()| self.policy.mcp = all)
    }

    fn path(&self, text: &str) -> Result<PathBuf> {
        ensure!(!text.is_empty() && !text.contains('\0'), "expected a path");
        ensure!(
            !text.starts_with('$'),
            "variables are not expanded in a path: write ~ for your home"
        );
        Ok(self.project.absolute(Path::new(text), self.base()))
    }

    /// The directory of the file being read.
    fn base(&self) -> &Path {
        self.open.last().and_then(|file| file.parent()).unwrap_or(Path::new("/"))
    }
}

pub(super) fn variables(table: &Node<'_>) -> Result<BTreeMap<Name, Located<String>>> {
    let variable = |entry: &Node<'_>| {
        let value = entry.string()?.value;
        ensure!(!value.contains('\0'), entry.origin.error("a variable cannot hold a NUL"));
        Ok((name_of(entry)?, entry.origin.holding(value.to_owned())))
    };
    table.entries()?.iter().map(variable).collect()
}

fn name_of(node: &Node<'_>) -> Result<Name> {
    node.key.parse().map_err(|error| node.origin.error(error))
}
