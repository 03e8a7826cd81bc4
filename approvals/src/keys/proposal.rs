//! Checks the arguments of the `collect_secret` tool, and turns them into a form.
//!
//! The agent reads these errors, so none may depend on what the store or a masked file holds.

use std::sync::Arc;

use lens::Actor;
use netpolicy::{NotAskable, SyntaxError};
use secrets::store::{Entry, Projects};
use secrets::{Name, VaultError};
use serde::Deserialize;
use serde_json::{Value, json};

use super::env_file::{EnvFile, EnvFileError};
use super::form::{Asker, Destination, Form};
use super::scope::{self, MAX_ROWS, RowError};
use crate::broker::ApprovalBroker;
use crate::context::RunContext;

const MAX_NAMES: usize = 8;
const MAX_NAME_LEN: usize = 64;
const MAX_REASON_LEN: usize = 1000;

/// What the agent must correct in its call. A message starts with the argument at fault.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum ProposalError {
    #[error("reason: tell the user why, in at most {MAX_REASON_LEN} characters")]
    ReasonLength,
    #[error("names: give 1 to {MAX_NAMES}")]
    NameCount,
    #[error(
        "names: a name is words in upper case, such as API_TOKEN, of at most {MAX_NAME_LEN} characters"
    )]
    InvalidName,
    #[error("names: {0} is there twice")]
    RepeatedName(Name),
    #[error("names: this run has {0} from its policy: use ${0}, or give another key another name")]
    NameInPolicy(Name),
    #[error("names: {0} belongs to an MCP connection: give another key another name")]
    NameOfConnection(Name),
    #[error("hosts: name those that may get the key")]
    NoHosts,
    #[error("{field}: give at most {MAX_ROWS}")]
    TooManyRows { field: &'static str },
    /// It gives the item's index and not its text, which may be long, or may be a key.
    #[error("{field}[{index}]: {cause}")]
    InvalidRow { field: &'static str, index: usize, cause: RowError },
    #[error("{rule}: {cause}")]
    NotAskable { rule: String, cause: NotAskable },
    #[error("dotenv: {0}")]
    EnvFile(EnvFileError),
    #[error("dotenv goes without hosts, requests and in: ask for a host with request_host")]
    EnvFileWithScope,
    #[error("{0} is a secret of this run: give a readable value another name")]
    SecretInEnvFile(Name),
    #[error("this run has no workspace to keep a key for: the user can run `sandbox secret set`")]
    NoWorkspace,
    #[error("the run has ended")]
    RunEnded,
    #[error(transparent)]
    Scope(#[from] RowError),
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error(transparent)]
    Vault(#[from] VaultError),
}

type Result<T, E = ProposalError> = std::result::Result<T, E>;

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
        if !(1..=MAX_REASON_LEN).contains(&reason.chars().count()) {
            return Err(ProposalError::ReasonLength);
        }
        context.journal.redact(&mut reason);
        let workspace = context.project.workspace.as_deref().ok_or(ProposalError::NoWorkspace)?;
        let names = self.parse_names(context)?;
        let destination = match self.dotenv.as_ref().filter(|path| !path.is_empty()) {
            Some(path) => Destination::File(self.env_file(context, path, &names)?),
            None => {
                context.vault.check_room(names.len())?;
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
        if !(1..=MAX_NAMES).contains(&self.names.len()) {
            return Err(ProposalError::NameCount);
        }
        let mut names = Vec::new();
        for text in &self.names {
            let name = text.parse().ok().filter(Name::is_conventional);
            let name =
                name.filter(|_| text.len() <= MAX_NAME_LEN).ok_or(ProposalError::InvalidName)?;
            if names.contains(&name) {
                return Err(ProposalError::RepeatedName(name));
            }
            if vault.has_from_policy(&name) {
                return Err(ProposalError::NameInPolicy(name));
            }
            if withheld.placeholders().any(|(secret, _)| *secret == name) {
                return Err(ProposalError::NameOfConnection(name));
            }
            names.push(name);
        }
        Ok(names)
    }

    /// Checks the `dotenv` argument, which is `path`.
    fn env_file(&self, context: &Arc<RunContext>, path: &str, names: &[Name]) -> Result<EnvFile> {
        let scope_lists = [&self.hosts, &self.requests, &self.places];
        if !scope_lists.into_iter().flatten().all(Vec::is_empty) {
            return Err(ProposalError::EnvFileWithScope);
        }
        let is_secret =
            |name: &&Name| context.vault.placeholders().any(|(secret, _)| secret == *name);
        if let Some(name) = names.iter().find(is_secret) {
            return Err(ProposalError::SecretInEnvFile(name.clone()));
        }
        EnvFile::new(context, path).map_err(ProposalError::EnvFile)
    }

    /// The scope that the agent asks for, as an entry of the store.
    fn proposed_entry(&self, context: &RunContext) -> Result<Entry> {
        let mut entry = Entry {
            hosts: parse_list(&self.hosts, "hosts", scope::proposed_host)?,
            requests: parse_list(&self.requests, "requests", scope::proposed_request)?,
            places: parse_list(&self.places, "in", |text| Ok(text.parse()?))?,
            ..Entry::default()
        };
        if entry.hosts.is_empty() {
            return Err(ProposalError::NoHosts);
        }
        if entry.requests.is_empty() {
            entry.requests.push("* /**".parse()?);
        }
        let policy = context.proxy.upgrade().ok_or(ProposalError::RunEnded)?.policy();
        for rule in scope::rules(&entry)? {
            policy
                .vet(&rule)
                .map_err(|cause| ProposalError::NotAskable { rule: rule.to_string(), cause })?;
        }
        Ok(entry)
    }
}

/// Parses the items of the argument `field`, and drops duplicates.
fn parse_list<T: PartialEq>(
    texts: &Option<Vec<String>>,
    field: &'static str,
    parse: impl Fn(&str) -> Result<T, RowError>,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for (index, text) in texts.iter().flatten().enumerate() {
        if index >= MAX_ROWS {
            return Err(ProposalError::TooManyRows { field });
        }
        let item =
            parse(text).map_err(|cause| ProposalError::InvalidRow { field, index, cause })?;
        if !items.contains(&item) {
            items.push(item);
        }
    }
    Ok(items)
}
