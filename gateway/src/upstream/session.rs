//! Talks to a server at a URL, over Streamable HTTP.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use common::mcp::{CURRENT_REVISION, SESSION_HEADER, VERSION_HEADER};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::response::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use lens::Actor;
use netpolicy::Target;
use proxy::{FetchError, FetchedBody, Proxy};
use serde_json::Value;
use tokio::time::timeout;

use super::error::{HttpFailure, Rejection, UpstreamError};
use super::incoming::{self, Incoming, MAX_MESSAGE_BYTES, OnProgress};
use super::param_headers::ParamHeaders;
use crate::framing::{EventSplitter, TooLong};
use crate::oauth::{Challenge, Login, LoginError, Tried};
use crate::protocol::{METHOD_HEADER, NAME_HEADER, encode_header, target_name};

/// How long the server has to accept a message that gets no response.
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the end of a run waits for the server to end the session.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// How many characters of an error response's body are quoted.
const MAX_EXCERPT_LEN: usize = 500;

/// How to reach a server at a URL.
#[derive(Clone)]
pub struct Remote {
    /// The proxy that sends the requests. It must allow `target`, and hold the server's secret. It
    /// must not be the agent's proxy, or the agent could use that secret and bypass the allowlist.
    pub proxy: Arc<Proxy>,
    /// The URL's host and port.
    pub target: Target,
    /// Whether the URL starts with `https`.
    pub tls: bool,
    /// The URL's path and query.
    pub path: String,
    /// The headers that carry the server's secret, as a placeholder that `proxy` swaps. This is
    /// empty if the connection has no secret.
    pub headers: HeaderMap,
    /// The login that is made and used if the server asks for one.
    pub login: Option<Arc<Login>>,
}

pub(super) struct HttpSession {
    remote: Remote,
    /// The server's id for the session. Only the earlier revisions have one.
    id: OnceLock<HeaderValue>,
    /// The agreed revision, which the request that ends the session must name.
    version: OnceLock<String>,
    pub param_headers: ParamHeaders,
}

impl HttpSession {
    pub fn new(remote: Remote) -> Arc<Self> {
        let (id, version, param_headers) = Default::default();
        Arc::new(Self { remote, id, version, param_headers })
    }

    /// Posts a JSON-RPC request in the revision `version`, and returns the response with its id.
    pub async fn request(
        &self,
        request: &Value,
        version: Option<&str>,
        caller: &Actor,
        on_progress: OnProgress<'_>,
    ) -> Result<Value, UpstreamError> {
        let (head, body) = self.post_logged_in(request, version, caller).await?.into_parts();
        if head.status == StatusCode::NOT_FOUND && self.id.get().is_some() {
            return Err(UpstreamError::SessionExpired);
        }
        if request["method"] == "initialize"
            && let Some(id) = head.headers.get(SESSION_HEADER)
        {
            let _ = self.id.set(id.clone());
        }
        if is_event_stream(&head.headers) {
            let response = self.read_events(body, &request["id"], version, on_progress).await?;
            response.ok_or_else(|| self.explain(&head, b""))
        } else {
            let body = read_whole(body).await?;
            let response = self.find_response(&head, &body, &request["id"]);
            // Servers that follow the SDKs' older examples answer 400 to a session that they have forgotten.
            let names_session = String::from_utf8_lossy(&body).to_lowercase().contains("session");
            match head.status == StatusCode::BAD_REQUEST
                && self.id.get().is_some()
                && (names_session || response.is_err())
            {
                true => Err(UpstreamError::SessionExpired),
                false => response,
            }
        }
    }

    /// Posts a request. If the server asks for a login, it gets one, and then the request again.
    async fn post_logged_in(
        &self,
        request: &Value,
        version: Option<&str>,
        caller: &Actor,
    ) -> Result<Response<FetchedBody>, UpstreamError> {
        let mut tried = Tried::default();
        loop {
            let mut builder = self.builder(Method::POST, version);
            if version == Some(CURRENT_REVISION) {
                builder = self.repeat_in_headers(builder, request);
            }
            let (response, token) = self.send(builder, request.to_string(), caller).await?;
            let Some(login) = &self.remote.login else { return Ok(response) };
            let asked = Challenge::of(response.status(), response.headers());
            let Some(challenge) = login.challenge(asked, token.as_deref()) else {
                return Ok(response);
            };
            match login.renew(token, challenge, &mut tried, caller).await {
                Err(LoginError::NotOffered) => return Ok(response),
                renewed => renewed.map_err(Box::new)?,
            }
        }
    }

    /// Posts a message that gets no response, and ignores any failure.
    pub async fn notify(&self, message: &Value, version: Option<&str>) {
        if let Some(version) = version {
            let _ = self.version.set(version.into());
        }
        let (builder, nobody) = (self.builder(Method::POST, version), Actor::default());
        let _ = timeout(NOTIFY_TIMEOUT, self.send(builder, message.to_string(), &nobody)).await;
    }

    /// Tells the server to end the session, if there is one.
    pub async fn close(&self) {
        if self.id.get().is_some() {
            let builder = self.builder(Method::DELETE, self.version.get().map(String::as_str));
            let nobody = Actor::default();
            let _ = timeout(CLOSE_TIMEOUT, self.send(builder, String::new(), &nobody)).await;
        }
    }

