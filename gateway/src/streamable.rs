//! Serves MCP's Streamable HTTP transport to the clients in the sandbox. Every request enters here.

use std::sync::Arc;

use bytes::Bytes;
use common::mcp::{
    HEADER_MISMATCH, INVALID_REQUEST, METHOD_NOT_FOUND, SESSION_HEADER, UNSUPPORTED_VERSION,
    VERSION_HEADER, VERSION_KEY,
};
use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONNECTION, CONTENT_TYPE, ORIGIN, UPGRADE};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use lens::Actor;
use proxy::{InternalHost, MemoryAccount, Reply};
use ring::rand::{SystemRandom, generate};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::bridge;
use crate::client::{Client, Reaction, is_valid_id, parse_message};
use crate::gateway::Gateway;
use crate::hooks::BoxFuture;
use crate::outbox::{Outbox, Outgoing};
use crate::progress::HEARTBEAT_INTERVAL;
use crate::protocol::{METHOD_HEADER, NAME_HEADER, decode_header, target_name};
use crate::refusal::RequestError;

impl InternalHost for Gateway {
    fn answer(
        self: Arc<Self>,
        request: Request<Result<Bytes, proxy::BodyError>>,
        caller: Actor,
    ) -> BoxFuture<'static, Response<Reply>> {
        let request =
            request.map(|body| body.map_err(|cause| RequestError::UnreadableBody { cause }));
        Box::pin(async move {
            route(&self, request, caller).await.unwrap_or_else(|error| error_response(&error))
        })
    }
}

async fn route(
    gateway: &Gateway,
    request: Request<Result<Bytes, RequestError>>,
    caller: Actor,
) -> Result<Response<Reply>, RequestError> {
    let (mut head, body) = request.into_parts();
    let endpoint = gateway.endpoint(head.uri.path())?;
    // Browsers send `Origin`. A page that a browser in the sandbox has opened is not the agent.
    if head.headers.contains_key(ORIGIN) {
        let message = body.and_then(|body| parse_message(&body)).unwrap_or_default();
        let method = message["method"].as_str().unwrap_or(head.method.as_str());
        endpoint.log_blocked(method, &message["params"], &caller, &RequestError::FromWebPage);
        return Err(RequestError::FromWebPage);
    }

    let account = head.extensions.remove::<MemoryAccount>().unwrap_or_default();
    let (outbox, notifications) = Outbox::new(account);
    let session = head.headers.get(SESSION_HEADER).and_then(|id| id.to_str().ok());
    let client = Client { endpoint, session: session.map(Into::into), caller, outbox };
    if head.headers.get(UPGRADE).is_some_and(|protocol| protocol == bridge::PROTOCOL)
        && let Some(upgrade) = head.extensions.remove::<OnUpgrade>()
    {
        return start_bridge(gateway, client, notifications, upgrade);
    }
    if head.method != Method::POST {
        return Err(RequestError::NotPost);
    }
    let message = parse_message(&body?)?;
    Ok(answer_post(client, notifications, &head.headers, message).await)
}

fn start_bridge(
    gateway: &Gateway,
    mut client: Client,
    notifications: mpsc::Receiver<Outgoing>,
    upgrade: OnUpgrade,
) -> Result<Response<Reply>, RequestError> {
    let slot = gateway.reserve_bridge()?;
    client.session = new_session_id();
    // The connected process is `sandbox mcp`. If events and questions named "sandbox" as the
    // caller, the user could take the agent's calls for sandbox's own.
    client.caller.process = Some("MCP client".into());
    tokio::spawn(bridge::serve(client, notifications, upgrade, slot));
    let mut response = empty_response(StatusCode::SWITCHING_PROTOCOLS);
    response.headers_mut().insert(UPGRADE, HeaderValue::from_static(bridge::PROTOCOL));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
    Ok(response)
}

async fn answer_post(
    client: Client,
    notifications: mpsc::Receiver<Outgoing>,
    headers: &HeaderMap,
    message: Value,
) -> Response<Reply> {
    let method = message["method"].as_str().unwrap_or_default();
    let names_version = !message["params"]["_meta"][VERSION_KEY].is_null();
    let new_session = if method == "initialize" { new_session_id() } else { None };
    let reaction = match check_headers(headers, method, &message["params"]) {
        Ok(()) => client.handle(message),
        Err(error) => {
            client.log_blocked(method, &message["params"], &error);
            let id = Some(&message["id"]).filter(|id| is_valid_id(id));
            Reaction::refusal(id.unwrap_or(&Value::Null), error)
        }
    };
    let mut response = match reaction {
        Reaction::Nothing => empty_response(StatusCode::ACCEPTED),
        Reaction::Immediate(refusal) => {
            let status = match refusal["error"]["code"].as_i64() {
                Some(INVALID_REQUEST | HEADER_MISMATCH | UNSUPPORTED_VERSION) => {
                    StatusCode::BAD_REQUEST
                }
                // A client of an earlier revision would take 404 to mean that its session has
                // ended.
                Some(METHOD_NOT_FOUND) if names_version => StatusCode::NOT_FOUND,
                _ => StatusCode::OK,
            };
            json_response(status, &refusal)
        }
        Reaction::Deferred(serving) if accepts_events(headers) => {
            event_stream_response(serving, notifications)
        }
        Reaction::Deferred(serving) => match serving.await {
            Some(outgoing) => json_response(StatusCode::OK, &outgoing.message),
            None => empty_response(StatusCode::ACCEPTED),
        },
    };
    if let Some(Ok(session)) = new_session.map(HeaderValue::try_from) {
        response.headers_mut().insert(SESSION_HEADER, session);
    }
    response
}

