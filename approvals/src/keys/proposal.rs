//! The agent's arguments. No error here depends on what the store or a hidden file holds.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lens::Actor;
use secrets::Name;
use secrets::store::{Entry, Projects};
use serde::Deserialize;
use serde_json::{Value, json};

use super::env_file::EnvFile;
use super::form::{Asker, Destination, Form};
use super::scope::{self, MOST_ROWS};
use crate::RunContext;
use crate::broker::ApprovalBroker;

const MOST_NAMES: usize = 8;
const LONGEST_NAME: usize = 64;
const LONGEST_REASON: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proposal {
    names: Vec<String>,
    reason: String,
    hosts: Option<Vec<String>>,
    requests: Option<Vec<String>>,
    #[serde(rename = "in")]
    places: Option<Vec<String>>,
    dotenv: Option<String>,
}

pub fn definition() -> Value {
    let list = |most: usize, description: &str| json!({ "type": "array", "items": { "type": "string" }, "maxItems": most, "description": description });
    json!({
        "name": "collect_secret",
        "title": "Ask the user for keys",
        "description": "Asks the user for API keys or other secrets, on a page outside the sandbox. Use it instead of \
            asking for a key in the chat. The call waits for the user; if it times out, call again with the same \
            arguments. You never get a value. You get a placeholder: send it where the key belongs, as in \
            `Authorization: Bearer PLACEHOLDER`, and it is swapped on the way to the approved hosts. No variable is \
            set for you, so pass the placeholder to programs yourself. The approved requests become allowed. Propose \
            as little as the task needs; the user may narrow it, and the result gives the scope that you got. Only for a value that a program must really read, \
            such as a database URL, give `dotenv` in place of hosts and requests.",
        "inputSchema": {
            "type": "object",
            "properties": {
                "names": list(MOST_NAMES, "The keys, named like variables: STRIPE_API_KEY. All get the same hosts and requests."),
                "reason": { "type": "string", "maxLength": LONGEST_REASON, "description": "What you need them for, in a sentence or two for the user." },
                "hosts": list(MOST_ROWS, "The hosts that may get them, such as api.example.com. No addresses, and not localhost."),
                "requests": list(MOST_ROWS, "Each kind of request, such as \"GET /v1/orders/*\". * is one segment or any method, and ** any number of segments. Default: any request."),
                "in": list(MOST_ROWS, "Where in a request the key stands: header, header:NAME, path, query, body, websocket or sigv4. Default: header, path and query."),
                "dotenv": { "type": "string", "description": "Write the values, readable by you, to this file instead: .env or .env.NAME, by its path from the top of the workspace." },
            },
            "required": ["names", "reason"],
            "additionalProperties": false,
        },
    })
}

impl Proposal {
    pub fn into_form(
        self,
        context: &Arc<RunContext>,
        broker: &ApprovalBroker,
        caller: Actor,
    ) -> Result<Form> {
        let mut reason = self.reason.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(
            (1..=LONGEST_REASON).contains(&reason.chars().count()),
            "reason: tell the user why, in at most {LONGEST_REASON} characters"
        );
        context.journal.redact(&mut reason);
        let workspace = context.project.workspace.as_deref().context(
            "this run has no workspace to keep a key for: the user can run `sandbox secret set`",
        )?;
        let names = self.names(context).context("names")?;
        let destination = match self.dotenv.as_ref().filter(|path| !path.is_empty()) {
            Some(path) => {
                ensure!(
                    [&self.hosts, &self.requests, &self.places]
                        .into_iter()
                        .flatten()
                        .all(Vec::is_empty),
                    "dotenv goes without hosts, requests and in: ask for a host with request_host"
                );
                let is_secret =
                    |name: &&Name| context.vault.placeholders().any(|own| own.0 == *name);
                if let Some(name) = names.iter().find(is_secret) {
                    bail!("{name} is a secret of this run: give a readable value another name");
                }
                Destination::File(EnvFile::new(context, path).context("dotenv")?)
            }
            None => {
                context.vault.check_room(names.len()).map_err(anyhow::Error::msg)?;
                Destination::Store(Projects::of(Some(workspace)), Box::new(self.entry(context)?))
            }
        };
        let asker = Asker { context: context.clone(), caller, reason, broker: broker.clone() };
        Ok(Form { project: context.project.clone(), names, destination, asker: Some(asker) })
    }

    fn names(&self, RunContext { vault, withheld, .. }: &RunContext) -> Result<Vec<Name>> {
        ensure!((1..=MOST_NAMES).contains(&self.names.len()), "give 1 to {MOST_NAMES}");
        let mut names = Vec::new();
        for text in &self.names {
            let name = text.parse().ok().filter(Name::is_conventional);
            let name = name.filter(|_| text.len() <= LONGEST_NAME).with_context(|| {
                format!("a name is words in upper case, such as API_TOKEN, of at most {LONGEST_NAME} characters")
            })?;
            ensure!(!names.contains(&name), "{name} is there twice");
            ensure!(
                !vault.has_from_policy(&name),
                "this run has {name} from its policy: use ${name}, or give another key another name"
            );
            ensure!(
                withheld.placeholders().all(|(own, _)| *own != name),
                "{name} belongs to an MCP connection: give another key another name"
            );
            names.push(name);
        }
        Ok(names)
    }

    fn entry(&self, context: &RunContext) -> Result<Entry> {
        let mut entry = Entry {
            hosts: each(&self.hosts, "hosts", scope::proposed_host)?,
            requests: each(&self.requests, "requests", scope::request)?,
            places: each(&self.places, "in", |text| text.parse().map_err(anyhow::Error::msg))?,
            ..Entry::default()
        };
        ensure!(!entry.hosts.is_empty(), "hosts: name those that may get the key");
        if entry.requests.is_empty() {
            entry.requests.push("* /**".parse()?);
        }
        let policy = context.proxy.upgrade().context("the run has ended")?.policy();
        for rule in scope::rules(&entry)? {
            policy.vet(&rule).map_err(|reason| anyhow!("{rule}: {reason}"))?;
        }
        Ok(entry)
    }
}

/// An error gives the item's place and not its text, which may be long, or a key.
fn each<T: PartialEq>(
    texts: &Option<Vec<String>>,
    field: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for (index, text) in texts.iter().flatten().enumerate() {
        ensure!(index < MOST_ROWS, "{field}: give at most {MOST_ROWS}");
        let item = parse(text).map_err(|error| anyhow!("{field}[{index}]: {error}"))?;
        items.extend((!items.contains(&item)).then_some(item));
    }
    Ok(items)
}
