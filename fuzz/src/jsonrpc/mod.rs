//! The MCP gateway, between a client and a server that both say anything. Input: flags, cuts, and
//! fields. A field that starts with `<` is the server's reply. Any other is a client's message.

mod server;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use common::Interval;
use gateway::{BoxFuture, Config, Connection, Gateway, Remote, ToolApprover, Transport, Verdict};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, Request, StatusCode};
use lens::Actor;
use netpolicy::{Host, Policy, Target};
use policy::{McpAllowlist, Permission};
use proxy::{InternalHost, Reply};
use serde_json::{Value, json};

use crate::input::Input;
use crate::rig;
use server::Server;

const KEY: &str = "made-up-key";
const MAX_FIELDS: usize = 8;

/// Answers every question alike, and keeps the arguments that it has agreed to.
struct Person(bool, Mutex<Vec<Value>>);

impl ToolApprover for Person {
    fn ask(&self, _: &str, _: &str, arguments: &Value, _: &Actor) -> BoxFuture<'static, Verdict> {
        self.1.lock().expect("no panic").extend(self.0.then(|| arguments.clone()));
        Box::pin(std::future::ready(if self.0 {
            Verdict::Allowed { rule: "once".into() }
        } else {
            Verdict::Denied { reason: "denied".into() }
        }))
    }
}

pub fn check(data: &[u8]) -> Option<()> {
    let mut input = Input(data);
    let [agrees, streams, has_session, is_current, garbles_handshake, ..] = input.flags();
    let cuts = input.cuts();
    let fields = std::iter::from_fn(|| (!input.0.is_empty()).then(|| input.field()));
    let (replies, messages): (Vec<_>, Vec<_>) =
        fields.take(MAX_FIELDS).partition(|field| field.starts_with(b"<"));
    let replies = replies.into_iter().map(|reply| &reply[1..]);
    let server = Server::new(replies, cuts, is_current, garbles_handshake);
    let person = Arc::new(Person(agrees, Mutex::default()));

    rig::runtime().block_on(async {
        let gateway = gateway(server.clone(), person.clone());
        for body in &messages {
            let mut request = Request::post("/own");
            if streams {
                request = request.header(ACCEPT, "text/event-stream");
            }
            if has_session {
                request = request.header("mcp-session-id", "one");
            }
            let request = request.body(Ok(Bytes::copy_from_slice(body))).expect("a request");
            let (status, heard) = exchange(&gateway, request).await;
            let sent = serde_json::from_slice(body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body));
            let sent: Value = sent.unwrap_or_default();
            check_answers(&sent, status, heard, has_session, !rig::contains(body, "made"));
            let agreed = std::mem::take(&mut *person.1.lock().expect("no panic"));
            server
                .take_requests()
                .iter()
                .for_each(|request| check_passed(request, each(&sent), &agreed));
        }
    });
    (!messages.is_empty()).then_some(())
}

/// The server is the internal host of the gateway's proxy, so no call leaves the process.
fn gateway(server: Arc<Server>, approver: Arc<Person>) -> Arc<Gateway> {
    let (proxy, journal) = rig::proxy(Policy::default());
    proxy.set_internal_host(server);
    let target = Target { host: Host::GATEWAY.parse().expect("a host"), port: 80 };
    let remote = Remote {
        login: None,
        proxy,
        target,
        tls: false,
        path: "/".into(),
        headers: HeaderMap::new(),
    };
    let connection = Connection {
        name: "own".into(),
        transport: Transport::Url(remote),
        allowlist: McpAllowlist {
            tools: [("get".into(), Permission::Allow), ("put".into(), Permission::Ask)].into(),
            resources: vec!["file:///a/*".into()],
            prompts: vec!["hi".into()],
            has_all_tools: false,
        },
        timeout: Interval(Duration::from_secs(300)),
        secrets: Vec::new(),
    };
    let vaults = Vec::from_iter(rig::vault([(rig::spec("KEY"), KEY)]));
    Gateway::new(Config { journal, approver, vaults, builtin: None, connections: vec![connection] })
}

/// The status, and each message that the client gets.
async fn exchange(
    gateway: &Arc<Gateway>,
    request: Request<Result<Bytes, proxy::BodyError>>,
) -> (StatusCode, Vec<Value>) {
    let (head, reply) = gateway.clone().answer(request, Actor::default()).await.into_parts();
    let parse = |bytes: &[u8]| serde_json::from_slice(bytes).expect("the client gets JSON");
    let mut heard = Vec::new();
    match reply {
        Reply::Whole(bytes) => heard.extend((!bytes.is_empty()).then(|| parse(&bytes))),
        Reply::Stream(mut chunks) => {
            assert_eq!(head.headers[CONTENT_TYPE], "text/event-stream");
            while let Some(chunk) = chunks.recv().await {
                let lines = chunk.split(|byte| b"\r\n".contains(byte));
                heard.extend(lines.filter_map(|line| line.strip_prefix(b"data:")).map(parse));
            }
        }
    }
    (head.status, heard)
}

