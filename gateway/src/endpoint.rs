//! One server as the agent sees it: only what the allowlist names, logged and scrubbed.
//!
//! A request takes two steps. [`Endpoint::admit`] checks it against the allowlist, with no waiting.
//! [`Endpoint::serve`] then builds a new request for the server, and an answer for the client.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::sync::{Arc, Mutex};

use common::lock;
use common::mcp::{
    Answer, CURRENT_REVISION, EARLIER_REVISIONS, INTERNAL_ERROR, Object, SERVER_KEY, adapt, object,
    tool_error,
};
use lens::{Actor, Journal, ToolCall};
use policy::{McpAllowlist, Permission, entry_for};
use serde_json::{Value, json};

use crate::door;
use crate::hooks::{BuiltinTool, ToolApprover, Verdict};
use crate::in_flight::InFlight;
use crate::progress::Progress;
use crate::protocol::{Feature, ListKind, error_object, identity, target_name};
use crate::record::PendingCall;
use crate::refusal::{BlockReason, BlockedCall, RequestError};
use crate::scrub::JsonScrubber;
use crate::tool_names::ToolNames;
use crate::upstream::{Upstream, UpstreamError};

pub(crate) struct Endpoint {
    name: String,
    server: Server,
    allowlist: McpAllowlist,
    /// The names of the server's secrets, for the log.
    secrets: Vec<String>,
    shared: Arc<Shared>,
    tool_names: Mutex<ToolNames>,
    pub in_flight: Arc<InFlight>,
}

/// What all endpoints of a gateway have in common.
pub(crate) struct Shared {
    pub journal: Arc<Journal>,
    pub approver: Arc<dyn ToolApprover>,
    pub scrubber: JsonScrubber,
}

pub(crate) enum Server {
    /// Sandbox's own tools, by name.
    Builtin(HashMap<String, Box<dyn BuiltinTool>>),
    Upstream(Box<Upstream>),
}

/// A client's request that is valid JSON-RPC.
pub(crate) struct Request {
    pub method: String,
    /// Always an object.
    pub params: Value,
    /// Whether the client speaks the [`CURRENT_REVISION`] revision of MCP, and not an earlier one.
    pub is_current_revision: bool,
    pub caller: Actor,
    pub progress: Progress,
}

/// What an admitted request asks for.
pub(crate) enum Operation {
    Ping,
    /// `initialize`, or `server/discover` in the current revision.
    Handshake,
    List(ListKind),
    /// Calls a tool, gets a prompt, or reads a resource.
    Call(Access),
}

/// What the allowlist says about a tool, a prompt or a resource that is on it.
pub(crate) enum Access {
    /// `rule` names the allowlist's entry, for the Allowed event.
    Allowed {
        rule: String,
    },
    NeedsApproval,
}

/// Why an admitted request gets no answer from its server.
#[derive(Debug, thiserror::Error)]
enum ServeError {
    #[error(transparent)]
    Blocked(BlockedCall),
    #[error("the server {connection} failed: {cause}")]
    ServerFailed { connection: String, cause: UpstreamError },
}

/// One page of a list, before the allowlist is applied.
#[derive(Default)]
struct Page {
    entries: Vec<Value>,
    next_cursor: Option<Value>,
}

impl Server {
    pub fn builtin(tools: Vec<Box<dyn BuiltinTool>>) -> Self {
        let named = tools
            .into_iter()
            .filter_map(|tool| Some((tool.definition()["name"].as_str()?.to_owned(), tool)));
        Self::Builtin(named.collect())
    }
}

impl Endpoint {
    pub fn new(
        name: String,
        server: Server,
        allowlist: McpAllowlist,
        secrets: Vec<String>,
        shared: Arc<Shared>,
    ) -> Self {
        let (tool_names, in_flight) = (Mutex::default(), InFlight::new());
        Self { name, server, allowlist, secrets, shared, tool_names, in_flight }
    }

    /// Decides whether a request may be served. Every method that a client may use is listed here.
    pub fn admit(&self, request: &Request) -> Result<Operation, RequestError> {
        match request.method.as_str() {
            "ping" if !request.is_current_revision => Ok(Operation::Ping),
            "initialize" if !request.is_current_revision => Ok(Operation::Handshake),
            "server/discover" if request.is_current_revision => Ok(Operation::Handshake),
            "tools/list" => Ok(Operation::List(ListKind::Tools)),
            "prompts/list" => Ok(Operation::List(ListKind::Prompts)),
            "resources/list" => Ok(Operation::List(ListKind::Resources)),
            "resources/templates/list" => Ok(Operation::List(ListKind::ResourceTemplates)),
            "tools/call" => self.admit_call(Feature::Tools, request),
            "prompts/get" => self.admit_call(Feature::Prompts, request),
            "resources/read" => self.admit_call(Feature::Resources, request),
            // Clients probe for optional methods on their own, so these are not logged as Blocked.
            method => Err(RequestError::UnsupportedMethod(method.into())),
        }
    }

