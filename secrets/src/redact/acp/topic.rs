//! Reads and writes chunks: the updates whose texts a client joins together.
//!
//! A *topic* is what a chunk is appended to, such as one message or one terminal's output. A key
//! can be split among the chunks of a topic.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use super::json::{self, Object, from_base64};

/// The fields that can name the terminal, tool call or message that an update belongs to.
const OWNER_FIELDS: [&str; 4] = ["terminalId", "toolCallId", "compactionId", "messageId"];
/// An open topic keeps its IDs in memory. With longer IDs than this, a chunk is not treated as part
/// of a stream, and is redacted by itself.
const MAX_IDS_LEN: usize = 4096;

/// What a chunk is appended to.
#[derive(Clone, PartialEq)]
pub(super) struct Topic {
    pub session: String,
    /// The update's `sessionUpdate` field.
    pub kind: String,
    /// One of [`OWNER_FIELDS`], and its value.
    pub owner: Option<(&'static str, String)>,
    payload: Payload,
}

/// Where a chunk has its text.
#[derive(Clone, Copy, PartialEq)]
enum Payload {
    /// In `content.text`.
    Text,
    /// In `content.content.text`.
    ToolText,
    /// In `data`, as base64.
    Base64,
}

impl Topic {
    /// Returns the topic of any `session/update`, whether or not it is a chunk.
    pub fn of(params: &Object<'_>, update: &Object<'_>) -> Self {
        let kind = update.text("sessionUpdate");
        let payload = match &*kind {
            "terminal_output_chunk" => Payload::Base64,
            "tool_call_content_chunk" => Payload::ToolText,
            _ => Payload::Text,
        };
        let owner = OWNER_FIELDS
            .into_iter()
            .map(|name| (name, update.text(name)))
            .find(|(_, id)| !id.is_empty());
        Self { session: params.text("sessionId"), kind, owner, payload }
    }

    /// If `update` is a chunk of text, returns the JSON string that holds the text, and the decoded
    /// text.
    pub fn chunk_text<'a>(&self, update: &Object<'a>) -> Option<(&'a RawValue, Vec<u8>)> {
        let ids_len = self.session.len()
            + self.kind.len()
            + self.owner.as_ref().map_or(0, |(_, id)| id.len());
        let block = match self.payload {
            _ if !self.kind.ends_with("_chunk") || ids_len > MAX_IDS_LEN => return None,
            Payload::Base64 => {
                let string = update.get("data")?;
                return Some((string, from_base64(&json::bytes(string)?)?));
            }
            Payload::ToolText => update.object("content").object("content"),
            Payload::Text => update.object("content"),
        };
        let string = block.get("text").filter(|_| block.text("type") == "text")?;
        Some((string, json::bytes(string)?))
    }

    /// Encodes `text` as the content of a chunk's JSON string.
    pub fn encode(&self, text: Vec<u8>) -> Vec<u8> {
        if self.payload == Payload::Base64 { BASE64_STANDARD.encode(text).into() } else { text }
    }

    /// Returns the line of an extra chunk that carries `text`, or nothing if `text` is empty.
    pub fn chunk_line(&self, text: Vec<u8>) -> Vec<u8> {
        if text.is_empty() {
            return text;
        }
        let text = json::quoted(&self.encode(text));
        let block = format!(r#"{{"type":"text","text":{text}}}"#);
        let content = match self.payload {
            Payload::Text => format!(r#""content":{block}"#),
            Payload::ToolText => format!(r#""content":{{"type":"content","content":{block}}}"#),
            Payload::Base64 => format!(r#""data":{text}"#),
        };
        let [session, kind] = [&self.session, &self.kind].map(|text| json::quoted(text.as_bytes()));
        let owner = self
            .owner
            .as_ref()
            .map(|(name, id)| format!(r#""{name}":{},"#, json::quoted(id.as_bytes())));
        let update =
            format!(r#"{{"sessionUpdate":{kind},{}{content}}}"#, owner.unwrap_or_default());
        let params = format!(r#"{{"sessionId":{session},"update":{update}}}"#);
        (format!(r#"{{"jsonrpc":"2.0","method":"session/update","params":{params}}}"#) + "\n")
            .into()
    }
}
