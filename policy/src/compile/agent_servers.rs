//! Makes a connection of each of the user's own MCP servers that they have accepted.
//!
//! | The server | Where it runs |
//! |---|---|
//! | A URL | The gateway calls it, and holds its keys. |
//! | A command with a key | In a sandbox of its own, with a placeholder that is swapped for its own hosts |
//! | A command with no key | In the agent's sandbox. Such a server mostly works on the project, or on the agent's `localhost`. |

use common::mcp::BUILTIN;
use netpolicy::Rule;
use secrets::{Place, Placeholder, SecretSpec};

use crate::agent_servers::{AgentServer, Definition, Offer, Transport, Unusable};
use crate::mcp::{Connection, FromAgent, Server, Url};
use crate::mcp_allowlist::McpAllowlist;
use crate::model::Policy;
use crate::origin::Origin;
use crate::presets::Preset;
use crate::secret::{Secret, Source};

/// Adds the accepted servers. One whose name is taken is marked as unusable.
pub fn add(policy: &mut Policy, preset: &'static Preset, servers: &mut [AgentServer]) {
    for server in servers {
        let Ok(offer) = &server.offer else { continue };
        let sources = offer.definition.keys.iter().filter_map(|key| key.source.as_deref());
        let files = sources.filter(|source| source.starts_with('/'));
        policy.token_files.extend(files.filter_map(|file| std::fs::canonicalize(file).ok()));
        let name = connection_name(&server.name);
        let has_secret = offer.definition.keys.iter().any(|key| policy.defines(&key.name));
        if policy.mcp.contains_key(&name) || name.eq_ignore_ascii_case(BUILTIN) || has_secret {
            server.offer = Err(Unusable::NameTaken);
        } else if offer.consent.is_accepted() == Some(true) {
            let connection = connect(policy, preset, &server.name, offer);
            policy.mcp.insert(name, connection);
        }
    }
}

/// An agent allows more characters in a name than the gateway's paths do.
fn connection_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

fn connect(policy: &mut Policy, preset: &'static Preset, name: &str, offer: &Offer) -> Connection {
    let (origin, Definition { transport, keys, packages, read, kept, .. }) =
        (Origin::Preset(preset.name), &offer.definition);
    let mut from_agent = FromAgent {
        preset,
        name: name.into(),
        kept: kept.clone(),
        headers: Vec::new(),
        packages: None,
    };
    let mut connection = Connection::new(&origin);
    let (hosts, read) =
        (offer.hosts(), Vec::from_iter(read.iter().map(|path| origin.holding(path.clone()))));
    let (mut key_hosts, mut is_plain_http) = (hosts.clone(), false);
    let server = match transport {
        Transport::Remote { url, headers, oauth } => Url::parse(url).map(|url| {
            (key_hosts, is_plain_http) = (vec![url.rule.clone()], !url.tls);
            from_agent.headers = headers.clone();
            connection.oauth = Some(origin.holding(oauth.clone()));
            Server::Url(url)
        }),
        Transport::Local { words, variables } if offer.has_own_sandbox() => {
            connection.allow = hosts.into_iter().map(|rule| origin.holding(rule)).collect();
            connection.env = variables
                .iter()
                .map(|(name, text)| (name.clone(), origin.holding(text.clone())))
                .collect();
            (connection.read, from_agent.packages) = (read, *packages);
            words
                .split_first()
                .map(|(program, arguments)| Server::Command(program.into(), arguments.into()))
        }
        Transport::Local { words, variables } => {
            hosts.into_iter().for_each(|rule| policy.add_allow_rule(origin.holding(rule)));
            // Its files are shown with the rest of the set-up, so that their tokens are masked.
            packages.iter().for_each(|preset| policy.select_preset(preset));
            let settings = variables.iter().map(|(name, text)| format!("{name}={text}"));
            Some(Server::Inside(
                ["env".into()].into_iter().chain(settings).chain(words.clone()).collect(),
            ))
        }
    };
    for key in keys {
        let hosts = Vec::from_iter(key_hosts.iter().map(Rule::pattern).cloned());
        let mut spec =
            SecretSpec { placeholder: Placeholder::Lookalike, ..SecretSpec::new(key.name.clone()) };
        spec.plaintext = hosts
            .iter()
            .filter(|host| is_plain_http || host.localhost_port().is_some())
            .cloned()
            .collect();
        spec.hosts = hosts;
        if let Transport::Remote { url, headers, .. } = transport {
            let has_key = |text: &str| text.contains(&key.name.placeholder());
            let in_headers = headers
                .iter()
                .filter(|(_, text)| has_key(text))
                .map(|(name, _)| Place::Header(name.clone()));
            let in_url = [Place::Path, Place::Query].into_iter().filter(|_| has_key(url));
            spec.places = Some(in_headers.chain(in_url).collect());
        }
        let source = origin.holding(Source::Tool(key.value.clone().into()));
        policy.secrets.insert(key.name.clone(), Secret::new(spec, source));
        connection.secrets.push(origin.holding(key.name.clone()));
    }
    let everything = || vec!["*".to_owned()];
    let allowlist = McpAllowlist {
        has_all_tools: true,
        resources: everything(),
        prompts: everything(),
        ..McpAllowlist::default()
    };
    Connection {
        server: server.map(|server| origin.holding(server)),
        allowlist,
        from_agent: Some(from_agent),
        ..connection
    }
}
