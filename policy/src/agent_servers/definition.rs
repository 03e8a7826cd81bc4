//! Reads one MCP server from an agent's settings. The agents' formats differ mostly in the names of fields.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use common::paths;
use http::HeaderName;
use netpolicy::{Effect, HttpUrl, Rule};
use secrets::{Database, Name, Provider, keyfile};
use serde_json::{Map, Value, json};

use super::keys::{Key, Keys};
use super::modules::with_modules;
use super::runners;
use super::unusable::Unusable;
use crate::mcp::{OAuth, Url};
use crate::presets::{self, McpOffer, Preset};
use crate::project::Project;

const SCRIPT_ENDINGS: [&str; 8] = ["cjs", "jar", "js", "mjs", "py", "rb", "sh", "ts"];
const PACKAGE_ENDINGS: [&str; 2] = ["tgz", "whl"];
/// A directory with one of these is the top of a server's source.
const MANIFESTS: [&str; 4] = ["package.json", "pyproject.toml", "pyvenv.cfg", "requirements.txt"];

/// A server, with a placeholder in the place of each key.
pub(crate) struct Definition {
    pub transport: Transport,
    pub keys: Vec<Key>,
    /// The hosts that a command's settings name, and those of its keys' issuers.
    pub hosts: Vec<Rule>,
    /// The preset of the package tool that downloads the command.
    pub packages: Option<&'static Preset>,
    /// The command's own files.
    pub read: Vec<PathBuf>,
    /// The fields that the agent itself acts on, such as a list of tools to leave out.
    pub kept: Map<String, Value>,
    /// All that the user agrees to, with no key in it. Their answer is stored under its hash, so a
    /// change to its form would drop every answer.
    pub identity: Value,
}

pub(crate) enum Transport {
    Remote { url: String, headers: Vec<(HeaderName, String)>, oauth: OAuth },
    Local { words: Vec<String>, variables: BTreeMap<Name, String> },
}

impl Transport {
    fn identity(&self) -> Value {
        match self {
            Self::Remote { url, headers, oauth: OAuth { client_id, callback_port, scopes } } => {
                let headers = headers.iter().map(|(name, text)| (name.as_str(), text));
                json!(["remote", url, Vec::from_iter(headers), client_id, callback_port, scopes])
            }
            Self::Local { words, variables } => {
                let variables = variables.iter().map(|(name, text)| (name.as_str(), text));
                json!(["local", words, Vec::from_iter(variables)])
            }
        }
    }
}

impl Definition {
    /// `file` is the settings file that has `entry`.
    pub(super) fn read(
        project: &Project,
        format: &McpOffer,
        name: &str,
        entry: &Value,
        file: &Path,
    ) -> Result<Self, Unusable> {
        let mut keys = Keys::new(project, format.expansion, file.parent().unwrap_or(file), name);
        let transport = match field(entry, &["httpUrl", "url"]).as_str() {
            Some(url) => remote(&mut keys, entry, url)?,
            None => local(&mut keys, entry)?,
        };
        let (mut hosts, mut packages, mut read) = (Vec::new(), None, Vec::new());
        if let Transport::Local { words, variables } = &transport {
            let texts = || words.iter().chain(variables.values());
            refuse_key_files(texts())?;
            hosts.extend(
                texts()
                    .chain(keys.found.iter().map(|key| &key.value))
                    .filter_map(|text| host_in(text)),
            );
            hosts.extend(keys.found.iter().flat_map(hosts_of_issuer));
            hosts.sort_by_key(ToString::to_string);
            hosts.dedup();
            packages = runners::preset_for(words);
            read.extend(own_files(project, words, packages.is_some()));
        }
        let kept = format
            .keep
            .iter()
            .filter_map(|name| Some((name.clone(), entry.get(name)?.clone())))
            .collect();
        // The first path is the script or its project. The script may import more modules with no new question.
        let identity = json!([
            transport.identity(),
            keys.sources(),
            Vec::from_iter(hosts.iter().map(ToString::to_string)),
            read.first().map(|path| path.as_os_str().as_encoded_bytes()),
        ]);
        Ok(Self { transport, keys: keys.found, hosts, packages, read, kept, identity })
    }
}

