//! One MCP session with a server: its handshake, and the requests that follow.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use common::mcp::{Answer, CURRENT_REVISION, EARLIER_REVISIONS, Object, VERSION_KEY, object};
use lens::Actor;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::error::{Rejection, UpstreamError};
use super::incoming::OnProgress;
use super::process::ServerProcess;
use super::session::HttpSession;
use crate::protocol::{identity, notification};

/// How long a server has to answer the ping that tells a stuck server from a slow call.
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause before a request is sent again, when the server has asked for that.
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// How many pages of `tools/list` are read in search of one tool's schema.
const MAX_PAGES: usize = 100;

pub(super) struct Link {
    pub channel: Channel,
    /// The revision that requests are sent in. `None` until the server has answered `initialize`.
    version: Option<&'static str>,
    /// The server's result for `initialize` or `server/discover`.
    pub handshake_result: Value,
    /// The next request's id, which is its progress token too. The clients' own ids and tokens
    /// never reach a server, so two clients cannot collide.
    next_id: AtomicU64,
    /// Whether a request was dropped before its response came, which may mean that the server is
    /// stuck. Our timeout alone would not show that, because most clients give up before it.
    has_abandoned_request: AtomicBool,
}

/// What carries a link's messages.
#[derive(Clone)]
pub(super) enum Channel {
    Http(Arc<HttpSession>),
    Stdio(Arc<ServerProcess>),
}

/// Cancels a request at the server, if this guard is dropped while it still has an `id`.
struct CancelOnDrop<'a> {
    link: &'a Link,
    id: Option<u64>,
}

impl Link {
    /// Makes the handshake. If the server rejects one kind of handshake, the other kind is tried.
    pub async fn open(channel: Channel, caller: &Actor) -> Result<Self, UpstreamError> {
        let mut link = Self {
            channel,
            version: None,
            handshake_result: Value::Null,
            next_id: AtomicU64::new(1),
            has_abandoned_request: AtomicBool::new(false),
        };
        // If both kinds fail, the error of `initialize` is the likelier one to say what is wrong.
        match link.channel {
            Channel::Http(_) => match link.discover(caller).await {
                Err(UpstreamError::Rejected(_)) => link.initialize(caller).await?,
                discovered => discovered?,
            },
            // Over stdio, an older server may hang or exit on any first message but `initialize`.
            Channel::Stdio(_) => match link.initialize(caller).await {
                Err(UpstreamError::Rejected(rejection)) => {
                    link.discover(caller).await.map_err(|_| rejection)?
                }
                initialized => initialized?,
            },
        }
        Ok(link)
    }

    /// Sends a request, and sends it again for as long as the server asks for that.
    pub async fn request(
        &self,
        method: &str,
        mut params: Object,
        caller: &Actor,
        on_progress: OnProgress<'_>,
    ) -> Result<Answer, UpstreamError> {
        if let Channel::Http(session) = &self.channel
            && method == "tools/call"
            && self.is_current_revision()
        {
            let tool = params["name"].as_str().unwrap_or_default();
            self.learn_schema(session, tool, caller).await?;
        }
        loop {
            match self.exchange(method, params.clone(), caller, on_progress).await? {
                Ok(result) if result.get("resultType").is_some_and(|kind| kind != "complete") => {
                    params.insert("requestState".into(), state_for_retry(result)?);
                    sleep(RETRY_DELAY).await;
                }
                answer => return Ok(answer),
            }
        }
    }

    /// Whether a request has been abandoned since the last call of this function.
    pub fn take_abandoned_flag(&self) -> bool {
        self.has_abandoned_request.swap(false, Ordering::Relaxed)
    }

    /// Whether the server answers a ping in time. An error is an answer too.
    pub async fn is_responsive(&self, caller: &Actor) -> bool {
        // The current revision has no `ping`.
        let method = if self.is_current_revision() { "server/discover" } else { "ping" };
        let ping = self.exchange(method, Object::new(), caller, None);
        matches!(timeout(PING_TIMEOUT, ping).await, Ok(Ok(_)))
    }

    fn is_current_revision(&self) -> bool {
        self.version == Some(CURRENT_REVISION)
    }

    /// The handshake of the current revision.
    async fn discover(&mut self, caller: &Actor) -> Result<(), UpstreamError> {
        self.version = Some(CURRENT_REVISION);
        self.send_handshake("server/discover", Object::new(), caller).await?;
        match self.handshake_result["supportedVersions"].as_array() {
            Some(versions) if versions.iter().any(|version| version == CURRENT_REVISION) => Ok(()),
            _ => Err(Rejection::UnknownRevision.into()),
        }
    }

    /// The handshake of the earlier revisions. The gateway declares no capabilities, so the server
    /// has nothing to ask of the agent or its model.
    async fn initialize(&mut self, caller: &Actor) -> Result<(), UpstreamError> {
        self.version = None;
        let params = json!({"protocolVersion": EARLIER_REVISIONS[0], "capabilities": {}, "clientInfo": identity()});
        self.send_handshake("initialize", object(params), caller).await?;
        let offered = &self.handshake_result["protocolVersion"];
        let agreed = EARLIER_REVISIONS.into_iter().find(|version| offered == version);
        self.version = Some(agreed.ok_or(Rejection::UnknownRevision)?);
        let initialized = notification("notifications/initialized", json!({}));
        self.channel.notify(initialized, self.version).await;
        Ok(())
    }