    /// Carries out an admitted request. The answer is scrubbed, and fits the client's revision.
    pub async fn serve(&self, operation: Operation, mut request: Request) -> Answer {
        let served = match operation {
            Operation::Ping => Ok(Ok(Object::new())),
            Operation::Handshake => self.handshake(&request).await.map(Ok),
            Operation::List(kind) => self.list(kind, &request).await,
            Operation::Call(access) => self.call(access, &mut request).await,
        };
        let mut answer = served.unwrap_or_else(|error| match request.method.as_str() {
            // A client shows a tool error to the model, and may keep a JSON-RPC error from it.
            "tools/call" => Ok(tool_error(&format!("sandbox: {error}"))),
            _ => Err(error_object(INTERNAL_ERROR, error)),
        });
        self.shared.scrubber.scrub_answer(&mut answer);
        if let Ok(result) = &mut answer {
            adapt(result, &request.method, request.is_current_revision);
        }
        answer
    }

    pub fn log_blocked(&self, method: &str, params: &Value, caller: &Actor, reason: &dyn Display) {
        self.pending_call(method, params, caller).block(reason);
    }

    /// The names of all of the server's tools, if a client has read their list to the end.
    pub fn listed_tools(&self) -> Option<BTreeSet<String>> {
        lock(&self.tool_names).complete.clone()
    }

    pub async fn close(&self) {
        if let Server::Upstream(upstream) = &self.server {
            upstream.close().await;
        }
    }

    fn admit_call(&self, feature: Feature, request: &Request) -> Result<Operation, RequestError> {
        let Request { method, params, caller, .. } = request;
        let name = target_name(method, params);
        let checked = self.check_call(feature, name, &params["arguments"]);
        checked.map(Operation::Call).map_err(|reason| {
            self.log_blocked(method, params, caller, &reason);
            RequestError::Blocked(self.blocked(name.unwrap_or(method), reason).into())
        })
    }

    fn check_call(
        &self,
        feature: Feature,
        name: Option<&str>,
        arguments: &Value,
    ) -> Result<Access, BlockReason> {
        let name = name.ok_or(BlockReason::NoName)?;
        if !arguments.is_object() && !arguments.is_null() {
            return Err(BlockReason::ArgumentsNotAnObject);
        }
        self.access(feature, name).ok_or_else(|| match self.server {
            Server::Builtin(_) => BlockReason::NoSuchBuiltinTool,
            Server::Upstream(_) => {
                BlockReason::NotOnAllowlist { feature, connection: self.name.clone() }
            }
        })
    }

    /// Looks a name or a URI up in the allowlist. `None` means that the agent may not use it.
    fn access(&self, feature: Feature, name: &str) -> Option<Access> {
        let rule = match (feature, &self.server) {
            (Feature::Tools, Server::Builtin(tools)) => tools.get(name).map(|_| "built in")?.into(),
            (Feature::Tools, _) if self.allowlist.has_all_tools => "your agent's settings".into(),
            (Feature::Tools, Server::Upstream(_)) => match self.allowlist.tools.get(name)? {
                Permission::Ask => return Some(Access::NeedsApproval),
                Permission::Allow => format!("mcp.{}.tools.{name}", self.name),
            },
            (Feature::Prompts, _) => entry_for(&self.allowlist.prompts, name)?.into(),
            (Feature::Resources, _) => entry_for(&self.allowlist.resources, name)?.into(),
        };
        Some(Access::Allowed { rule })
    }

    fn is_enabled(&self, feature: Feature) -> bool {
        match feature {
            Feature::Tools => true,
            Feature::Prompts => !self.allowlist.prompts.is_empty(),
            Feature::Resources => !self.allowlist.resources.is_empty(),
        }
    }

