//! Streamable HTTP, on the clients' side.

use bytes::Bytes;
use common::mcp::BUILTIN;
use http::header::{ACCEPT, ALLOW, CACHE_CONTROL, CONNECTION, CONTENT_TYPE, ORIGIN, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use hyper::upgrade::OnUpgrade;
use lens::Actor;
use proxy::{Account, Reply};
use ring::rand::{SystemRandom, generate};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::client::{self, Client, Step, is_id};
use crate::outbox::{Message, Outbox};
use crate::progress::SIGN_OF_LIFE;
use crate::protocol::*;
use crate::{BoxFuture, Gateway, bridge};

pub(crate) async fn answer(
    gateway: &Gateway,
    request: Request<Result<Bytes, String>>,
    caller: Actor,
) -> Response<Reply> {
    let (mut head, body) = request.into_parts();
    let name = Some(head.uri.path().trim_matches('/')).filter(|name| !name.is_empty());
    let Some(endpoint) = gateway.endpoints.get(name.unwrap_or(BUILTIN)).cloned() else {
        return refusal(StatusCode::NOT_FOUND, INVALID_REQUEST, &gateway.not_found(name));
    };
    if head.headers.contains_key(ORIGIN) {
        // A page that a browser inside has opened is not the agent.
        let reason = "web pages may not call tools";
        let message = body.and_then(|body| client::parse(&body)).unwrap_or_default();
        let method = message["method"].as_str().unwrap_or(head.method.as_str());
        endpoint.refuse(method, &message["params"], &caller, reason);
        return refusal(StatusCode::FORBIDDEN, INVALID_REQUEST, reason);
    }
    let (out, notifications) = Outbox::new(head.extensions.remove::<Account>().unwrap_or_default());
    let session = head.headers.get(SESSION_HEADER).and_then(|own| own.to_str().ok());
    let mut client = Client { endpoint, session: session.map(Into::into), caller, out };
    if head.headers.get(UPGRADE).is_some_and(|own| own == bridge::PROTOCOL)
        && let Some(upgrade) = head.extensions.remove::<OnUpgrade>()
    {
        let Ok(place) = gateway.bridges.clone().try_acquire_owned() else {
            let words = format!("{} of `sandbox mcp` are running already", bridge::MOST);
            return refusal(StatusCode::TOO_MANY_REQUESTS, INTERNAL_ERROR, &words);
        };
        client.session = new_session();
        // The bridge's own name, "sandbox", would seem to vouch for what its client sends.
        client.caller.process = Some("MCP client".into());
        tokio::spawn(bridge::serve(client, notifications, upgrade, place));
        let mut response = bare(StatusCode::SWITCHING_PROTOCOLS);
        response.headers_mut().insert(UPGRADE, HeaderValue::from_static(bridge::PROTOCOL));
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("upgrade"));
        return response;
    }
    match (&head.method, body) {
        (&Method::POST, Ok(body)) => post(client, notifications, &head, &body).await,
        (&Method::POST, Err(words)) => {
            refusal(StatusCode::PAYLOAD_TOO_LARGE, INVALID_REQUEST, &words)
        }
        _ => {
            let words = "this is an MCP server, which takes POST";
            let mut response = refusal(StatusCode::METHOD_NOT_ALLOWED, INVALID_REQUEST, words);
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("POST"));
            response
        }
    }
}

