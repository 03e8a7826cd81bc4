//! The parts of MCP that both sides of the gateway use. [`common::mcp`] has those that the data
//! door uses too.

use std::fmt::Display;

use base64::prelude::{BASE64_STANDARD, Engine};
use common::mcp::BUILTIN;
use serde_json::{Value, json};

/// In the current revision, this HTTP header repeats a request's method.
pub(crate) const METHOD_HEADER: &str = "mcp-method";
/// In the current revision, this HTTP header repeats a request's [`target_name`].
pub(crate) const NAME_HEADER: &str = "mcp-name";

/// A kind of thing that a server can offer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Feature {
    Tools,
    Prompts,
    Resources,
}

/// A list that a client can ask a server for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListKind {
    Tools,
    Prompts,
    Resources,
    ResourceTemplates,
}

impl Feature {
    pub const ALL: [Self; 3] = [Self::Tools, Self::Prompts, Self::Resources];

    /// The feature's key, both among a server's capabilities and in `[mcp.NAME]`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Tools => "tools",
            Self::Prompts => "prompts",
            Self::Resources => "resources",
        }
    }
}

impl ListKind {
    pub fn feature(self) -> Feature {
        match self {
            Self::Tools => Feature::Tools,
            Self::Prompts => Feature::Prompts,
            Self::Resources | Self::ResourceTemplates => Feature::Resources,
        }
    }

    /// The field of the result that holds the entries.
    pub fn result_field(self) -> &'static str {
        match self {
            Self::ResourceTemplates => "resourceTemplates",
            _ => self.feature().name(),
        }
    }

    /// The field of an entry that the allowlist is matched against.
    pub fn name_field(self) -> &'static str {
        match self {
            Self::Tools | Self::Prompts => "name",
            Self::Resources => "uri",
            Self::ResourceTemplates => "uriTemplate",
        }
    }
}

/// The `error` of a JSON-RPC response. The prefix tells the reader that no server wrote it.
pub(crate) fn error_object(code: i64, message: impl Display) -> Value {
    json!({"code": code, "message": format!("sandbox: {message}")})
}

pub(crate) fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

/// The name and version that sandbox gives as its `clientInfo` and its `serverInfo`.
pub(crate) fn identity() -> Value {
    json!({"name": BUILTIN, "version": env!("CARGO_PKG_VERSION")})
}

/// The name of the tool or the prompt, or the URI of the resource, that a request is for.
pub(crate) fn target_name<'a>(method: &str, params: &'a Value) -> Option<&'a str> {
    match method {
        "tools/call" | "prompts/get" => params["name"].as_str(),
        "resources/read" => params["uri"].as_str(),
        _ => None,
    }
}

/// Encodes `text` for an `Mcp-*` header: as it is if HTTP can carry it unchanged, else in Base64.
pub(crate) fn encode_header(text: &str) -> String {
    let is_plain = !text.is_empty()
        && text.trim() == text
        && !text.starts_with("=?base64?")
        && text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if is_plain { text.into() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }
}

/// Reverses [`encode_header`]. Returns `None` for invalid Base64.
pub(crate) fn decode_header(bytes: &[u8]) -> Option<Vec<u8>> {
    match bytes.strip_prefix(b"=?base64?").and_then(|rest| rest.strip_suffix(b"?=")) {
        Some(encoded) => BASE64_STANDARD.decode(encoded).ok(),
        None => Some(bytes.into()),
    }
}
