//! Which strings of a message are redacted: all, but for those that the protocol runs on.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use serde_json::value::RawValue;

use super::json::{self, Edits, Object};
use crate::Vault;

/// What is nested deeper gives way to the replacement.
const DEEPEST: usize = 100;
/// The client carries these out. With a part replaced, it would damage a file or run another command.
const ACTED_ON: [&str; 10] = [
    "fs/read_text_file",
    "fs/write_text_file",
    "mcp/connect",
    "mcp/disconnect",
    "mcp/message",
    "terminal/create",
    "terminal/kill",
    "terminal/output",
    "terminal/release",
    "terminal/wait_for_exit",
];
const ENUMS: [&str; 21] = [
    "action",
    "apiType",
    "archived",
    "audience",
    "category",
    "fileType",
    "format",
    "kind",
    "mode",
    "operation",
    "outcome",
    "position",
    "priority",
    "sessionUpdate",
    "severity",
    "state",
    "status",
    "stopReason",
    "supported",
    "theme",
    "type",
];

#[derive(Clone, Copy, PartialEq)]
enum Within {
    Message,
    Protocol,
    /// The value of a field in [`ENUMS`].
    Enum,
    AuthMethods,
    ConfigOptions,
    Elicitation,
    Terminal,
    /// What a tool or an extension has written. A name means nothing there, and may be a key.
    Data,
}

pub(super) struct Fields<'a, 'b> {
    pub vault: &'a Vault,
    pub edits: &'a mut Edits<'b>,
    /// The text of a chunk, which is redacted as part of its stream.
    pub streamed: Option<&'b RawValue>,
}

impl Fields<'_, '_> {
    pub fn redact(&mut self, message: &RawValue) {
        self.value(message, Within::Message, 0);
    }

    fn value(&mut self, value: &RawValue, within: Within, depth: usize) {
        match value.get().as_bytes().first() {
            _ if self.streamed.is_some_and(|own| std::ptr::eq(own, value)) => {}
            Some(b'[' | b'{') if depth > DEEPEST => self.withhold(value),
            Some(b'{') => self.object(&Object::of(value), within, depth),
            Some(b'[') => match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
                Ok(items) => items.iter().for_each(|item| self.value(item, within, depth + 1)),
                Err(_) => self.withhold(value),
            },
            Some(b'"') => match json::bytes(value) {
                Some(word) if within == Within::Enum && is_enum(&word) => {}
                Some(text) => {
                    self.vault.redacted(&text).inspect(|text| self.edits.replace(value, text));
                }
                None => self.withhold(value),
            },
            _ => {}
        }
    }

    fn object(&mut self, object: &Object<'_>, within: Within, depth: usize) {
        let [kind, method, update] =
            ["type", "method", "sessionUpdate"].map(|name| object.text(name));
        let is_terminal = within != Within::Data && update.starts_with("terminal_");
        let is_rpc = || ["method", "result", "error"].iter().any(|name| object.get(name).is_some());
        let within = if within == Within::Message && !is_rpc() { Within::Data } else { within };
        for &(raw_name, value) in &object.0 {
            let name = json::text(raw_name);
            let inner = match (within, &*name) {
                (_, "data") if matches!(&*kind, "image" | "audio") && is_base64(value) => continue,
                (_, "blob") if object.get("uri").is_some() && is_base64(value) => continue,
                // Some agents tie a terminal to its tool call under `_meta`.
                (Within::Data, "terminal_id") => continue,
                (Within::Data, _) => {
                    self.value(raw_name, within, depth);
                    within
                }
                (Within::Message, "jsonrpc" | "method") => continue,
                (Within::Message, "params") if ACTED_ON.contains(&&*method) => continue,
                (Within::Message, "params") if method == "elicitation/create" => {
                    Within::Elicitation
                }
                (_, "id" | "nextCursor" | "mimeType" | "updatedAt" | "lastModified") => continue,
                (_, name) if name.ends_with("Id") && !name.ends_with("KeyId") => continue,
                (_, "src") if json::text(value).starts_with("data:image/") => continue,
                (Within::AuthMethods, "args" | "env")
                | (Within::ConfigOptions, "value" | "currentValue" | "group")
                | (Within::Elicitation, "url" | "enum" | "const" | "required") => continue,
                (_, "data") if is_terminal || within == Within::Terminal => {
                    self.terminal_output(value, depth);
                    continue;
                }
                (_, "output") if is_terminal => Within::Terminal,
                // An error's data may name a session.
                (_, "rawInput" | "rawOutput" | "_meta") => Within::Data,
                (_, "data") if Object::of(value).get("sessionId").is_none() => Within::Data,
                (_, "authMethods") => Within::AuthMethods,
                (_, "configOptions") => Within::ConfigOptions,
                (_, name) if ENUMS.contains(&name) && !value.get().starts_with('{') => Within::Enum,
                (Within::Message | Within::Enum, _) => Within::Protocol,
                _ => within,
            };
            self.value(value, inner, depth + 1);
        }
    }

    fn terminal_output(&mut self, value: &RawValue, depth: usize) {
        match json::bytes(value).and_then(|text| from_base64(&text)) {
            _ if self.streamed.is_some_and(|own| std::ptr::eq(own, value)) => {}
            Some(output) => {
                let encoded = self.vault.redacted(&output).map(|own| BASE64_STANDARD.encode(own));
                encoded.inspect(|text| self.edits.replace(value, text.as_bytes()));
            }
            None => self.value(value, Within::Data, depth + 1),
        }
    }

    fn withhold(&mut self, value: &RawValue) {
        self.edits.replace(value, self.vault.rules.replacement.as_bytes());
    }
}

/// With or without padding and line breaks, as clients take it.
pub(super) fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    let digits = text.iter().copied().filter(|&byte| byte != b'=' && !byte.is_ascii_whitespace());
    BASE64_STANDARD_NO_PAD.decode(digits.collect::<Vec<_>>()).ok()
}

fn is_base64(value: &RawValue) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(byte);
    json::bytes(value).is_some_and(|text| text.iter().all(is_digit))
}

/// Most enums are open to any string, so one that is no plain word is searched like other text.
fn is_enum(word: &[u8]) -> bool {
    word.len() <= 32 && word.iter().all(|&byte| byte.is_ascii_lowercase() || b"_-".contains(&byte))
}
