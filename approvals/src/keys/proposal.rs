//! Checks the arguments of the `collect_secret` tool, and turns them into a form.
//!
//! The agent reads these errors, so none may depend on what the store or a masked file holds.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lens::Actor;
use secrets::Name;
use secrets::store::{Entry, Projects};
use serde::Deserialize;
use serde_json::{Value, json};

use super::env_file::EnvFile;
use super::form::{Asker, Destination, Form};
use super::scope::{self, MAX_ROWS};
use crate::broker::ApprovalBroker;
use crate::context::RunContext;

const MAX_NAMES: usize = 8;
const MAX_NAME_LEN: usize = 64;
const MAX_REASON_LEN: usize = 1000;

/// The arguments of a `collect_secret` call, not yet checked. [`tool_definition`] describes each.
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

/// The MCP definition of the `collect_secret` tool, as the agent gets it from `tools/list`.
pub fn tool_definition() -> Value {
    let list = |max_items: usize, description: &str| json!({ "type": "array", "items": { "type": "string" }, "maxItems": max_items, "description": description });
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
                "names": list(MAX_NAMES, "The keys, named like variables: STRIPE_API_KEY. All get the same hosts and requests."),
                "reason": { "type": "string", "maxLength": MAX_REASON_LEN, "description": "What you need them for, in a sentence or two for the user." },
                "hosts": list(MAX_ROWS, "The hosts that may get them, such as api.example.com. No addresses, and not localhost."),
                "requests": list(MAX_ROWS, "Each kind of request, such as \"GET /v1/orders/*\". * is one segment or any method, and ** any number of segments. Default: any request."),
                "in": list(MAX_ROWS, "Where in a request the key stands: header, header:NAME, path, query, body, websocket or sigv4. Default: header, path and query."),
                "dotenv": { "type": "string", "description": "Write the values, readable by you, to this file instead: .env or .env.NAME, by its path from the top of the workspace." },
            },
            "required": ["names", "reason"],
            "additionalProperties": false,
        },
    })
}

impl Proposal {
    /// Checks the arguments, and builds the form to show to the user. An error tells the agent what
    /// to correct.
    pub fn into_form(
        self,
        context: &Arc<RunContext>,
        broker: &ApprovalBroker,
        caller: Actor,
    ) -> Result<Form> {
        let mut reason = self.reason.split_whitespace().collect::<Vec<_>>().join(" ");
        ensure!(
            (1..=MAX_REASON_LEN).contains(&reason.chars().count()),
            "reason: tell the user why, in at most {MAX_REASON_LEN} characters"
        );
        context.journal.redact(&mut reason);
        let workspace = context.project.workspace.as_deref().context(
            "this run has no workspace to keep a key for: the user can run `sandbox secret set`",
        )?;
        let names = self.parse_names(context).context("names")?;
        let destination = match self.dotenv.as_ref().filter(|path| !path.is_empty()) {
            Some(path) => Destination::File(self.env_file(context, path, &names)?),
            None => {
                context.vault.check_room(names.len()).map_err(anyhow::Error::msg)?;
                Destination::Store(
                    Projects::of(Some(workspace)),
                    Box::new(self.proposed_entry(context)?),
                )
            }
        };
        let asker = Asker { context: context.clone(), caller, reason, broker: broker.clone() };
        Ok(Form { project: context.project.clone(), names, destination, asker: Some(asker) })
    }

    fn parse_names(&self, RunContext { vault, withheld, .. }: &RunContext) -> Result<Vec<Name>> {
        ensure!((1..=MAX_NAMES).contains(&self.names.len()), "give 1 to {MAX_NAMES}");
        let mut names = Vec::new();
        for text in &self.names {
            let name = text.parse().ok().filter(Name::is_conventional);
            let name = name.filter(|_| text.len() <= MAX_NAME_LEN).with_context(|| {
                format!("a name is words in upper case, such as API_TOKEN, of at most {MAX_NAME_LEN} characters")
            })?;
            ensure!(!names.contains(&name), "{name} is there twice");
            ensure!(
                !vault.has_from_policy(&name),
                "this run has {name} from its policy: use ${name}, or give another key another name"
            );
            ensure!(
                withheld.placeholders().all(|(secret, _)| *secret != name),
                "{name} belongs to an MCP connection: give another key another name"
            );
            names.push(name);
        }
        Ok(names)
    }

    /// Checks the `dotenv` argument, which is `path`.
    fn env_file(&self, context: &Arc<RunContext>, path: &str, names: &[Name]) -> Result<EnvFile> {
        let scope_lists = [&self.hosts, &self.requests, &self.places];
        ensure!(
            scope_lists.into_iter().flatten().all(Vec::is_empty),
            "dotenv goes without hosts, requests and in: ask for a host with request_host"
        );
        let is_secret =
            |name: &&Name| context.vault.placeholders().any(|(secret, _)| secret == *name);
        if let Some(name) = names.iter().find(is_secret) {
            bail!("{name} is a secret of this run: give a readable value another name");
        }
        EnvFile::new(context, path).context("dotenv")
    }

    /// The scope that the agent asks for, as an entry of the store.
    fn proposed_entry(&self, context: &RunContext) -> Result<Entry> {
        let mut entry = Entry {
            hosts: parse_list(&self.hosts, "hosts", scope::proposed_host)?,
            requests: parse_list(&self.requests, "requests", scope::proposed_request)?,
            places: parse_list(&self.places, "in", |text| {
                text.parse().map_err(anyhow::Error::msg)
            })?,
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

/// Parses the items of the argument `field`, and drops duplicates. An error gives the item's index and
/// not its text, which may be long, or may be a key.
fn parse_list<T: PartialEq>(
    texts: &Option<Vec<String>>,
    field: &str,
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for (index, text) in texts.iter().flatten().enumerate() {
        ensure!(index < MAX_ROWS, "{field}: give at most {MAX_ROWS}");
        let item = parse(text).map_err(|error| anyhow!("{field}[{index}]: {error}"))?;
        if !items.contains(&item) {
            items.push(item);
        }
    }
    Ok(items)
}
