//! Reads one MCP server from an agent's settings. The agents' formats differ mostly in the names of fields.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use common::paths;
use common::text::escape_path;
use http::HeaderName;
use netpolicy::{Effect, HttpUrl, Rule};
use secrets::{Database, Name, Provider, keyfile};
use serde_json::{Map, Value};

use super::keys::{Key, Keys};
use crate::mcp::{OAuth, Url};
use crate::presets::{self, McpOffer, Preset};
use crate::project::Project;

/// The programs that download a server before they start it, with the preset that allows that.
const RUNNERS: [(&str, &[&str]); 2] =
    [("npm", &["bunx", "npm", "npx", "pnpm", "pnpx", "yarn"]), ("pip", &["pipx", "uv", "uvx"])];
const SCRIPT_ENDINGS: [&str; 8] = ["cjs", "jar", "js", "mjs", "py", "rb", "sh", "ts"];
/// A directory with one of these is the top of a server's source.
const MANIFESTS: [&str; 3] = ["package.json", "pyproject.toml", "pyvenv.cfg"];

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
    /// All that the user agrees to, with no key in it.
    pub identity: String,
}

#[derive(Debug)]
pub(crate) enum Transport {
    Remote { url: String, headers: Vec<(HeaderName, String)>, oauth: OAuth },
    Local { words: Vec<String>, variables: BTreeMap<Name, String> },
}

/// Why the gateway cannot offer a server.
#[derive(Clone, Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Unusable {
    #[error(
        "its settings have no command or URL that sandbox can use; describe it under [mcp.NAME] in a policy"
    )]
    Malformed,
    #[error(
        "it uses the old SSE transport; change it to the server's HTTP address, which often ends in /mcp"
    )]
    OldTransport,
    #[error(
        "it runs in a container, which a sandbox cannot start; change it to the server's URL or its own program"
    )]
    Container,
    #[error(
        "a program or a client secret gives its login; describe it under [mcp.NAME] in a policy"
    )]
    OwnLogin,
    #[error("it needs the variable {0}, which is not set")]
    VariableUnset(String),
    #[error("it needs {}, which cannot be read", escape_path(.0))]
    FileUnreadable(PathBuf),
    #[error("it reads its key from {}, so the key could not stay outside", escape_path(.0))]
    KeyInFile(PathBuf),
    #[error(
        "its key cannot be replaced by a placeholder; describe it under [mcp.NAME] in a policy"
    )]
    KeyCannotBeSwapped,
    #[error("the policy has a server or a secret of the same name, which is used instead")]
    NameTaken,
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
            let is_runner = |programs: &[&str]| {
                words.iter().any(|word| programs.iter().any(|name| Path::new(word).ends_with(name)))
            };
            packages = RUNNERS
                .iter()
                .find(|(_, programs)| is_runner(programs))
                .and_then(|(name, _)| presets::named(name));
            read.extend(own_files(project, words));
        }
        let kept = format
            .keep
            .iter()
            .filter_map(|name| Some((name.clone(), entry.get(name)?.clone())))
            .collect();
        let identity = format!(
            "{:?}",
            (
                &transport,
                keys.sources(),
                Vec::from_iter(hosts.iter().map(ToString::to_string)),
                &read
            )
        );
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
        let option =
            words.last().filter(|last| last.starts_with("--") && !last.contains('=')).cloned();
        // The name of a program or a package may look random.
        let is_name = words.is_empty() || word.starts_with(['/', '@']);
        words.push(if is_name { word } else { keys.take(&option.unwrap_or_default(), &word)? });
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

/// The source of a server that is a script, or is started in its own directory. Other paths among its arguments are
/// data, which only the policy can grant.
fn own_files(project: &Project, words: &[String]) -> Option<PathBuf> {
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
    let sources = words.iter().map(Path::new).enumerate().filter(is_source).map(|(_, path)| path);
    let path = sources.filter(is_elsewhere).next_back()?;
    let is_below_home = |directory: &&Path| !project.state.home.starts_with(directory);
    let is_top = |directory: &&Path| MANIFESTS.iter().any(|name| directory.join(name).is_file());
    let top = path.ancestors().take_while(is_below_home).find(is_top);
    top.or(Some(path).filter(is_below_home)).map(Into::into)
}