async fn post(
    client: Client,
    notifications: mpsc::Receiver<Message>,
    head: &Parts,
    body: &[u8],
) -> Response<Reply> {
    let message = match client::parse(body) {
        Ok(message) => message,
        Err(words) => return refusal(StatusCode::BAD_REQUEST, PARSE_ERROR, &words),
    };
    let method = message["method"].as_str().unwrap_or_default();
    let is_current = !message["params"]["_meta"][VERSION_KEY].is_null();
    let session = (method == "initialize").then(new_session).flatten();
    let step = match mismatch(&head.headers, method, &message["params"]) {
        Some(header) => {
            let reason = format!("the {header} header disagrees with the body");
            client.endpoint.refuse(method, &message["params"], &client.caller, &reason);
            let id = Some(&message["id"]).filter(|id| is_id(id));
            Step::refusal(id.unwrap_or(&Value::Null), HEADER_MISMATCH, reason)
        }
        None => client.take(message),
    };
    let accepted = head.headers.get_all(ACCEPT).into_iter().filter_map(|own| own.to_str().ok());
    let streams = accepted.into_iter().any(|kinds| kinds.contains("text/event-stream"));
    let mut response = match step {
        Step::Done(response) => whole(response, is_current),
        Step::Work(work) if streams => stream(work, notifications),
        Step::Work(work) => {
            work.await.map_or(bare(StatusCode::ACCEPTED), |own| json(StatusCode::OK, &own.value))
        }
    };
    if let Some(Ok(session)) = session.map(HeaderValue::try_from) {
        response.headers_mut().insert(SESSION_HEADER, session);
    }
    response
}

/// Only the body is decided on, and a server gets headers that are made from it.
fn mismatch(headers: &HeaderMap, method: &str, params: &Value) -> Option<&'static str> {
    let repeated = [
        ("mcp-method", Some(method)),
        ("mcp-name", subject(method, params)),
        (VERSION_HEADER, params["_meta"][VERSION_KEY].as_str()),
    ];
    repeated.into_iter().find_map(|(name, text)| {
        let text = text?.as_bytes();
        let differs = |own: &HeaderValue| decode_header(own.as_bytes()).as_deref() != Some(text);
        headers.get_all(name).iter().any(differs).then_some(name)
    })
}

fn whole(response: Option<Value>, is_current: bool) -> Response<Reply> {
    let Some(response) = response else { return bare(StatusCode::ACCEPTED) };
    let status = match response["error"]["code"].as_i64() {
        Some(INVALID_REQUEST | HEADER_MISMATCH | UNSUPPORTED_VERSION) => StatusCode::BAD_REQUEST,
        // To a client of an earlier revision, 404 says that its session has ended.
        Some(NO_SUCH_METHOD) if is_current => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    };
    json(status, &response)
}

fn stream(
    work: BoxFuture<'static, Option<Message>>,
    mut notifications: mpsc::Receiver<Message>,
) -> Response<Reply> {
    let (chunks, body) = mpsc::channel(1);
    tokio::spawn(async move {
        // Apart, so that its answer is counted and its time runs while the client does not read.
        let mut work = JoinSet::from_iter([work]);
        let send = async |message: Message| {
            let (event, _share) = message.framed("event: message\ndata: ", "\n\n");
            let _ = chunks.send(event.into()).await;
            // Once there is room again, the proxy has the event, and counts it.
            let _ = chunks.reserve().await;
        };
        let last = loop {
            tokio::select! {
                biased;
                () = chunks.closed() => return,
                Some(message) = notifications.recv() => send(message).await,
                response = work.join_next() => break response.and_then(Result::ok).flatten(),
                () = sleep(SIGN_OF_LIFE) => drop(chunks.send(": waiting\n\n".into()).await),
            }
        };
        for message in std::iter::from_fn(|| notifications.try_recv().ok()).chain(last) {
            send(message).await;
        }
    });
    let mut response = Response::new(Reply::Stream(body));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    response
}

fn refusal(status: StatusCode, code: i64, words: &str) -> Response<Reply> {
    json(status, &response(&Value::Null, Err(error(code, words))))
}

fn json(status: StatusCode, message: &Value) -> Response<Reply> {
    let mut response = bare(status).map(|_| Reply::Whole(format!("{message}\n").into()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

fn bare(status: StatusCode) -> Response<Reply> {
    let mut response = Response::new(Reply::Whole(Bytes::new()));
    *response.status_mut() = status;
    response
}

/// Nothing is kept for a session, so none has to be ended.
fn new_session() -> Option<String> {
    generate::<[u8; 16]>(&SystemRandom::new()).ok().map(|bytes| hex::encode(bytes.expose()))
}
