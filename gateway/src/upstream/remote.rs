//! A server at a URL, over Streamable HTTP.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use common::mcp::{SESSION_HEADER, VERSION_HEADER};
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use lens::Actor;
use netpolicy::Target;
use proxy::{Fetched, Proxy};
use serde_json::Value;
use tokio::time::timeout;

use super::{Fault, Heard, LONGEST_ANSWER, Link, Listener, MOST_VALUES, each, too_long};
use crate::lines::{self, Events};
use crate::protocol::{encode_header, subject};

/// For a message that has no response.
const PATIENCE: Duration = Duration::from_secs(10);
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How much of an error's body is quoted, in characters.
const LONGEST_QUOTE: usize = 500;

#[derive(Clone)]
pub struct Remote {
    /// One that allows the target, and has its secret. Not the agent's.
    pub proxy: Arc<Proxy>,
    pub target: Target,
    pub tls: bool,
    /// With its query.
    pub path: String,
    /// They hold placeholders.
    pub headers: HeaderMap,
}

pub(super) struct Session {
    remote: Remote,
    /// Only a server of an earlier revision gives one.
    id: OnceLock<HeaderValue>,
    version: OnceLock<String>,
}

impl Session {
    pub fn new(remote: Remote) -> Arc<Self> {
        Arc::new(Self { remote, id: OnceLock::new(), version: OnceLock::new() })
    }

    pub async fn request(
        &self,
        message: &Value,
        link: &Link,
        caller: &Actor,
        listener: Listener<'_>,
    ) -> Result<Value, Fault> {
        let (method, params) = (message["method"].as_str().unwrap_or_default(), &message["params"]);
        let mut request = self.head(Method::POST, link.version);
        if link.is_current() {
            let name = subject(method, params);
            let tool = name.filter(|_| method == "tools/call");
            let mirrored = tool.map(|tool| link.mirrors.headers(tool, &params["arguments"]));
            let named = name.map(|name| ("mcp-name".into(), encode_header(name)));
            for (name, text) in mirrored.into_iter().flatten().chain(named) {
                request = request.header(name, text);
            }
            request = request.header("mcp-method", method);
        }
        let response = self.send(request, message.to_string(), caller).await;
        let (head, mut body) = response.map_err(Fault::Failed)?.into_parts();
        if head.status == StatusCode::NOT_FOUND && self.id.get().is_some() {
            return Err(Fault::Expired);
        } else if let Some(id) = head.headers.get(SESSION_HEADER).filter(|_| method == "initialize")
        {
            let _ = self.id.set(id.clone());
        }
        let kind = head.headers.get(CONTENT_TYPE).map(|kind| kind.as_bytes().to_ascii_lowercase());
        let is_stream = kind.is_some_and(|kind| kind.starts_with(b"text/event-stream"));
        let (mut events, mut whole) = (Events::new(LONGEST_ANSWER), Vec::new());
        let broken = |cause| Fault::Failed(format!("its answer broke off: {cause}"));
        while let Some(chunk) = body.next().await.map_err(broken)? {
            if !is_stream {
                whole.extend(chunk);
                if whole.len() > LONGEST_ANSWER {
                    return Err(Fault::Failed(too_long()));
                }
                continue;
            }
            for data in events.push(&chunk).map_err(|_| Fault::Failed(too_long()))? {
                let heard = lines::parse(&data, MOST_VALUES)
                    .map_err(|cause| Fault::Failed(format!("it sent an event that is {cause}")))?;
                for heard in each(heard) {
                    match heard {
                        Heard::Response(own) if own["id"] == message["id"] => return Ok(own),
                        Heard::Progress(params) if params["progressToken"] == message["id"] => {
                            listener.inspect(|listener| listener(params));
                        }
                        Heard::Asked(response) => self.tell(&response, link.version).await,
                        _ => {}
                    }
                }
            }
        }
        let parsed = lines::parse(&whole, MOST_VALUES);
        if let (Err(cause), true) = (&parsed, head.status.is_success() && !is_stream) {
            return Err(Fault::Rejected(format!("what it sent holds no answer, and is {cause}")));
        }
        let found = parsed.into_iter().flat_map(each).find_map(|heard| match heard {
            Heard::Response(own) if own["id"] == message["id"] => Some(own),
            _ => None,
        });
        let has_secret = !self.remote.headers.is_empty();
        found.ok_or_else(|| explain(head.status, &head.headers, &whole, has_secret))
    }

    pub async fn tell(&self, message: &Value, version: Option<&str>) {
        version.inspect(|&version| _ = self.version.set(version.into()));
        let (request, nobody) = (self.head(Method::POST, version), Actor::default());
        let _ = timeout(PATIENCE, self.send(request, message.to_string(), &nobody)).await;
    }

    pub async fn close(&self) {
        if self.id.get().is_some() {
            let request = self.head(Method::DELETE, self.version.get().map(String::as_str));
            let _ = timeout(LAST_WORDS, self.send(request, String::new(), &Actor::default())).await;
        }
    }

    fn head(&self, method: Method, version: Option<&str>) -> Builder {
        let mut request = Request::builder()
            .method(method)
            .uri(&self.remote.path)
            .header(ACCEPT, "application/json, text/event-stream")
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("sandbox/", env!("CARGO_PKG_VERSION")));
        if let Some(headers) = request.headers_mut() {
            headers.extend(self.remote.headers.clone());
            self.id.get().map(|id| headers.insert(SESSION_HEADER, id.clone()));
        }
        version.into_iter().fold(request, |request, own| request.header(VERSION_HEADER, own))
    }

    async fn send(
        &self,
        request: Builder,
        body: String,
        caller: &Actor,
    ) -> Result<Response<Fetched>, String> {
        let Remote { proxy, target, tls, .. } = &self.remote;
        let request = request.body(Bytes::from(body)).map_err(|error| error.to_string())?;
        proxy.fetch(target, *tls, request, caller).await
    }
}

/// For a response that holds no answer. The proxy has scrubbed `body`, so cutting it splits no value.
fn explain(status: StatusCode, headers: &HeaderMap, body: &[u8], has_secret: bool) -> Fault {
    let text = String::from_utf8_lossy(body);
    let quote = format!("{:.LONGEST_QUOTE$}", text.trim().trim_start_matches("sandbox: "));
    let words = format!("it answers {status}: {quote}").trim_end_matches([':', ' ']).to_owned();
    match status.as_u16() {
        _ if headers.contains_key("x-sandbox") => Fault::Failed(quote),
        200..=299 => Fault::Rejected("what it sent holds no answer to the request".into()),
        300..=399 => Fault::Failed(format!(
            "it answers {status}, and no redirect is followed: correct its url"
        )),
        401 | 403 if has_secret => Fault::Failed(format!("{words}; check its secret")),
        401 | 403 => Fault::Failed(format!(
            "{words}; the connection has no secret: if it needs a key, add secret = \"NAME\""
        )),
        _ => Fault::Rejected(words),
    }
}
