//! Redacts the strings of one message: all of them, except those that the protocol depends on.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

use super::json::{self, Edits, Object, from_base64};
use crate::Vault;

/// An array or an object that is nested deeper than this is replaced as a whole.
const MAX_DEPTH: usize = 100;
const MAX_ENUM_LEN: usize = 32;
/// The methods that the client carries out. Their parameters are not redacted: with a part
/// replaced, the client would damage a file or run a different command.
const EXECUTED_METHODS: [&str; 10] = [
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
/// The fields whose value is one of the protocol's keywords.
const ENUM_FIELDS: [&str; 21] = [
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

/// The part of a message that a value is in. It decides which names have a meaning in the protocol.
#[derive(Clone, Copy, PartialEq)]
enum Section {
    /// The JSON-RPC envelope.
    Message,
    /// Any part of the protocol that needs no special rule.
    Protocol,
    /// The value of one of the [`ENUM_FIELDS`].
    Enum,
    AuthMethods,
    ConfigOptions,
    Elicitation,
    Terminal,
    /// What a tool or an extension has written. A name has no meaning there, and may itself be a
    /// key.
    Data,
}

/// What to do with one member of an object.
enum Treatment {
    Keep,
    /// Redact the value, which is in this section.
    Redact(Section),
    RedactNameAndValue,
    /// The value is a terminal's output in base64. Redact it inside that encoding.
    RedactBase64,
}

/// What the members of an object say about how the other members are treated.
struct Siblings {
    /// The object's `type` is an image or audio.
    is_media: bool,
    /// The object is an update about a terminal.
    is_terminal: bool,
    method: String,
}

/// Walks through one message, and collects the edits that redact it.
pub(super) struct FieldRedactor<'a, 'b> {
    pub vault: &'a Vault,
    pub edits: &'a mut Edits<'b>,
    /// The text of a chunk. It is skipped here, as it has been redacted as part of its topic.
    pub chunk_text: Option<&'b RawValue>,
}

impl FieldRedactor<'_, '_> {
    pub fn redact(&mut self, message: &RawValue) {
        self.value(message, Section::Message, 0);
    }

    fn value(&mut self, value: &RawValue, section: Section, depth: usize) {
        match value.get().as_bytes().first() {
            _ if self.is_chunk_text(value) => {}
            Some(b'[' | b'{') if depth > MAX_DEPTH => self.replace_whole(value),
            Some(b'{') => self.object(&Object::of(value), section, depth),
            Some(b'[') => match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
                Ok(items) => items.iter().for_each(|item| self.value(item, section, depth + 1)),
                Err(_) => self.replace_whole(value),
            },
            Some(b'"') => self.string(value, section),
            _ => {}
        }
    }

    fn string(&mut self, value: &RawValue, section: Section) {
        let Some(text) = json::bytes(value) else { return self.replace_whole(value) };
        if section == Section::Enum && is_keyword(&text) {
            return;
        }
        if let Some(redacted) = self.vault.redact_output(&text) {
            self.edits.replace(value, &redacted);
        }
    }

    fn object(&mut self, object: &Object<'_>, section: Section, depth: usize) {
        let siblings = Siblings {
            is_media: matches!(&*object.text("type"), "image" | "audio"),
            is_terminal: section != Section::Data
                && object.text("sessionUpdate").starts_with("terminal_"),
            method: object.text("method"),
        };
        let is_rpc = || ["method", "result", "error"].iter().any(|name| object.get(name).is_some());
        let section =
            if section == Section::Message && !is_rpc() { Section::Data } else { section };
        for &(name, value) in &object.0 {
            match treatment(object, &siblings, section, &json::text(name), value) {
                Treatment::Keep => {}
                Treatment::Redact(inner) => self.value(value, inner, depth + 1),
                Treatment::RedactNameAndValue => {
                    self.value(name, Section::Data, depth);
                    self.value(value, Section::Data, depth + 1);
                }
                Treatment::RedactBase64 => self.base64(value, depth),
            }
        }
    }

    fn base64(&mut self, value: &RawValue, depth: usize) {
        if self.is_chunk_text(value) {
            return;
        }
        let Some(output) = json::bytes(value).and_then(|text| from_base64(&text)) else {
            return self.value(value, Section::Data, depth + 1);
        };
        if let Some(redacted) = self.vault.redact_output(&output) {
            self.edits.replace(value, BASE64_STANDARD.encode(redacted).as_bytes());
        }
    }

    fn is_chunk_text(&self, value: &RawValue) -> bool {
        self.chunk_text.is_some_and(|chunk_text| std::ptr::eq(chunk_text, value))
    }

    /// Replaces a value that cannot be searched.
    fn replace_whole(&mut self, value: &RawValue) {
        self.edits.replace(value, self.vault.redaction.replacement.as_bytes());
    }
}

/// Decides how the member `name` of `object` is treated. The first rule that fits wins.
fn treatment(
    object: &Object<'_>,
    siblings: &Siblings,
    section: Section,
    name: &str,
    value: &RawValue,
) -> Treatment {
    use Treatment::{Keep, Redact, RedactBase64, RedactNameAndValue};
    let Siblings { is_media, is_terminal, ref method } = *siblings;
    match (section, name) {
        // A replacement would make binary content undecodable.
        (_, "data") if is_media && is_base64(value) => Keep,
        (_, "blob") if object.get("uri").is_some() && is_base64(value) => Keep,
        // Some agents tie a terminal to its tool call under `_meta`.
        (Section::Data, "terminal_id") => Keep,
        (Section::Data, _) => RedactNameAndValue,
        (Section::Message, "jsonrpc" | "method") => Keep,
        (Section::Message, "params") if EXECUTED_METHODS.contains(&method.as_str()) => Keep,
        (Section::Message, "params") if method == "elicitation/create" => {
            Redact(Section::Elicitation)
        }
        (_, "id" | "nextCursor" | "mimeType" | "updatedAt" | "lastModified") => Keep,
        _ if name.ends_with("Id") && !name.ends_with("KeyId") => Keep,
        (_, "src") if json::text(value).starts_with("data:image/") => Keep,
        // The client runs these, opens them, or sends them back.
        (Section::AuthMethods, "args" | "env")
        | (Section::ConfigOptions, "value" | "currentValue" | "group")
        | (Section::Elicitation, "url" | "enum" | "const" | "required") => Keep,
        (_, "data") if is_terminal || section == Section::Terminal => RedactBase64,
        (_, "output") if is_terminal => Redact(Section::Terminal),
        (_, "rawInput" | "rawOutput" | "_meta") => Redact(Section::Data),
        // An error's `data` that names a session is part of the protocol.
        (_, "data") if Object::of(value).get("sessionId").is_none() => Redact(Section::Data),
        (_, "authMethods") => Redact(Section::AuthMethods),
        (_, "configOptions") => Redact(Section::ConfigOptions),
        _ if ENUM_FIELDS.contains(&name) && !value.get().starts_with('{') => Redact(Section::Enum),
        (Section::Message | Section::Enum, _) => Redact(Section::Protocol),
        _ => Redact(section),
    }
}

fn is_base64(value: &RawValue) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/=\r\n".contains(byte);
    json::bytes(value).is_some_and(|text| text.iter().all(is_digit))
}

/// True for a short word in lower case. Most of the protocol's enums accept any string, so any
/// other value is searched like ordinary text.
fn is_keyword(word: &[u8]) -> bool {
    word.len() <= MAX_ENUM_LEN
        && word.iter().all(|&byte| byte.is_ascii_lowercase() || b"_-".contains(&byte))
}
