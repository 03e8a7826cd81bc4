//! An MCP server that gives the fuzzer's replies, and valid ones when those have run out.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use gateway::BoxFuture;
use http::header::CONTENT_TYPE;
use http::{Request, Response};
use lens::Actor;
use proxy::{InternalHost, Reply};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::KEY;
use crate::input::Cuts;

pub struct Server {
    /// In each reply, `$` stands for the request's id.
    replies: Mutex<VecDeque<Vec<u8>>>,
    requests: Mutex<Vec<Value>>,
    cuts: Cuts,
    is_current: bool,
    garbles_handshake: bool,
}

impl Server {
    pub fn new<'a>(
        replies: impl Iterator<Item = &'a [u8]>,
        cuts: Cuts,
        is_current: bool,
        garbles_handshake: bool,
    ) -> Arc<Self> {
        let (replies, requests) = (Mutex::new(replies.map(Vec::from).collect()), Mutex::default());
        Arc::new(Self { replies, requests, cuts, is_current, garbles_handshake })
    }

    pub fn take_requests(&self) -> Vec<Value> {
        std::mem::take(&mut self.requests.lock().expect("no panic"))
    }

    fn reply(&self, request: &Value) -> Vec<u8> {
        let (Some(method), Some(id)) = (request["method"].as_str(), request.get("id")) else {
            return Vec::new();
        };
        if (self.garbles_handshake || !matches!(method, "initialize" | "server/discover"))
            && let Some(reply) = self.replies.lock().expect("no panic").pop_front()
        {
            return Vec::from_iter(reply.split(|&byte| byte == b'$'))
                .join(id.to_string().as_bytes());
        }
        let capabilities = json!({"tools": {}, "prompts": {}, "resources": {}});
        let result = match method {
            "server/discover" if self.is_current => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
            }
            "initialize" => json!({"protocolVersion": "2025-06-18", "capabilities": capabilities}),
            "tools/list" => json!({"tools": [{"name": "get"}, {"name": "put"}, {"name": "rm"}]}),
            _ => json!({"content": [{"type": "text", "text": KEY}]}),
        };
        json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string().into()
    }
}

impl InternalHost for Server {
    fn answer(
        self: Arc<Self>,
        request: Request<Result<Bytes, proxy::BodyError>>,
        _: Actor,
    ) -> BoxFuture<'static, Response<Reply>> {
        let body = request.into_body().expect("the whole body");
        let request = serde_json::from_slice(&body).expect("the server gets JSON");
        let reply = self.reply(&request);
        self.requests.lock().expect("no panic").push(request);
        let (kind, body) = if reply.ends_with(b"\n") {
            let (chunks, body) = mpsc::channel(reply.len());
            for piece in self.cuts.pieces(&reply) {
                chunks.try_send(Bytes::copy_from_slice(piece)).expect("there is room");
            }
            ("text/event-stream", Reply::Stream(body))
        } else {
            ("application/json", Reply::Whole(reply.into()))
        };
        let response = Response::builder().header(CONTENT_TYPE, kind).body(body);
        Box::pin(std::future::ready(response.expect("a response")))
    }
}
