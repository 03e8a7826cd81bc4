//! The requests of a login. The server chooses their URLs, so each URL is checked first.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::{Request, StatusCode};
use lens::Actor;
use netpolicy::{Effect, Host, HttpUrl, Rule};
use proxy::Proxy;
use serde_json::Value;

use super::error::LoginError;

const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct Http<'a> {
    pub proxy: &'a Proxy,
    /// The MCP server.
    pub server: &'a HttpUrl,
    pub caller: &'a Actor,
}

pub struct Reply {
    pub status: StatusCode,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl Http<'_> {
    /// The proxy adds its own check, that a name leads to a public address unless the policy says otherwise.
    pub fn check(&self, text: &str) -> Result<HttpUrl, LoginError> {
        let is_safe = |url: &HttpUrl| match &url.target.host {
            host if *host == self.server.target.host => url.tls || !self.server.tls,
            host @ Host::Name(_) => url.tls && !host.is_internal(),
            _ => false,
        };
        HttpUrl::parse(text).filter(is_safe).ok_or_else(|| LoginError::UnsafeUrl(text.into()))
    }

    pub async fn get(&self, url: &str) -> Result<Reply, LoginError> {
        self.send(url, Request::builder(), String::new()).await
    }

    pub async fn post(
        &self,
        url: &str,
        builder: Builder,
        content_type: &str,
        body: String,
    ) -> Result<Reply, LoginError> {
        self.send(url, builder.method("POST").header(CONTENT_TYPE, content_type), body).await
    }

    async fn send(&self, url: &str, builder: Builder, body: String) -> Result<Reply, LoginError> {
        let url = self.check(url)?;
        let rule =
            Rule::parse(&url.target.to_string(), Effect::Allow).map_err(LoginError::failed)?;
        if !self.proxy.policy().allow.iter().any(|known| known.to_string() == rule.to_string()) {
            self.proxy.add_rules(vec![rule], Vec::new());
        }
        let builder = builder
            .uri(url.path_and_query())
            .header(ACCEPT, "application/json")
            .header(USER_AGENT, concat!("sandbox/", env!("CARGO_PKG_VERSION")));
        let request = builder.body(Bytes::from(body)).map_err(LoginError::failed)?;
        let (head, body) = self
            .proxy
            .fetch(&url.target, url.tls, request, self.caller)
            .await
            .map_err(LoginError::failed)?
            .into_parts();
        let bytes = body.read_whole(MAX_RESPONSE_BYTES).await.map_err(LoginError::failed)?;
        let bytes = bytes.ok_or_else(|| LoginError::failed("a response has over 1 MB"))?;
        if head.headers.contains_key("x-sandbox") {
            return Err(LoginError::failed(
                String::from_utf8_lossy(&bytes).trim().trim_start_matches("sandbox: "),
            ));
        }
        Ok(Reply { status: head.status, json: serde_json::from_slice(&bytes).unwrap_or_default() })
    }
}

impl Reply {
    /// The body of a success. `step` names the request in the error for anything else.
    pub fn accepted(self, step: &'static str) -> Result<Value, LoginError> {
        if self.status.is_success() && self.json.is_object() && !self.json["error"].is_string() {
            return Ok(self.json);
        }
        let said = Vec::from_iter(
            ["error", "error_description"].into_iter().filter_map(|key| self.json[key].as_str()),
        );
        Err(LoginError::Refused {
            step,
            message: if said.is_empty() { self.status.to_string() } else { said.join(": ") },
        })
    }
}
