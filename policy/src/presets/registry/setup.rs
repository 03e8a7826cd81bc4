//! What a package tool needs inside, and the helpers that find it out from the host's settings.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use common::paths;
use common::text::shown;
use http::Uri;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::host_command;
use crate::project::Project;

/// Its name among the sandbox's own files.
pub const CARGO_CONFIG: &str = "cargo.toml";

/// What it takes for a tool to fetch packages inside, and not to publish any.
#[derive(Default)]
pub struct Setup {
    pub hosts: BTreeSet<String>,
    /// The requests besides `GET` and `HEAD` that fetching takes, from any path on.
    pub posts: Option<&'static str>,
    pub tokens: Vec<Token>,
    pub env: Vec<(&'static str, String)>,
    /// One of the sandbox's own files: its name and its text.
    pub file: Option<(&'static str, String)>,
    /// The user's files that may hold a token.
    pub sources: Vec<PathBuf>,
}

pub struct Token {
    pub name: String,
    pub value: String,
    /// It goes to the requests under these.
    pub places: Vec<Url>,
}

#[derive(Clone)]
pub struct Url {
    pub is_plain: bool,
    /// With its port, if it names one.
    pub host: String,
    /// With no slash at its end.
    pub path: String,
    pub(super) login: Option<(String, String)>,
}

/// The host, as far as no sandbox can have written it.
pub(super) struct Host<'a> {
    pub(super) project: &'a Project,
    pub(super) writable: &'a [PathBuf],
    pub(super) sources: RefCell<Vec<PathBuf>>,
}

impl Setup {
    /// Returns its placeholder. A second token of the same name gets a number.
    pub(super) fn add_token(&mut self, name: &str, value: String, places: Vec<Url>) -> String {
        let name = match self.tokens.iter().filter(|own| own.name.starts_with(name)).count() {
            0 => name.to_owned(),
            count => format!("{name}_{}", count + 1),
        };
        let placeholder = format!("sandbox:resolve:env:{name}");
        self.tokens.push(Token { name, value, places });
        placeholder
    }

    pub(super) fn add_registry(&mut self, url: &str) -> Result<Url> {
        let url = Url::parse(url).context("a registry's address is no http:// or https:// URL")?;
        self.hosts.insert(url.host.clone());
        Ok(url)
    }
}

impl Url {
    /// It may start with a prefix such as `sparse+`, and end in a template.
    pub fn parse(text: &str) -> Option<Self> {
        let (scheme, rest) = text.split('{').next()?.split_once("://")?;
        let is_plain = match scheme.rsplit('+').next()? {
            "http" => true,
            "https" => false,
            _ => return None,
        };
        let uri: Uri = format!("https://{rest}").parse().ok()?;
        let authority = uri.authority()?.as_str();
        let (login, host) = authority
            .rsplit_once('@')
            .map_or((None, authority), |(login, host)| (Some(login), host));
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        netpolicy::Host::with_optional_port(host).ok()?;
        Some(Self {
            is_plain,
            host: host.into(),
            path: uri.path().trim_end_matches('/').into(),
            login: login.map(|(user, password)| (decoded(user), decoded(password))),
        })
    }

    /// The files of an index often lie beside it.
    pub(super) fn parent(&self) -> Self {
        Self { path: self.path.rsplit_once('/').unwrap_or_default().0.into(), ..self.clone() }
    }

    pub(super) fn with_login(&self, login: &str) -> String {
        let (scheme, at) =
            (if self.is_plain { "http" } else { "https" }, if login.is_empty() { "" } else { "@" });
        format!("{scheme}://{login}{at}{}{}/", self.host, self.path)
    }
}

impl Host<'_> {
    /// Runs a program in `/`, where no project's settings count. No error quotes what it prints.
    pub(super) fn ask(&self, program: &str, arguments: &[&str]) -> Result<Value> {
        let arguments: Vec<_> = arguments.iter().map(|&word| word.into()).collect();
        let run = || -> Result<_> {
            let mut command =
                host_command::command(self.project, self.writable, Path::new(program), &arguments)?;
            // These would load code from wherever they point.
            for name in ["NODE_OPTIONS", "NODE_PATH"] {
                command.env_remove(name);
            }
            let output = command.stdin(Stdio::null()).output()?;
            ensure!(output.status.success(), "it ended with {}", output.status);
            serde_json::from_slice(&output.stdout).ok().context("its answer is not JSON")
        };
        run().with_context(|| format!("cannot ask {program}"))
    }

    pub(super) fn toml(&self, file: &Path) -> Result<Value> {
        let parsed = toml::from_str(&self.settings(file)?).ok();
        parsed.with_context(|| format!("{} is not valid TOML", shown(file)))
    }

    /// Empty if there is no such file.
    pub(super) fn settings(&self, file: &Path) -> Result<String> {
        let real = self.project.resolve(file, self.writable)?.real;
        if !paths::exists(&real) || real == Path::new("/dev/null") {
            return Ok(String::new());
        } else if let Some(place) = self.project.writable_by_a_sandbox(&real, self.writable) {
            let record = self.project.state.writable_record(place);
            let remedy = paths::exists(&record)
                .then(|| format!("\nif all there is as you left it, remove {}", shown(&record)));
            bail!(
                "a sandbox that can write {} could have changed {}{}",
                shown(place),
                shown(file),
                remedy.unwrap_or_default()
            );
        }
        let bytes =
            paths::read(&real, 1).with_context(|| format!("cannot read {}", shown(file)))?;
        let text = crate::settings::decode(file, &bytes)?;
        if ["@", "token", "_auth", "_password"].iter().any(|sign| text.contains(sign)) {
            self.sources.borrow_mut().push(real);
        }
        Ok(text.into())
    }
}

pub(super) fn variables() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}