    async fn send_handshake(
        &mut self,
        method: &'static str,
        params: Object,
        caller: &Actor,
    ) -> Result<(), UpstreamError> {
        let answer = self.exchange(method, params, caller, None).await?;
        let result = answer.map_err(|mut error| Rejection::HandshakeRefused {
            method,
            message: error["message"].take(),
        })?;
        self.handshake_result = result.into();
        Ok(())
    }

    /// Pages through the server's tools until the session has seen the schema of `tool`, or there
    /// are no more. The schema says which arguments a call must repeat in headers.
    async fn learn_schema(
        &self,
        session: &HttpSession,
        tool: &str,
        caller: &Actor,
    ) -> Result<(), UpstreamError> {
        let mut params = Object::new();
        for _ in 0..MAX_PAGES {
            if session.param_headers.knows(tool) {
                break;
            }
            let answer = self.exchange("tools/list", params, caller, None).await?;
            let next_cursor = answer.ok().and_then(|mut page| page.remove("nextCursor"));
            let Some(cursor) = next_cursor.filter(Value::is_string) else { break };
            params = object(json!({"cursor": cursor}));
        }
        Ok(())
    }

    /// Sends one request, and returns the answer in its response.
    async fn exchange(
        &self,
        method: &str,
        mut params: Object,
        caller: &Actor,
        on_progress: OnProgress<'_>,
    ) -> Result<Answer, UpstreamError> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let meta = self.request_meta(on_progress.map(|_| id));
        if !meta.is_empty() {
            params.insert("_meta".into(), meta.into());
        }
        let mut request = json!({"jsonrpc": "2.0", "id": id, "method": method});
        request["params"] = params.into();

        // MCP forbids cancelling `initialize`, which is the only request without a version.
        let mut guard = CancelOnDrop { link: self, id: self.version.map(|_| id) };
        let response = match &self.channel {
            Channel::Http(session) => {
                session.request(&request, self.version, caller, on_progress).await
            }
            Channel::Stdio(process) => process.request(id, &request, on_progress).await,
        };
        guard.id = None;

        let answer = to_answer(response?)?;
        if let (Channel::Http(session), "tools/list", Ok(result)) = (&self.channel, method, &answer)
            && let Some(tools) = result.get("tools")
        {
            session.param_headers.learn(tools);
        }
        Ok(answer)
    }

    fn request_meta(&self, progress_token: Option<u64>) -> Object {
        let mut meta = Object::new();
        if let Some(token) = progress_token {
            meta.insert("progressToken".into(), token.into());
        }
        if self.is_current_revision() {
            meta.extend(object(json!({
                VERSION_KEY: CURRENT_REVISION,
                "io.modelcontextprotocol/clientInfo": identity(),
                "io.modelcontextprotocol/clientCapabilities": {},
            })));
        }
        meta
    }
}

impl Channel {
    /// Sends a message that gets no response.
    async fn notify(&self, message: Value, version: Option<&str>) {
        match self {
            Self::Http(session) => session.notify(&message, version).await,
            Self::Stdio(process) => process.notify(&message),
        }
    }
}

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        self.link.has_abandoned_request.store(true, Ordering::Relaxed);
        // Over HTTP in the current revision, closing the request's stream is what cancels it.
        if self.link.is_current_revision() && matches!(self.link.channel, Channel::Http(_)) {
            return;
        }
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let (channel, version) = (self.link.channel.clone(), self.link.version);
            let message = notification("notifications/cancelled", json!({"requestId": id}));
            runtime.spawn(async move { channel.notify(message, version).await });
        }
    }
}

/// Takes the `result` or the `error` out of a response, which must have exactly one of them.
fn to_answer(response: Value) -> Result<Answer, UpstreamError> {
    let mut response = object(response);
    let error = response.remove("error").filter(|error| !error.is_null());
    match (response.remove("result"), error) {
        (Some(Value::Object(result)), None) => Ok(Ok(result)),
        (None | Some(Value::Null), Some(error))
            if error["code"].is_i64() && error["message"].is_string() =>
        {
            Ok(Err(error))
        }
        _ => Err(UpstreamError::MalformedResponse),
    }
}

/// Handles a result that is not complete. If it has a `requestState` and no `inputRequests`, the
/// server only wants the request again with that state. Requests for input never reach the agent.
fn state_for_retry(mut result: Object) -> Result<Value, UpstreamError> {
    let input_requests = result.get("inputRequests").and_then(Value::as_object);
    if input_requests.is_some_and(|requests| !requests.is_empty()) {
        return Err(UpstreamError::WantsInput);
    }
    result.remove("requestState").ok_or(UpstreamError::WantsInput)
}
