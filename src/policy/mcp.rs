//! Reads the `[mcp.NAME]` tables.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use gateway::{BUILTIN, Permission, Picks};
use http::{HeaderName, Uri};
use netpolicy::{Effect, Host, Pattern, Rule, Target};
use secrets::{Interval, Limits, Name, Place, Spec};

use super::document::Node;
use super::{Located, Origin, Policy, Secret, Source, file};

const KEYS: [&str; 11] = [
    "url",
    "command",
    "secret",
    "header",
    "tools",
    "resources",
    "prompts",
    "timeout",
    "allow",
    "env",
    "read",
];
const USUAL_TIMEOUT: Interval = Interval(Duration::from_secs(300));
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
const LONGEST_NAME: usize = 64;

pub struct Connection {
    /// The place of its first table.
    pub origin: Origin,
    /// `None` only until every file has been read.
    pub server: Option<Located<Server>>,
    pub secrets: Vec<Located<Name>>,
    pub(super) header: Option<Located<Header>>,
    pub picks: Picks,
    /// Whether any file gives it `tools`, even none.
    pub(super) names_tools: bool,
    pub timeout: Interval,
    /// These three are for a command's own sandbox.
    pub allow: Vec<Located<Rule>>,
    pub env: BTreeMap<Name, Located<String>>,
    pub read: Vec<Located<PathBuf>>,
}

pub enum Server {
    Url(Url),
    /// A bare name or an absolute path, and its arguments.
    Command(PathBuf, Vec<String>),
    /// The data door, and its rules among the policy's files.
    Door(PathBuf),
}

pub struct Url {
    pub target: Target,
    pub tls: bool,
    /// With its query.
    pub path: String,
    /// For its host and port alone.
    pub rule: Rule,
}

/// The header that carries a secret, and the word in front of the value.
#[derive(Clone)]
pub struct Header {
    pub name: HeaderName,
    pub scheme: String,
}

/// `path` makes a path of the file absolute.
pub(super) fn read(
    connections: &mut BTreeMap<String, Connection>,
    table: &Node<'_>,
    path: &dyn Fn(&str) -> Result<PathBuf>,
) -> Result<()> {
    let (name, fields) = (table.key, table.fields(&KEYS)?);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    ensure!(
            name.len() <= LONGEST_NAME
                && name.starts_with(|first: char| first.is_ascii_alphanumeric())
                && name.bytes().all(is_plain),
            table.origin.error(format!("a connection's name has up to {LONGEST_NAME} letters, digits, - and _, and starts with a letter or a digit"))
        );
    ensure!(
        !name.eq_ignore_ascii_case(BUILTIN),
        table.origin.error("this name is taken by the built-in tools: choose another")
    );
    if let Some(second) = fields.iter().filter(|own| matches!(own.key, "url" | "command")).nth(1) {
        bail!(second.origin.error("a connection has a url or a command, not both"));
    }
    let own = connections.entry(name.into()).or_insert_with(|| Connection::new(&table.origin));
    fields.iter().try_for_each(|field| own.read_field(field, path))
}

impl Policy {
    /// Whether a secret is a connection's, and so kept from the agent altogether.
    pub fn withholds(&self, name: &Name) -> bool {
        self.mcp.values().flat_map(|own| &own.secrets).any(|own| own.value == *name)
    }