/// Checks that each `Mcp-*` header agrees with the part of the body that it repeats. A missing
/// header does no harm: the gateway decides on the body alone, and derives a server's headers from
/// that.
fn check_headers(headers: &HeaderMap, method: &str, params: &Value) -> Result<(), RequestError> {
    let check = |name: &'static str, in_body: Option<&str>| {
        let Some(in_body) = in_body else { return Ok(()) };
        for value in headers.get_all(name) {
            if decode_header(value.as_bytes()).as_deref() != Some(in_body.as_bytes()) {
                return Err(RequestError::HeaderMismatch(name));
            }
        }
        Ok(())
    };
    check(METHOD_HEADER, Some(method))?;
    check(NAME_HEADER, target_name(method, params))?;
    check(VERSION_HEADER, params["_meta"][VERSION_KEY].as_str())
}

fn accepts_events(headers: &HeaderMap) -> bool {
    let mut accepted = headers.get_all(ACCEPT).into_iter().filter_map(|value| value.to_str().ok());
    accepted.any(|media_types| media_types.contains("text/event-stream"))
}

fn event_stream_response(
    serving: BoxFuture<'static, Option<Outgoing>>,
    notifications: mpsc::Receiver<Outgoing>,
) -> Response<Reply> {
    let (chunks, body) = mpsc::channel(1);
    tokio::spawn(stream_events(serving, notifications, chunks));
    let mut response = Response::new(Reply::Stream(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

/// Sends a request's notifications, and then its response, as server-sent events. The request is
/// cancelled if the client disconnects.
async fn stream_events(
    serving: BoxFuture<'static, Option<Outgoing>>,
    mut notifications: mpsc::Receiver<Outgoing>,
    chunks: mpsc::Sender<Bytes>,
) {
    // The request has a task of its own, since this one stalls while the client does not read. That
    // must neither stop the request's timeout nor keep its answer's memory from being counted.
    let mut task = JoinSet::from_iter([serving]);
    let send = async |outgoing: Outgoing| {
        let (event, _memory) = outgoing.into_frame("event: message\ndata: ", "\n\n");
        let _ = chunks.send(event.into()).await;
        // Once the channel has room again, the proxy has taken the event and counts its memory.
        let _ = chunks.reserve().await;
    };
    let response = loop {
        tokio::select! {
            biased;
            () = chunks.closed() => return,
            Some(notification) = notifications.recv() => send(notification).await,
            joined = task.join_next() => break joined.and_then(Result::ok).flatten(),
            () = sleep(HEARTBEAT_INTERVAL) => drop(chunks.send(": waiting\n\n".into()).await),
        }
    };
    while let Ok(notification) = notifications.try_recv() {
        send(notification).await;
    }
    if let Some(response) = response {
        send(response).await;
    }
}

/// The response to an HTTP request that is refused before its JSON-RPC message is looked at.
fn error_response(error: &RequestError) -> Response<Reply> {
    let status = match error {
        RequestError::BuiltinToolsOff
        | RequestError::NoConnections { .. }
        | RequestError::UnknownConnection { .. } => StatusCode::NOT_FOUND,
        RequestError::FromWebPage => StatusCode::FORBIDDEN,
        RequestError::TooManyBridges { .. } => StatusCode::TOO_MANY_REQUESTS,
        RequestError::NotPost => StatusCode::METHOD_NOT_ALLOWED,
        RequestError::UnreadableBody { .. } => StatusCode::PAYLOAD_TOO_LARGE,
        _ => StatusCode::BAD_REQUEST,
    };
    let mut response = json_response(status, &error.to_response(&Value::Null));
    if status == StatusCode::METHOD_NOT_ALLOWED {
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
    }
    response
}

fn json_response(status: StatusCode, message: &Value) -> Response<Reply> {
    let mut response = empty_response(status).map(|_| Reply::Whole(format!("{message}\n").into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn empty_response(status: StatusCode) -> Response<Reply> {
    let mut response = Response::new(Reply::Whole(Bytes::new()));
    *response.status_mut() = status;
    response
}

/// A session id only keeps one client's request ids apart from another's. The gateway stores
/// nothing for a session, so a session never has to be ended.
fn new_session_id() -> Option<String> {
    generate::<[u8; 16]>(&SystemRandom::new()).ok().map(|bytes| hex::encode(bytes.expose()))
}