fn remote(keys: &mut Keys<'_>, entry: &Value, url: &str) -> Result<Transport, Unusable> {
    let url = keys.expand(url)?;
    let url = keys.take("url", &url)?;
    let parsed = Url::parse(&url).ok_or(Unusable::Malformed)?;
    let oauth = &entry["oauth"];
    let has_own_login =
        !field(entry, &["headersHelper", "http_headers_helper", "authProviderType"]).is_null()
            || !field(oauth, &["clientSecret", "client_secret"]).is_null();
    if entry["type"] == "sse"
        || entry["type"] != "http"
            && parsed.path.split('?').next().is_some_and(|path| path.ends_with("/sse"))
    {
        return Err(Unusable::OldTransport);
    } else if has_own_login {
        return Err(Unusable::OwnLogin);
    }

    let mut headers = Vec::new();
    for (name, text) in pairs(field(entry, &["headers", "http_headers"])) {
        headers.push((name, keys.expand(&text)?));
    }
    for (name, variable) in pairs(&entry["env_http_headers"]) {
        headers.extend(keys.variable(&variable, None).ok().map(|value| (name, value)));
    }
    if let Some(variable) = entry["bearer_token_env_var"].as_str() {
        headers.push(("Authorization", format!("Bearer {}", keys.variable(variable, None)?)));
    }
    let header = |(name, text): (&str, String)| {
        let text = keys.take(name, &text)?;
        http::HeaderValue::from_str(&text).or(Err(Unusable::Malformed))?;
        Ok((name.parse().or(Err(Unusable::Malformed))?, text))
    };
    let scopes = [&entry["scopes"], field(oauth, &["scopes", "scope"])].into_iter().flat_map(texts);
    let scopes = Vec::from_iter(scopes.flat_map(str::split_whitespace).map(String::from));
    let oauth = OAuth {
        client_id: field(oauth, &["clientId", "client_id"]).as_str().map(Into::into),
        callback_port: field(oauth, &["callbackPort", "callback_port"])
            .as_u64()
            .and_then(|port| port.try_into().ok()),
        scopes: Some(scopes).filter(|scopes| !scopes.is_empty()),
    };
    Ok(Transport::Remote {
        url,
        headers: headers.into_iter().map(header).collect::<Result<_, _>>()?,
        oauth,
    })
}

fn local(keys: &mut Keys<'_>, entry: &Value) -> Result<Transport, Unusable> {
    let mut words = Vec::<String>::new();
    for word in texts(&entry["command"]).into_iter().chain(texts(&entry["args"])) {
        let word = keys.expand(word)?;
        let is_program = words.is_empty() && !word.contains(char::is_whitespace);
        words.push(if is_program { word } else { keys.take_argument(&words, &word)? });
    }
    let program =
        Path::new(words.first().filter(|word| !word.is_empty()).ok_or(Unusable::Malformed)?);
    if program.ends_with("docker") || program.ends_with("podman") {
        return Err(Unusable::Container);
    }
    if let Some(directory) = entry["cwd"].as_str() {
        words.splice(..0, ["env".into(), "-C".into(), keys.expand(directory)?]);
    }

    let mut settings = Vec::new();
    for name in texts(&entry["env_vars"]) {
        settings.extend(keys.variable(name, None).ok().map(|value| (name, value)));
    }
    for (name, text) in pairs(field(entry, &["env", "environment"])) {
        settings.push((name, keys.expand(&text)?));
    }
    let variable = |(name, text): (&str, String)| {
        Ok((name.parse().or(Err(Unusable::Malformed))?, keys.take(name, &text)?))
    };
    let variables: BTreeMap<_, _> = settings.into_iter().map(variable).collect::<Result<_, _>>()?;
    match words.iter().chain(variables.values()).any(|text| text.contains('\0')) {
        true => Err(Unusable::Malformed),
        false => Ok(Transport::Local { words, variables }),
    }
}

/// The first of these fields that is set.
fn field<'a>(entry: &'a Value, names: &[&str]) -> &'a Value {
    names.iter().find_map(|name| entry.get(name)).unwrap_or(&Value::Null)
}

