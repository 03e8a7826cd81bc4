//! The updates that a client appends to one another, so that a key can be split among them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use super::fields::from_base64;
use super::json::{self, Object};

/// The fields that say what an update adds to.
const OWNERS: [&str; 4] = ["terminalId", "toolCallId", "compactionId", "messageId"];
/// Ids are kept while their chunks are, and those with more are not.
const LONGEST_IDS: usize = 4096;

/// What a chunk is part of.
#[derive(Clone, PartialEq)]
pub(super) struct Topic {
    pub session: String,
    /// Its `sessionUpdate`.
    pub kind: String,
    /// One of [`OWNERS`], and its value.
    pub owner: Option<(&'static str, String)>,
    form: Form,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Text,
    ToolText,
    Base64,
}

impl Topic {
    /// For the parameters of any `session/update`.
    pub fn of(params: &Object<'_>, update: &Object<'_>) -> Self {
        let kind = update.text("sessionUpdate");
        let form = match &*kind {
            "terminal_output_chunk" => Form::Base64,
            "tool_call_content_chunk" => Form::ToolText,
            _ => Form::Text,
        };
        let owner =
            OWNERS.into_iter().map(|name| (name, update.text(name))).find(|(_, id)| !id.is_empty());
        Self { session: params.text("sessionId"), kind, owner, form }
    }

    /// The string of a chunk that holds text, and that text.
    pub fn text<'a>(&self, update: &Object<'a>) -> Option<(&'a RawValue, Vec<u8>)> {
        let ids =
            self.session.len() + self.kind.len() + self.owner.as_ref().map_or(0, |own| own.1.len());
        let block = match self.form {
            _ if !self.kind.ends_with("_chunk") || ids > LONGEST_IDS => return None,
            Form::Base64 => {
                let string = update.get("data")?;
                return Some((string, from_base64(&json::bytes(string)?)?));
            }
            Form::ToolText => update.object("content").object("content"),
            Form::Text => update.object("content"),
        };
        let string = block.get("text").filter(|_| block.text("type") == "text")?;
        Some((string, json::bytes(string)?))
    }

    /// The content of the string that holds `text`.
    pub fn encode(&self, text: Vec<u8>) -> Vec<u8> {
        if self.form == Form::Base64 { BASE64_STANDARD.encode(text).into() } else { text }
    }

    /// One more chunk, as a line. No text needs none.
    pub fn line(&self, text: Vec<u8>) -> Vec<u8> {
        if text.is_empty() {
            return text;
        }
        let text = json::quoted(&self.encode(text));
        let block = format!(r#"{{"type":"text","text":{text}}}"#);
        let content = match self.form {
            Form::Text => format!(r#""content":{block}"#),
            Form::ToolText => format!(r#""content":{{"type":"content","content":{block}}}"#),
            Form::Base64 => format!(r#""data":{text}"#),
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