fn check_answers(
    sent: &Value,
    status: StatusCode,
    heard: Vec<Value>,
    can_cancel: bool,
    is_innocent: bool,
) {
    let mut all: Vec<_> = heard.iter().flat_map(each).collect();
    // The error for a malformed message may have the id of a request beside it.
    all.sort_by_key(|message| message.get("error").is_some());
    assert!(status != StatusCode::ACCEPTED || all.is_empty());
    let mut unanswered: Vec<_> = each(sent).iter().filter(|message| is_request(message)).collect();
    let requests = unanswered.clone();
    for message in &all {
        assert_eq!(message["jsonrpc"], "2.0");
        assert!(!(is_innocent && message.to_string().contains(KEY)), "{message}");
        if message.get("method").is_some() {
            assert!(message["method"] == "notifications/progress" && message.get("id").is_none());
            let token = &message["params"]["progressToken"];
            assert!(
                requests
                    .iter()
                    .any(|request| request["params"]["_meta"]["progressToken"] == *token)
            );
            continue;
        }
        let (id, error) = (message.get("id").expect("a response has an id"), &message["error"]);
        let is_error = error["code"].is_i64() && error["message"].is_string();
        assert!(message["result"].is_object() || is_error, "{message}");
        assert_eq!(message.as_object().map(|fields| fields.len()), Some(3), "{message}");
        match unanswered.iter().position(|request| request["id"] == *id) {
            Some(at) => drop(unanswered.remove(at)),
            None => assert!(is_error, "nothing has asked for {message}"),
        }
        let mut alike = requests.iter().filter(|request| request["id"] == *id);
        if let (Some(request), None) = (alike.next(), alike.next()) {
            check_list(&request["method"], &message["result"]);
        }
    }
    // A batch that is too long gets one error for all of it.
    if each(sent).len() > 64 {
        return assert_eq!(all.len(), 1);
    }
    for request in unanswered {
        let cancels = |message: &Value| {
            message["method"] == "notifications/cancelled"
                && message["params"]["requestId"] == request["id"]
        };
        assert!(can_cancel && each(sent).iter().any(cancels), "no answer to {request}");
    }
}

fn check_list(method: &Value, result: &Value) {
    let (list, field) = match method.as_str().unwrap_or_default() {
        "tools/list" => ("tools", "name"),
        "prompts/list" => ("prompts", "name"),
        "resources/list" => ("resources", "uri"),
        "resources/templates/list" => ("resourceTemplates", "uriTemplate"),
        _ => return,
    };
    for entry in result[list].as_array().into_iter().flatten() {
        assert!(is_picked(list, &entry[field]), "{entry} is listed");
    }
}

/// Checks that a request to the server is on the allowlist, was made by the client, and carries
/// none of the client's other fields.
fn check_passed(message: &Value, sent: &[Value], agreed: &[Value]) {
    let (method, params) = (&message["method"], &message["params"]);
    let (list, field) = match method.as_str() {
        None => return assert!(message.get("result").or(message.get("error")).is_some()),
        Some("tools/call") => ("tools", "name"),
        Some("prompts/get") => ("prompts", "name"),
        Some("resources/read") => ("resources", "uri"),
        Some(
            "initialize"
            | "server/discover"
            | "notifications/initialized"
            | "notifications/cancelled"
            | "tools/list"
            | "prompts/list"
            | "resources/list"
            | "resources/templates/list",
        ) => return,
        Some(_) => panic!("{message} is passed on"),
    };
    assert!(is_picked(list, &params[field]), "{message} is passed on");
    let arguments = |params: &Value| match &params["arguments"] {
        given if given.is_null() || list == "resources" => json!({}),
        given => given.clone(),
    };
    let is_source = |message: &Value| {
        (is_request(message)
            && message["method"] == *method
            && message["params"][field] == params[field])
            && arguments(&message["params"]) == arguments(params)
    };
    assert!(sent.iter().any(is_source), "nobody has asked for {message}");
    assert!(params["name"] != "put" || agreed.contains(&params["arguments"]), "no consent");
    let mut keys = params.as_object().into_iter().flat_map(|fields| fields.keys());
    assert!(keys.all(|key| [field, "arguments", "_meta", "requestState"].contains(&&**key)));
}

fn is_picked(list: &str, name: &Value) -> bool {
    match (list, name.as_str().unwrap_or_default()) {
        ("tools", name) => name == "get" || name == "put",
        ("prompts", name) => name == "hi",
        (_, uri) => url::Url::parse(uri).is_ok_and(|url| url.as_str().starts_with("file:///a/")),
    }
}

fn is_request(message: &Value) -> bool {
    let id = &message["id"];
    message["method"].is_string()
        && (id.is_number() || id.as_str().is_some_and(|id| id.len() <= 2048))
}

/// A batch, or one message.
fn each(message: &Value) -> &[Value] {
    message.as_array().map_or(std::slice::from_ref(message), Vec::as_slice)
}
