//! Reads the rules file. Every key that is accepted here is enforced.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure, Context, Result};
use serde::{Deserialize, Serialize};
use toml_edit::{Document, Item};
use url::Url;

use crate::places;
use super::deny::DEFAULTS;
use super::{oddity, Bucket, CsvHints, Deny, Limits, Location, Root, Rules, Service, SignIn};

const LARGEST: u64 = 1 << 20;
const KEYS: [&str; 5] = ["roots", "deny", "undeny", "hide_columns", "limits"];
const ROOT_KEYS: [&str; 10] = [
    "path",
    "enabled",
    "endpoint",
    "region",
    "profile",
    "account",
    "sign_in",
    "delimiter",
    "decimal",
    "has_header",
];
const EXAMPLE: &str = "[roots]\nreference = \"s3://acme-data/reference\"\nscratch = \"data\"";

/// A rules file as it was read, once.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    /// With no link in it.
    pub path: PathBuf,
    pub text: String,
    /// What a run keeps secret, beside the door's own places.
    pub closed: Vec<PathBuf>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        ensure!(path.exists(), "there is no {name}, and so no door; a first one:\n\n{EXAMPLE}");
        ensure!(path.is_file(), "{name} is no regular file");
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
        read.with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= LARGEST, "{name} is larger than 1 MB");
        let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        let text = text.with_context(|| format!("{name} is not UTF-8 text: save it as UTF-8"))?;
        Ok(Self {
            path: path.canonicalize()?,
            text: text.trim_start_matches('\u{feff}').into(),
            closed: Vec::new(),
        })
    }

    pub fn rules(&self) -> Result<Rules> {
        let document = Document::parse(&self.text).map_err(|error| {
            self.blame(error.span(), format!("not valid TOML: {}", error.message()))
        })?;
        let own_places = [places::own()?, self.closed.clone()].concat();
        let mut rules = Rules { own_places, ..Rules::default() };
        let mut defaults = Vec::from(DEFAULTS);
        for (key, item) in self.fields(document.as_item(), &KEYS)? {
            match key {
                "deny" => self.each_text(key, item, |text| {
                    Deny::new(text, false).map(|rule| rules.deny.push(rule))
                })?,
                "undeny" => self.each_text(key, item, |text| {
                    defaults.retain(|own| *own != text);
                    let words = format!("undeny takes default patterns: {}", DEFAULTS.join(" "));
                    DEFAULTS.contains(&text).then_some(()).ok_or(words)
                })?,
                "hide_columns" => self.each_text(key, item, |text| rules.hidden.add(text))?,
                "limits" => {
                    for (key, item) in self.fields(item, &Limits::KEYS)? {
                        rules.limits.set(key, item).map_err(|why| self.blame(item.span(), why))?;
                    }
                }
                _ => {
                    for (name, item) in self.fields(item, &[])? {
                        rules.roots.insert(name.into(), self.root(name, item)?);
                    }
                }
            }
        }
        let name = self.path.display();
        ensure!(!rules.roots.is_empty(), "{name} names no root; add some, as in:\n\n{EXAMPLE}");
        rules.deny.extend(defaults.iter().flat_map(|text| Deny::new(text, true)));
        Ok(rules)
    }

    fn root(&self, name: &str, item: &Item) -> Result<Root> {
        let blame = |why: &str| self.blame(item.span(), why);
        let is_word = |own: char| own.is_ascii_alphanumeric() || "-_".contains(own);
        ensure!(
            !name.is_empty() && name.len() <= 64 && name.chars().all(is_word),
            blame("a root's name has up to 64 letters, digits, - and _")
        );
        let fields = match item.is_table_like() {
            true => self.fields(item, &ROOT_KEYS)?,
            false => vec![("path", item)],
        };
        let (_, path) = fields.iter().find(|(key, _)| *key == "path").ok_or(blame("add a path"))?;
        let written = path.as_str().ok_or(blame("a root is a folder or a URL, in quotes"))?;
        let location = self.location(written).map_err(|why| self.blame(path.span(), why))?;
        let mut root = Root {
            written: written.into(),
            location,
            enabled: true,
            csv: CsvHints::default(),
            vouched: Vec::new(),
        };
        for (key, item) in fields {
            match key {
                "has_header" => self.each_text(key, item, |text| {
                    Deny::new(text, false).map(|own| root.vouched.push(own))
                })?,
                _ => root.set(key, item).map_err(|why| self.blame(item.span(), why))?,
            }
        }
        Ok(root)
    }

    fn location(&self, text: &str) -> Result<Location, String> {
        let Some((scheme, rest)) = text.split_once("://") else {
            if text.is_empty() || text.starts_with('$') || text.contains(['*', '\0']) {
                return Err("a root is one folder, with no variable and no wildcard".into());
            }
            let home = places::home().map_err(|error| error.to_string())?;
            return Ok(Location::Local(common::door::local_root(&self.path, &home, text)));
        };
        let service = match scheme {
            "s3" => Service::S3,
            "gs" => Service::Gcs,
            "az" => Service::Azure,
            _ => return Err("a root is a folder, or starts with s3://, gs:// or az://".into()),
        };
        let rest = rest.strip_suffix('/').unwrap_or(rest);
        let (name, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_word = |own: char| own.is_ascii_alphanumeric() || "-_.".contains(own);
        if !name.chars().all(is_word)
            || rest.split('/').any(|own| oddity(own).is_some())
            || rest.contains(['*', '?'])
        {
            return Err(format!("expected {scheme}://BUCKET/PREFIX, with no key and no wildcard"));
        }
        let (name, prefix, sign_in) = (name.into(), prefix.into(), SignIn::Keys);
        let (endpoint, region, profile, account) = Default::default();
        let bucket = Bucket { service, name, prefix, endpoint, region, profile, account, sign_in };
        Ok(Location::Cloud(bucket.into()))
    }

    /// With nothing `known`, the keys are the user's to choose.
    fn fields<'a>(&self, item: &'a Item, known: &[&str]) -> Result<Vec<(&'a str, &'a Item)>> {
        let table = item.as_table_like().ok_or(self.blame(item.span(), "expected a table"))?;
        for (key, _) in table.iter().filter(|(key, _)| !known.contains(key)) {
            let blame = |why| self.blame(table.key(key).and_then(|own| own.span()), why);
            ensure!(!KEYS.contains(&key), blame(format!("{key} belongs above the first table")));
            let words = format!("unknown key {key:?}: the keys here are {}", known.join(", "));
            ensure!(known.is_empty(), blame(words));
        }
        Ok(table.iter().collect())
    }

    fn each_text<E: Display>(
        &self,
        key: &str,
        item: &Item,
        mut take: impl FnMut(&str) -> Result<(), E>,
    ) -> Result<()> {
        let wrong = || self.blame(item.span(), format!("{key} is a list, as in [\"a\", \"b\"]"));
        item.as_array().ok_or_else(wrong)?.iter().try_for_each(|entry| {
            take(entry.as_str().ok_or_else(wrong)?).map_err(|why| self.blame(entry.span(), why))
        })
    }

    /// The line is not quoted, as someone may have pasted a key there.
    fn blame(&self, span: Option<Range<usize>>, why: impl Display) -> anyhow::Error {
        let before = span.and_then(|span| self.text.get(..span.start));
        let line = before.map(|text| format!(":{}", text.matches('\n').count() + 1));
        anyhow!("{}{}: {why}", self.path.display(), line.unwrap_or_default())
    }
}