/// A text, or the texts of a list.
fn texts(value: &Value) -> Vec<&str> {
    value
        .as_array()
        .map_or(std::slice::from_ref(value), Vec::as_slice)
        .iter()
        .filter_map(Value::as_str)
        .collect()
}

fn pairs(table: &Value) -> impl Iterator<Item = (&str, String)> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    table.as_object().into_iter().flatten().map(move |(name, value)| (name.as_str(), text(value)))
}

fn refuse_key_files<'a>(texts: impl Iterator<Item = &'a String>) -> Result<(), Unusable> {
    let holds_keys = |path: &&Path| {
        let bytes = || paths::read(&path.canonicalize().ok()?, 1).ok();
        path.is_absolute()
            && keyfile::kind_of(path).is_some_and(|kind| {
                bytes().is_some_and(|bytes| keyfile::keys_in(kind, &bytes).is_some())
            })
    };
    let mut named =
        texts.map(|text| Path::new(text.split_once('=').map_or(&**text, |(_, value)| value)));
    named.find(holds_keys).map_or(Ok(()), |path| Err(Unusable::KeyInFile(path.into())))
}

/// The host of the URL that a setting or an option holds. A package's source is no host of the server's.
fn host_in(text: &str) -> Option<Rule> {
    let text = text
        .split_once('=')
        .filter(|(option, _)| option.starts_with('-'))
        .map_or(text, |(_, value)| value);
    let database =
        secrets::Value::new(text.as_bytes()).ok().and_then(|value| Database::of(&value)?.ok());
    let target =
        database.map(|database| database.target).or_else(|| Some(HttpUrl::parse(text)?.target))?;
    Rule::parse(&target.to_string(), Effect::Allow).ok().filter(|_| !target.host.is_internal())
}

fn hosts_of_issuer(key: &Key) -> Vec<Rule> {
    let by_name = || Provider::expected(&key.label.parse().ok()?, &[]);
    let hosts =
        Provider::of_value(&key.value).or_else(by_name).into_iter().flat_map(Provider::hosts);
    hosts.filter_map(|host| Rule::parse(&host.to_string(), Effect::Allow).ok()).collect()
}

/// The source of a server that is a script or a packed package, or is started in its own directory. Other paths among its arguments are
/// data, which only the policy can grant.
fn own_files(project: &Project, words: &[String], has_runner: bool) -> Vec<PathBuf> {
    let is_source = |&(index, path): &(usize, &Path)| {
        let follows_option =
            index > 0 && ["-C", "--directory", "--project"].contains(&words[index - 1].as_str());
        let is_script = path
            .extension()
            .is_some_and(|found| SCRIPT_ENDINGS.iter().any(|ending| found == *ending));
        path.is_absolute()
            && (path.is_dir() && follows_option || path.is_file() && (is_script || index == 0))
    };
    let is_elsewhere = |path: &&Path| {
        !crate::system::SYSTEM.iter().any(|top| path.starts_with(top))
            && project.workspace.as_ref().is_none_or(|top| !path.starts_with(top))
    };
    let is_package = |path: &&Path| {
        let ending = path.extension().unwrap_or_default();
        path.is_absolute() && path.is_file() && PACKAGE_ENDINGS.iter().any(|known| ending == *known)
    };
    let mut named = words.iter().map(|word| Path::new(word.strip_prefix("file:").unwrap_or(word)));
    if let Some(package) = named.find(is_package).filter(|path| has_runner && is_elsewhere(path)) {
        return vec![package.into()];
    }
    let mut sources =
        words.iter().map(Path::new).enumerate().filter(is_source).map(|(_, path)| path);
    let Some(path) = sources.rfind(is_elsewhere) else { return Vec::new() };
    // The home and an agent's own directory hold far more than the server.
    let agents = presets::agents().map(|preset| preset.on_host(project, &preset.directory));
    let shared = Vec::from_iter(agents.chain([project.state.home.clone()]));
    let is_its_own = |directory: &&Path| !shared.iter().any(|other| other.starts_with(directory));
    let is_top = |directory: &&Path| MANIFESTS.iter().any(|name| directory.join(name).is_file());
    match path.ancestors().take_while(is_its_own).find(is_top) {
        Some(top) => vec![top.into()],
        None if is_its_own(&path) => with_modules(path),
        None => Vec::new(),
    }
}