    /// Answers a client's handshake from the gateway's own handshake with the server. The client
    /// gets the server's name and instructions, and those capabilities that the policy enables.
    async fn handshake(&self, request: &Request) -> Result<Object, ServeError> {
        let offer = match &self.server {
            Server::Builtin(_) => json!({"capabilities": {"tools": {}}}),
            Server::Upstream(upstream) => {
                let offer = upstream.handshake_result(&request.caller).await;
                offer.map_err(|cause| self.server_failed(cause))?
            }
        };
        let capabilities: Object = Feature::ALL
            .into_iter()
            .filter(|&feature| self.is_enabled(feature))
            .filter(|feature| offer["capabilities"][feature.name()].is_object())
            .map(|feature| (feature.name().into(), json!({})))
            .collect();
        // Where a server names itself depends on its revision.
        let server_info = [&offer["serverInfo"], &offer["_meta"][SERVER_KEY]]
            .into_iter()
            .find(|info| info["name"].is_string() && info["version"].is_string())
            .map_or_else(identity, Value::clone);

        let mut result = object(if request.is_current_revision {
            json!({"supportedVersions": [CURRENT_REVISION], "_meta": {SERVER_KEY: server_info}})
        } else {
            let requested = &request.params["protocolVersion"];
            let version = EARLIER_REVISIONS.into_iter().find(|version| requested == version);
            json!({"protocolVersion": version.unwrap_or(EARLIER_REVISIONS[0]), "serverInfo": server_info})
        });
        result.insert("capabilities".into(), capabilities.into());
        if let Some(instructions) = offer["instructions"].as_str() {
            result.insert("instructions".into(), instructions.into());
        }
        Ok(result)
    }