    /// Once every file has been read: checks each connection, and fills in its secrets.
    pub(super) fn settle_connections(&mut self) -> Result<()> {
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
                        spec: Spec::new(key.clone()),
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
            let Picks { tools, resources, prompts } = &own.picks;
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
    pub fn for_server(mut self, name: &str) -> Option<Self> {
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
    pub fn url(&self) -> Option<&Url> {
        match &self.server.as_ref()?.value {
            Server::Url(url) => Some(url),
            Server::Command(..) | Server::Door(_) => None,
        }
    }

    pub fn header(&self) -> Header {
        let usual = || Header { name: http::header::AUTHORIZATION, scheme: "Bearer".into() };
        self.header.as_ref().map_or_else(usual, |own| own.value.clone())
    }

    pub(super) fn new(origin: &Origin) -> Self {
        let (server, secrets, header, picks, allow, env, read) = Default::default();
        let (origin, timeout) = (origin.clone(), USUAL_TIMEOUT);
        Self {
            origin,
            server,
            secrets,
            header,
            picks,
            names_tools: false,
            timeout,
            allow,
            env,
            read,
        }
    }

    /// Errors about what may be a pasted key point at the field's name.
    fn read_field(
        &mut self,
        field: &Node<'_>,
        path: &dyn Fn(&str) -> Result<PathBuf>,
    ) -> Result<()> {
        let blame = |words: &str| field.origin.error(words);
        match field.key {
            "url" => {
                let url = field.string()?.value.parse().map_err(blame)?;
                self.server = Some(field.origin.holding(Server::Url(url)));
            }
            "command" => self.server = Some(field.origin.holding(command(field, path)?)),
            "secret" => {
                let name = |text: &Located<&str>| {
                    let name =
                        text.value.parse::<Name>().ok().filter(|own| !own.looks_like_a_key());
                    let words =
                        "secret takes a name, from [secrets.NAME] or the store, and not a value";
                    Ok(field.origin.holding(name.ok_or_else(|| blame(words))?))
                };
                self.secrets =
                    field.one_or_more_strings()?.iter().map(name).collect::<Result<_>>()?;
            }
            "header" => {
                self.header =
                    Some(field.origin.holding(field.string()?.value.parse().map_err(blame)?))
            }
            "tools" => {
                self.names_tools = true;
                let example =
                    "tools is a table, as in tools = { search = \"allow\", close = \"ask\" }";
                for tool in field.entries().map_err(|_| blame(example))? {
                    ensure!(
                        !tool.key.contains('*'),
                        tool.origin.error("name each tool: there is no wildcard")
                    );
                    ensure!(
                        tool.entries().is_err(),
                        tool.origin.error("a name with dots needs quotes")
                    );
                    ensure!(
                        !tool.string().is_ok_and(|own| own.value == "deny"),
                        tool.origin.error(format!(
                            "{} is \"allow\" or \"ask\": leave it out to deny it",
                            tool.key
                        ))
                    );
                    let asks = tool.is_second_of(["allow", "ask"])?;
                    let permission = if asks { Permission::Ask } else { Permission::Allow };
                    self.picks.tools.insert(tool.key.into(), permission);
                }
            }
            "resources" => self.picks.resources = picked(field)?,
            "prompts" => self.picks.prompts = picked(field)?,
            "timeout" => {
                self.timeout = field.parsed()?;
                ensure!(self.timeout.0 <= LONGEST_TIMEOUT, blame("a timeout is at most a day"));
            }
            "allow" => {
                let rule =
                    |text: &Located<&str>| text.try_map(|text| Rule::parse(text, Effect::Allow));
                self.allow = field.strings()?.iter().map(rule).collect::<Result<_>>()?;
            }
            "env" => self.env = file::variables(field)?,
            _ => {
                let grant = |text: &Located<&str>| text.try_map(|text| path(text));
                self.read = field.strings()?.iter().map(grant).collect::<Result<_>>()?;
            }
        }
        Ok(())
    }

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
    fn take_in(&self, spec: &mut Spec, is_bare: bool) -> Result<()> {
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

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let uri: Uri = text.parse().ok()?;
            let tls = ["http", "https"].iter().position(|&own| Some(own) == uri.scheme_str())? == 1;
            let (host, port) = Host::with_optional_port(uri.authority()?.as_str()).ok()?;
            let target = Target { host, port: port.unwrap_or(if tls { 443 } else { 80 }) };
            let rule = Rule::parse(&target.to_string(), Effect::Allow).ok()?;
            let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
            (!target.host.is_internal()).then(|| Self {
                target,
                tls,
                path: format!("{}{query}", uri.path()),
                rule,
            })
        };
        parse()
            .ok_or("expected a server's URL, such as https://mcp.example.com/mcp, with no password")
    }
}

impl FromStr for Header {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const OURS: [&str; 7] =
            ["accept", "connection", "content-", "host", "mcp-", "transfer-encoding", "upgrade"];
        let (name, scheme) = text.split_once(':').unwrap_or((text, ""));
        let (name, scheme) = (name.parse::<HeaderName>().ok(), scheme.trim());
        let is_word = scheme.len() <= 16
            && scheme.bytes().all(|own| own.is_ascii_alphabetic() || own == b'-');
        name.filter(|name| is_word && !OURS.iter().any(|own| name.as_str().starts_with(own)))
            .map(|name| Self { name, scheme: scheme.into() })
            .ok_or("expected the header that carries the secret, without its value, as in \"X-Api-Key\" or \"Authorization: Token\"")
    }
}

fn command(field: &Node<'_>, path: &dyn Fn(&str) -> Result<PathBuf>) -> Result<Server> {
    let words = field.strings()?;
    let Some((name, arguments)) = words.split_first().filter(|(name, _)| !name.value.is_empty())
    else {
        bail!(field.origin.error("name a program"));
    };
    ensure!(
        words.iter().all(|word| !word.value.contains('\0')),
        field.origin.error("a command cannot hold a NUL")
    );
    let program =
        name.try_map(|name| if name.contains('/') { path(name) } else { Ok(name.into()) })?;
    if let Some((first, _)) = name.value.split_once(char::is_whitespace) {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let is_real = program.value.is_absolute() && program.value.exists()
            || std::env::split_paths(&search).any(|place| place.join(&program.value).exists());
        // A path with a space may be that of a program which this machine lacks.
        let starts_a_line = !first.contains('/') || path(first).is_ok_and(|own| own.is_file());
        ensure!(
            is_real || !starts_a_line,
            field
                .origin
                .error("each word is its own string, as in command = [\"node\", \"~/server.mjs\"]")
        );
    }
    let argument = |word: &Located<&str>| {
        let is_path = ["./", "../", "~/"].iter().any(|start| word.value.starts_with(start));
        Ok(if is_path { path(word.value)?.to_string_lossy().into() } else { word.value.into() })
    };
    Ok(Server::Command(program.value, arguments.iter().map(argument).collect::<Result<_>>()?))
}

fn picked(field: &Node<'_>) -> Result<Vec<String>> {
    match field.boolean() {
        Ok(all) => Ok(Vec::from_iter(all.then(|| "*".into()))),
        Err(_) => field.each(|text| match text.strip_suffix('*').unwrap_or(text).contains('*') {
            true => Err("* may stand only at the end"),
            false => Ok(text.into()),
        }),
    }
}