impl Root {
    fn set(&mut self, key: &str, item: &Item) -> Result<(), String> {
        let flag = item.as_bool().ok_or(format!("{key} is true or false"));
        let text = item.as_str().filter(|own| !own.is_empty());
        let text = text.ok_or(format!("{key} is a string in quotes"));
        match (key, &mut self.location) {
            ("path", _) => {}
            ("enabled", _) => self.enabled = flag?,
            ("decimal", _) => match text?.parse() {
                Ok(mark @ ('.' | ',')) => self.csv.decimal = Some(mark),
                _ => return Err("decimal is \".\" or \",\"".into()),
            },
            ("delimiter", _) => match text?.as_bytes() {
                [byte] if !b"\"\r\n".contains(byte) => self.csv.delimiter = Some(*byte),
                _ => return Err("delimiter is one character, such as \";\" or \"\\t\"".into()),
            },
            (_, Location::Local(_)) => return Err(format!("a local folder takes no {key}")),
            (_, Location::Cloud(bucket)) => bucket.set(key, text?)?,
        }
        Ok(())
    }
}

impl Bucket {
    fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        match (key, self.service) {
            ("region", Service::S3) => self.region = Some(text.into()),
            ("profile", Service::S3) => self.profile = Some(text.into()),
            ("account", Service::Azure) => self.account = Some(text.into()),
            ("endpoint", _) => {
                let is_bare = |url: &Url| {
                    ["http", "https"].contains(&url.scheme())
                        && url.password().or(url.query()).is_none()
                };
                let url = text.parse().ok().filter(is_bare);
                let words = "endpoint is a URL such as https://s3.example.com, with no key in it";
                self.endpoint = Some(url.ok_or(words)?);
            }
            ("sign_in", _) => {
                self.sign_in = match text {
                    "keys" => SignIn::Keys,
                    "instance" => SignIn::Instance,
                    "anonymous" => SignIn::Anonymous,
                    _ => return Err("sign_in is \"keys\", \"instance\" or \"anonymous\"".into()),
                }
            }
            ("account", _) => return Err("account is only for az://".into()),
            _ => return Err(format!("{key} is only for s3://")),
        }
        match self.profile.is_some() && self.sign_in != SignIn::Keys {
            true => Err("a profile is only for sign_in = \"keys\"".into()),
            false => Ok(()),
        }
    }
}