    /// Answers with one page of a list, which has only the entries that are on the allowlist.
    async fn list(&self, kind: ListKind, request: &Request) -> Result<Answer, ServeError> {
        let Page { mut entries, next_cursor } = match &self.server {
            _ if !self.is_enabled(kind.feature()) => Page::default(),
            Server::Builtin(tools) => {
                let mut entries = Vec::from_iter(tools.values().map(|tool| tool.definition()));
                entries.sort_by_key(|tool| tool["name"].to_string());
                Page { entries, next_cursor: None }
            }
            Server::Upstream(upstream) => {
                let fetched = self.fetch_page(upstream, kind, request).await;
                match fetched.map_err(|cause| self.server_failed(cause))? {
                    Ok(page) => page,
                    Err(servers_error) => return Ok(Err(servers_error)),
                }
            }
        };
        entries.retain(|entry| {
            let name = entry[kind.name_field()].as_str();
            name.is_some_and(|name| self.access(kind.feature(), name).is_some())
        });
        // `execution` offers to run a tool as an MCP task, and the gateway does not support tasks.
        for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
            entry.remove("execution");
        }
        let mut result = Object::from_iter([(kind.result_field().into(), entries.into())]);
        if let Some(cursor) = next_cursor {
            result.insert("nextCursor".into(), cursor);
        }
        Ok(Ok(result))
    }

    /// Asks the server for a page. The inner error is the server's own JSON-RPC error.
    async fn fetch_page(
        &self,
        upstream: &Upstream,
        kind: ListKind,
        request: &Request,
    ) -> Result<Result<Page, Value>, UpstreamError> {
        let cursor = request.params["cursor"].as_str();
        let params = Object::from_iter(cursor.map(|cursor| ("cursor".into(), cursor.into())));
        let mut result =
            match upstream.request(&request.method, params, &request.caller, None).await? {
                Ok(result) => result,
                Err(servers_error) => return Ok(Err(servers_error)),
            };
        let Some(Value::Array(entries)) = result.remove(kind.result_field()) else {
            return Err(UpstreamError::MissingList { field: kind.result_field() });
        };
        let next_cursor = result.remove("nextCursor").filter(Value::is_string);
        if kind == ListKind::Tools {
            let names = entries.iter().filter_map(|tool| tool["name"].as_str());
            let next_cursor = next_cursor.as_ref().and_then(Value::as_str);
            lock(&self.tool_names).add_page(cursor, names, next_cursor);
        }
        Ok(Ok(Page { entries, next_cursor }))
    }

    /// Authorizes a call, logs it, sends it to the server, and logs the scrubbed answer.
    async fn call(&self, access: Access, request: &mut Request) -> Result<Answer, ServeError> {
        let Request { method, params, caller, progress, .. } = request;
        let mut pending = self.pending_call(method, params, caller);
        let arguments = Value::Object(object(params["arguments"].take()));
        let name = target_name(method, params).unwrap_or_default();

        let rule = self.authorize(access, name, &arguments, caller, progress).await;
        let allowed =
            rule.and_then(|rule| pending.allow(rule, &self.secrets)).map_err(|reason| {
                pending.block(&reason);
                ServeError::Blocked(self.blocked(name, reason))
            })?;

        let mut answer = match &self.server {
            Server::Builtin(tools) => {
                // `admit` has checked that the tool exists.
                Ok(Ok(call_builtin(&*tools[name], arguments, caller, progress).await))
            }
            Server::Upstream(upstream) => {
                let params = call_params(method, name, arguments);
                let forward_progress = |mut params: Value| {
                    self.shared.scrubber.scrub(&mut params);
                    progress.forward(&params);
                };
                let on_progress = progress.is_wanted().then_some(&forward_progress as _);
                upstream.request(method, params, caller, on_progress).await
            }
        };

        let door_record = match &mut answer {
            Ok(answer) if self.door().is_some() => door::take_record(answer),
            _ => None,
        };
        let scrubbed =
            answer.as_mut().map_or(0, |answer| self.shared.scrubber.scrub_answer(answer));
        match door_record {
            Some(record) => allowed.finish_with_door_record(record, scrubbed),
            None => allowed.finish(&answer, scrubbed),
        }
        answer.map_err(|cause| self.server_failed(cause))
    }

    /// Asks the door and the user, where they have a say. Returns the Allowed event's `rule`.
    async fn authorize(
        &self,
        access: Access,
        name: &str,
        arguments: &Value,
        caller: &Actor,
        progress: &mut Progress,
    ) -> Result<String, BlockReason> {
        // The door comes first, so that the user is not asked about a call that it would refuse.
        if let Some(door) = self.door() {
            door::admit(door, name, arguments, caller).await?;
        }
        if let Access::Allowed { rule } = access {
            return Ok(rule);
        }
        let verdict = self.shared.approver.ask(&self.name, name, arguments, caller);
        match progress.with_heartbeats(verdict).await {
            Verdict::Allowed { rule } => Ok(rule),
            Verdict::Denied { reason } => Err(BlockReason::NotApproved { cause: reason }),
        }
    }

    /// The server, if it is the data door.
    fn door(&self) -> Option<&Upstream> {
        match &self.server {
            Server::Upstream(upstream) if upstream.is_door() => Some(upstream),
            _ => None,
        }
    }

    /// Prepares a request's event. Any request but a tool's call is logged under its method's name.
    fn pending_call(&self, method: &str, params: &Value, caller: &Actor) -> PendingCall<'_> {
        let (tool, arguments) = match (method, target_name(method, params)) {
            ("tools/call", Some(name)) => (name, params.get("arguments").map(Value::to_string)),
            _ => {
                let fields = ["name", "uri", "arguments"].into_iter();
                let fields = fields.filter_map(|key| Some((key, params.get(key)?.clone())));
                (method, Some(Value::from_iter(fields).to_string()))
            }
        };
        let event = ToolCall {
            server: self.name.clone(),
            tool: tool.into(),
            arguments,
            actor: caller.clone(),
            ..ToolCall::default()
        };
        PendingCall::new(&self.shared.journal, event)
    }

    fn blocked(&self, name: &str, reason: BlockReason) -> BlockedCall {
        BlockedCall { name: name.into(), connection: self.name.clone(), reason }
    }

    fn server_failed(&self, cause: UpstreamError) -> ServeError {
        let mut text = Value::from(cause.to_string());
        self.shared.scrubber.scrub(&mut text);
        let shown = text.as_str().unwrap_or_default();
        self.shared.journal.count_failure(&format!("the MCP server {}", self.name), &shown);
        ServeError::ServerFailed { connection: self.name.clone(), cause }
    }
}

/// The `params` that a server gets for a call. Nothing else of the client's request goes with them.
fn call_params(method: &str, name: &str, arguments: Value) -> Object {
    match method {
        "resources/read" => Object::from_iter([("uri".into(), name.into())]),
        _ => Object::from_iter([("name".into(), name.into()), ("arguments".into(), arguments)]),
    }
}

/// Runs a built-in tool. Such a tool may wait for the user, so the client gets heartbeats.
async fn call_builtin(
    tool: &dyn BuiltinTool,
    arguments: Value,
    caller: &Actor,
    progress: &mut Progress,
) -> Object {
    match progress.with_heartbeats(tool.call(arguments, caller.clone())).await {
        Ok(value) => {
            let text = json!({"type": "text", "text": value.to_string()});
            object(json!({"content": [text], "structuredContent": value}))
        }
        Err(error) => tool_error(&error.to_string()),
    }
}
