//! One name at the gateway: decides each request, and builds anew what a server gets for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use common::lock;
use lens::{Actor, Journal, ToolCall};
use policy::{McpAllowlist, Permission, entry_for};
use secrets::Vault;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};

use crate::client::Call;
use crate::listing::Listing;
use crate::protocol::*;
use crate::record::Undecided;
use crate::upstream::Upstream;
use crate::{BuiltinTool, ToolApprover, door};

const MOST_IN_FLIGHT: usize = 64;

/// What cancels a request, by its session and its id.
type Flights = HashMap<(String, String), Option<oneshot::Sender<()>>>;

pub(crate) struct Endpoint {
    pub name: String,
    pub server: Server,
    pub places: Arc<Semaphore>,
    pub flights: Mutex<Flights>,
    pub listing: Mutex<Listing>,
    picks: McpAllowlist,
    secrets: Vec<String>,
    shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub journal: Arc<Journal>,
    pub consent: Arc<dyn ToolApprover>,
    pub vaults: Vec<Arc<Vault>>,
}

pub(crate) enum Server {
    Builtin(HashMap<String, Box<dyn BuiltinTool>>),
    Other(Box<Upstream>),
}

/// What a request that has been admitted is for.
pub(crate) enum Task {
    Ping,
    Describe,
    /// The key of the list in the result.
    List(&'static str),
    /// Has the rule that allows it, unless a person must.
    Use(Option<String>),
}

impl Endpoint {
    pub fn new(
        name: String,
        server: Server,
        picks: McpAllowlist,
        secrets: Vec<String>,
        shared: Arc<Shared>,
    ) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(MOST_IN_FLIGHT));
        let (flights, listing) = Default::default();
        Arc::new(Self { name, server, places, flights, listing, picks, secrets, shared })
    }

    /// Every method that a client may use is here. A refusal is the response's `error`.
    pub fn admit(
        &self,
        Call { method, params, caller, is_current, .. }: &Call,
    ) -> Result<Task, Value> {
        let list = match (method.as_str(), is_current) {
            ("ping", false) => return Ok(Task::Ping),
            ("initialize", false) | ("server/discover", true) => return Ok(Task::Describe),
            ("tools/list", _) => return Ok(Task::List("tools")),
            ("prompts/list", _) => return Ok(Task::List("prompts")),
            ("resources/list", _) => return Ok(Task::List("resources")),
            ("resources/templates/list", _) => return Ok(Task::List("resourceTemplates")),
            ("tools/call", _) => "tools",
            ("prompts/get", _) => "prompts",
            ("resources/read", _) => "resources",
            // Clients try these unasked, so they are no calls for the log.
            _ => return Err(error(NO_SUCH_METHOD, format!("{method} is not passed on"))),
        };
        let (name, arguments) = (subject(method, params), &params["arguments"]);
        let reason = match name.map(|name| self.pick(list, name)) {
            None => "the request names nothing".into(),
            _ if !arguments.is_object() && !arguments.is_null() => {
                "its arguments must be an object".into()
            }
            Some(Some(rule)) => return Ok(Task::Use(rule)),
            Some(None) if matches!(self.server, Server::Builtin(_)) => {
                "there is no such tool".into()
            }
            Some(None) => format!("it is not among the {list} of [mcp.{}]", self.name),
        };
        self.refuse(method, params, caller, &reason);
        Err(error(INVALID_PARAMS, self.blocked(name.unwrap_or(method), &reason)))
    }

    /// Logs a request as Blocked.
    pub fn refuse(&self, method: &str, params: &Value, caller: &Actor, reason: &str) {
        self.undecided(method, params, caller).block(reason.trim_start_matches("sandbox: "));
    }

    pub async fn serve(&self, task: Task, mut call: Call) -> Answer {
        let answer = match task {
            Task::Ping => Ok(Ok(Object::new())),
            Task::Describe => self.describe(&call).await.map(Ok),
            Task::List(key) => self.list(key, &call).await,
            Task::Use(rule) => self.call(rule, &mut call).await,
        };
        let mut answer = answer.unwrap_or_else(|cause| match &*call.method {
            "tools/call" => Ok(tool_error(&format!("sandbox: {cause}"))),
            _ => Err(error(INTERNAL_ERROR, cause)),
        });
        self.scrub_answer(&mut answer);
        answer.iter_mut().for_each(|result| adapt(result, &call.method, call.is_current));
        answer
    }

    /// `None` if it is not picked, and otherwise as [`Task::Use`] has it.
    fn pick(&self, list: &str, name: &str) -> Option<Option<String>> {
        let entry = match (list, &self.server) {
            ("tools", Server::Builtin(tools)) => {
                return tools.get(name).map(|_| Some("built in".into()));
            }
            ("tools", _) if *self.picks.tools.get(name)? == Permission::Ask => return Some(None),
            ("tools", _) => return Some(Some(format!("mcp.{}.tools.{name}", self.name))),
            ("prompts", _) => entry_for(&self.picks.prompts, name),
            _ => entry_for(&self.picks.resources, name),
        };
        entry.map(|entry| Some(entry.into()))
    }

    fn is_on(&self, list: &str) -> bool {
        match list {
            "tools" => true,
            "prompts" => !self.picks.prompts.is_empty(),
            _ => !self.picks.resources.is_empty(),
        }
    }

    async fn describe(&self, call: &Call) -> Result<Object, String> {
        let about = match &self.server {
            Server::Builtin(_) => json!({"capabilities": {"tools": {}}}),
            Server::Other(server) => {
                server.about(&call.caller).await.map_err(|cause| self.failed(&cause))?
            }
        };
        let offered = ["tools", "prompts", "resources"]
            .into_iter()
            .filter(|list| self.is_on(list) && about["capabilities"][list].is_object());
        let capabilities: Object = offered.map(|list| (list.into(), json!({}))).collect();
        let is_named = |own: &&Value| own["name"].is_string() && own["version"].is_string();
        let server = [&about["serverInfo"], &about["_meta"][SERVER_KEY]].into_iter().find(is_named);
        let server = server.cloned().unwrap_or_else(identity);
        let mut result = object(if call.is_current {
            json!({"supportedVersions": [CURRENT], "_meta": {SERVER_KEY: server}})
        } else {
            let asked = EARLIER.into_iter().find(|own| call.params["protocolVersion"] == *own);
            json!({"protocolVersion": asked.unwrap_or(EARLIER[0]), "serverInfo": server})
        });
        result.insert("capabilities".into(), capabilities.into());
        result.extend(
            about["instructions"].as_str().map(|text| ("instructions".into(), text.into())),
        );
        Ok(result)
    }

    async fn list(&self, key: &str, call: &Call) -> Result<Answer, String> {
        let (mut entries, mut next) = (Vec::new(), None);
        match &self.server {
            _ if !self.is_on(key) => {}
            Server::Builtin(tools) => {
                entries.extend(tools.values().map(|tool| tool.definition()));
                entries.sort_by_key(|tool| tool["name"].to_string());
            }
            Server::Other(server) => {
                let cursor = call.params.get("cursor").filter(|own| own.is_string());
                let params = Object::from_iter(cursor.map(|own| ("cursor".into(), own.clone())));
                let answer = server.request(&call.method, params, &call.caller, None).await;
                let mut page = match answer.map_err(|cause| self.failed(&cause))? {
                    Ok(page) => page,
                    refusal => return Ok(refusal),
                };
                let Some(Value::Array(all)) = page.remove(key) else {
                    return Err(self.failed(&format!("its answer has no list of {key}")));
                };
                (entries, next) = (all, page.remove("nextCursor").filter(Value::is_string));
                if key == "tools" {
                    let names = entries.iter().filter_map(|own| own["name"].as_str());
                    let next = next.as_ref().and_then(Value::as_str);
                    lock(&self.listing).note(cursor.and_then(Value::as_str), names, next);
                }
            }
        }
        let field = match key {
            "resources" => "uri",
            "resourceTemplates" => "uriTemplate",
            _ => "name",
        };
        entries.retain(|own| own[field].as_str().is_some_and(|own| self.pick(key, own).is_some()));
        // Tasks are not passed on.
        entries
            .iter_mut()
            .flat_map(Value::as_object_mut)
            .for_each(|own| _ = own.remove("execution"));
        let next = next.map(|cursor| ("nextCursor".into(), cursor));
        Ok(Ok([(key.into(), entries.into())].into_iter().chain(next).collect()))
    }

    async fn call(&self, rule: Option<String>, call: &mut Call) -> Result<Answer, String> {
        let Call { method, params, caller, progress, .. } = call;
        let undecided = self.undecided(method, params, caller);
        let arguments = Value::Object(object(params["arguments"].take()));
        let name = subject(method, params).unwrap_or_default();
        let door = match &self.server {
            Server::Other(server) if server.is_door() => Some(server),
            _ => None,
        };
        // First, so that nobody is asked about a call that the door would refuse.
        let admitted = match door {
            Some(door) => door::admit(door, name, &arguments, caller).await,
            None => Ok(()),
        };
        let decision = match (admitted, rule) {
            (Err(reason), _) => Err(reason),
            (_, Some(rule)) => Ok(rule),
            (_, None) => {
                progress.during(self.shared.consent.ask(&self.name, name, &arguments, caller)).await
            }
        };
        let allowed = undecided.decide(decision, &self.secrets);
        let allowed = allowed.map_err(|reason| self.blocked(name, &reason))?;
        let mut answer = match &self.server {
            Server::Builtin(tools) => {
                let tool = tools.get(name).ok_or("there is no such tool")?;
                Ok(Ok(match progress.during(tool.call(arguments, caller.clone())).await {
                    Ok(value) => {
                        let text = json!({"type": "text", "text": value.to_string()});
                        object(json!({"content": [text], "structuredContent": value}))
                    }
                    Err(words) => tool_error(&words),
                }))
            }
            Server::Other(server) => {
                let params = match method.as_str() {
                    "resources/read" => object(json!({"uri": name})),
                    _ => Object::from_iter([
                        ("name".into(), name.into()),
                        ("arguments".into(), arguments),
                    ]),
                };
                let pass = |mut params: Value| {
                    self.scrub(&mut params);
                    progress.pass(&params);
                };
                let listener = progress.is_wanted().then_some(&pass as _);
                server.request(method, params, caller, listener).await
            }
        };
        let record = door.and(answer.as_mut().ok()).and_then(door::take_record);
        let scrubbed = answer.as_mut().map_or(0, |answer| self.scrub_answer(answer));
        match record {
            Some(Ok(outcome)) => allowed.end_as(outcome, scrubbed),
            Some(Err(reason)) => allowed.overrule(reason),
            None => allowed.end(&answer, scrubbed),
        }
        answer.map_err(|cause| self.failed(&cause))
    }

    fn undecided(&self, method: &str, params: &Value, caller: &Actor) -> Undecided<'_> {
        let (tool, arguments) = match (method, subject(method, params)) {
            ("tools/call", Some(name)) => (name, params.get("arguments").map(Value::to_string)),
            _ => {
                (method, Some(Value::from(only(params, &["name", "uri", "arguments"])).to_string()))
            }
        };
        let (server, tool, actor) = (self.name.clone(), tool.into(), caller.clone());
        Undecided::new(
            &self.shared.journal,
            ToolCall { server, tool, arguments, actor, ..ToolCall::default() },
        )
    }

    fn blocked(&self, name: &str, reason: &str) -> String {
        format!("blocked {name} of {} ({reason})", self.name)
    }

    fn failed(&self, cause: &str) -> String {
        format!("the server {} failed: {cause}", self.name)
    }

    fn scrub_answer(&self, answer: &mut Answer) -> u64 {
        match answer {
            Ok(result) => self.scrub_object(result),
            Err(error) => self.scrub(error),
        }
    }

    /// Works on decoded text, where no escape can hide a value. Returns how many texts held one.
    fn scrub(&self, value: &mut Value) -> u64 {
        match value {
            Value::String(text) => self.scrub_text(text),
            Value::Array(items) => items.iter_mut().map(|item| self.scrub(item)).sum(),
            Value::Object(fields) => self.scrub_object(fields),
            Value::Number(number) => {
                let mut text = number.to_string();
                let count = self.scrub_text(&mut text);
                if count > 0 {
                    *value = text.into();
                }
                count
            }
            _ => 0,
        }
    }

    fn scrub_object(&self, fields: &mut Object) -> u64 {
        let mut count = 0;
        for (mut key, mut value) in std::mem::take(fields) {
            count += self.scrub_text(&mut key) + self.scrub(&mut value);
            fields.insert(key, value);
        }
        count
    }

    fn scrub_text(&self, text: &mut String) -> u64 {
        let mut count = 0;
        for vault in &self.shared.vaults {
            if vault.found_in(text.as_bytes()).is_some() {
                vault.redact(text);
                count = 1;
            }
        }
        count
    }
}

fn only(params: &Value, keys: &[&str]) -> Object {
    keys.iter().filter_map(|&key| Some((key.into(), params.get(key)?.clone()))).collect()
}