    fn builder(&self, method: Method, version: Option<&str>) -> Builder {
        let mut builder = Request::builder()
            .method(method)
            .uri(&self.remote.path)
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("sandbox/", env!("CARGO_PKG_VERSION")));
        if let Some(headers) = builder.headers_mut() {
            headers.extend(self.remote.headers.clone());
            if let Some(id) = self.id.get() {
                headers.insert(SESSION_HEADER, id.clone());
            }
        }
        match version {
            Some(version) => builder.header(VERSION_HEADER, version),
            None => builder,
        }
    }

    /// Adds the headers in which the current revision repeats parts of a request's body.
    fn repeat_in_headers(&self, mut builder: Builder, request: &Value) -> Builder {
        let (method, params) = (request["method"].as_str().unwrap_or_default(), &request["params"]);
        if let Some(name) = target_name(method, params) {
            if method == "tools/call" {
                for (header, value) in self.param_headers.for_call(name, &params["arguments"]) {
                    builder = builder.header(header, value);
                }
            }
            builder = builder.header(NAME_HEADER, encode_header(name));
        }
        builder.header(METHOD_HEADER, method)
    }

    /// Also returns the look-alike of the login's token, if the request had one.
    async fn send(
        &self,
        mut builder: Builder,
        body: String,
        caller: &Actor,
    ) -> Result<(Response<FetchedBody>, Option<String>), UpstreamError> {
        let Remote { proxy, target, tls, login, .. } = &self.remote;
        let token = match login {
            Some(login) => login.token().await.map_err(Box::new)?,
            None => None,
        };
        if let Some(token) = &token {
            builder = builder.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        let request = builder.body(Bytes::from(body));
        let request = request.map_err(|cause| UpstreamError::CannotSend { cause: cause.into() })?;
        let response = proxy.fetch(target, *tls, request, caller).await;
        Ok((response.map_err(|cause| UpstreamError::CannotSend { cause: cause.into() })?, token))
    }

    /// Reads server-sent events up to the response with this `id`. `None` if the stream ends first.
    async fn read_events(
        &self,
        mut body: FetchedBody,
        id: &Value,
        version: Option<&str>,
        on_progress: OnProgress<'_>,
    ) -> Result<Option<Value>, UpstreamError> {
        let mut splitter = EventSplitter::new(MAX_MESSAGE_BYTES);
        while let Some(chunk) = body.next().await.map_err(interrupted)? {
            for event in splitter.push(&chunk).map_err(|TooLong| UpstreamError::MessageTooLong)? {
                let parsed = incoming::parse(&event);
                let parsed = parsed.map_err(|cause| UpstreamError::UnparsableEvent { cause })?;
                for message in incoming::classify(parsed) {
                    match (message, on_progress) {
                        (Incoming::Response(response), _) if response["id"] == *id => {
                            return Ok(Some(response));
                        }
                        (Incoming::Progress(params), Some(on_progress))
                            if params["progressToken"] == *id =>
                        {
                            on_progress(params);
                        }
                        (Incoming::Request { reply }, _) => self.notify(&reply, version).await,
                        _ => {}
                    }
                }
            }
        }
        Ok(None)
    }

    /// Finds the response with this `id` in a JSON body. Such a response counts whatever the HTTP
    /// status is, because servers send some JSON-RPC errors with a status of 400 or 404.
    fn find_response(&self, head: &Parts, body: &[u8], id: &Value) -> Result<Value, UpstreamError> {
        let parsed = match incoming::parse(body) {
            Ok(parsed) => parsed,
            Err(cause) if head.status.is_success() => {
                return Err(Rejection::UnparsableBody { cause }.into());
            }
            Err(_) => return Err(self.explain(head, body)),
        };
        let found = incoming::classify(parsed).find_map(|message| match message {
            Incoming::Response(response) if response["id"] == *id => Some(response),
            _ => None,
        });
        found.ok_or_else(|| self.explain(head, body))
    }

    /// The error for an HTTP response that holds no JSON-RPC response to the request.
    fn explain(&self, head: &Parts, body: &[u8]) -> UpstreamError {
        // The proxy has scrubbed the body, so cutting it cannot leave half of a secret's value.
        let text = String::from_utf8_lossy(body);
        let excerpt = format!("{:.MAX_EXCERPT_LEN$}", text.trim().trim_start_matches("sandbox: "));
        if head.headers.contains_key("x-sandbox") {
            return UpstreamError::FromProxy { message: excerpt };
        }
        let failure = HttpFailure { status: head.status, excerpt };
        match head.status.as_u16() {
            200..=299 => Rejection::NoAnswerInBody.into(),
            300..=399 => UpstreamError::Redirected(head.status),
            401 | 403 if self.remote.headers.is_empty() => UpstreamError::SecretMissing(failure),
            401 | 403 => UpstreamError::SecretRefused(failure),
            _ => Rejection::Status(failure).into(),
        }
    }
}

fn is_event_stream(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|media_type| {
        media_type.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream")
    })
}

async fn read_whole(body: FetchedBody) -> Result<Vec<u8>, UpstreamError> {
    let whole = body.read_whole(MAX_MESSAGE_BYTES).await.map_err(interrupted)?;
    whole.ok_or(UpstreamError::MessageTooLong)
}

fn interrupted(cause: FetchError) -> UpstreamError {
    UpstreamError::BodyInterrupted { cause: cause.into() }
}
