//! Redacts what an agent says in the Agent Client Protocol, versions 1 and 2.

mod chunk;
mod fields;
mod json;

use std::sync::Arc;

use serde_json::value::RawValue;

use super::Redactor;
use crate::Vault;
use chunk::Topic;
use fields::Fields;
use json::{Edits, Object};

/// The official SDK reads no more either.
const LONGEST_LINE: usize = 32 << 20;
/// Past this, the topic that has been quiet for longest is ended.
const MOST_TOPICS: usize = 256;
const LONGEST_WORD: usize = 12;

pub struct AcpRedactor {
    vault: Arc<Vault>,
    /// The start of the next line.
    line: Vec<u8>,
    /// For the lines that are no messages.
    plain: Redactor,
    /// Whether a match has taken the end of such a line with it.
    lacks_break: bool,
    /// The one with the latest chunk is last.
    topics: Vec<(Topic, Redactor)>,
    /// The first session that was seen, and whether there has been another.
    sessions: Option<(String, bool)>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "a line of the ACP stream is longer than 32 MB, so it and all after it are withheld: have the agent send less in one message"
)]
pub struct LineTooLong;

/// What a message means for the text that a topic holds back.
enum Effect {
    None,
    /// Something else is shown next.
    Interrupts,
    /// The topic may be over.
    Releases,
    Ends,
    /// The client forgets the topic's chunks.
    Replaces,
}

impl AcpRedactor {
    pub fn new(vault: Arc<Vault>) -> Self {
        let plain = Redactor::new(vault.clone());
        Self {
            vault,
            line: Vec::new(),
            plain,
            lacks_break: false,
            topics: Vec::new(),
            sessions: None,
        }
    }

    /// Takes the stream's next bytes, and adds the lines that they complete to `out`. An error is
    /// the end of the stream.
    pub fn push(&mut self, bytes: &[u8], out: &mut Vec<u8>) -> Result<(), LineTooLong> {
        for part in bytes.split_inclusive(|&byte| byte == b'\n') {
            if self.line.len() + part.len() > LONGEST_LINE {
                return Err(LineTooLong);
            }
            self.line.extend(part);
            if part.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                self.take_line(&line, out);
            }
        }
        Ok(())
    }

    /// Ends the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        let (line, mut out, mut held) = (std::mem::take(&mut self.line), Vec::new(), Vec::new());
        self.take_line(&line, &mut out);
        out.extend(self.plain.release());
        self.affect(&mut held, |_| Effect::Ends);
        let is_open = out.last().map_or(self.lacks_break, |&last| last != b'\n');
        out.extend((is_open && !held.is_empty()).then_some(b'\n'));
        [out, held].concat()
    }

    fn take_line(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        // Clients overlook stray bytes, and so those must hide nothing.
        let line = String::from_utf8_lossy(bytes);
        let trimmed = line.trim_matches(|own: char| own.is_whitespace() || own == '\u{feff}');
        let message = serde_json::from_str::<&RawValue>(trimmed).ok();
        let Some(message) = message.filter(|_| trimmed.starts_with(['{', '['])) else {
            let text = self.plain.push(bytes);
            return self.add_plain(&text, out);
        };
        let text = self.plain.release();
        self.add_plain(&text, out);
        out.extend(std::mem::take(&mut self.lacks_break).then_some(b'\n'));

        let mut edits = Edits::new(&line);
        let streamed = self.follow(&Object::of(message), &mut edits, out);
        Fields { vault: &self.vault, edits: &mut edits, streamed }.redact(message);
        out.extend(edits.apply().as_ref().map_or(bytes, String::as_bytes));
    }

    fn add_plain(&mut self, text: &[u8], out: &mut Vec<u8>) {
        self.lacks_break = text.last().map_or(self.lacks_break, |&last| last != b'\n');
        out.extend(text);
    }

    /// Adds the chunks to `out` that must come before this message. If it is a chunk of text
    /// itself, redacts that and returns it.
    fn follow<'a>(
        &mut self,
        message: &Object<'a>,
        edits: &mut Edits<'_>,
        out: &mut Vec<u8>,
    ) -> Option<&'a RawValue> {
        if message.get("method").is_none() {
            let ends_turn = message.get("error").or(message.object("result").get("stopReason"));
            // A response does not say which session's it is.
            let has_several = matches!(self.sessions, Some((_, true)));
            self.affect(out, |_| match ends_turn {
                Some(_) if has_several || message.get("error").is_some() => Effect::Releases,
                Some(_) => Effect::Ends,
                None => Effect::Interrupts,
            });
            return None;
        }
        let params = message.object("params");
        let is_update = message.text("method") == "session/update";
        let update = if is_update { params.object("update") } else { Object::default() };
        let topic = Topic::of(&params, &update);
        let text = topic.text(&update);
        self.affect(out, |other| effect(&topic, &update, text.is_some(), other));

        let (string, text) = text?;
        let (first, has_several) =
            self.sessions.get_or_insert_with(|| (topic.session.clone(), false));
        *has_several |= *first != topic.session;
        let mut redactor = match self.topics.iter().position(|(own, _)| *own == topic) {
            Some(at) => self.topics.remove(at).1,
            None => Redactor::new(self.vault.clone()),
        };
        let passed = redactor.push(&text);
        if passed != text {
            edits.replace(string, &topic.encode(passed));
        }
        self.topics.push((topic, redactor));
        if self.topics.len() > MOST_TOPICS {
            let (topic, mut redactor) = self.topics.remove(0);
            out.extend(topic.line(redactor.release()));
        }
        Some(string)
    }

    fn affect(&mut self, out: &mut Vec<u8>, effect: impl Fn(&Topic) -> Effect) {
        self.topics.retain_mut(|(topic, redactor)| {
            let (releases, stays) = match effect(topic) {
                Effect::None => (false, true),
                Effect::Interrupts => (redactor.is_holding() && is_prose(topic, redactor), true),
                Effect::Releases => (true, true),
                Effect::Ends => (true, false),
                Effect::Replaces => (false, false),
            };
            if releases {
                out.extend(topic.line(redactor.release()));
            }
            stays
        });
    }
}

/// Of a message about `topic`, on `other`.
fn effect(topic: &Topic, update: &Object<'_>, is_text: bool, other: &Topic) -> Effect {
    let has = |names: &[&str]| names.iter().any(|name| update.get(name).is_some());
    let is_own = topic.owner.is_some() && topic.owner == other.owner;
    let is_over = || matches!(&*update.text("status"), "completed" | "failed" | "cancelled");
    let is_output = matches!(other.owner, Some(("terminalId" | "toolCallId", _)));
    match &*topic.kind {
        _ if topic.session != other.session => Effect::None,
        _ if topic == other => {
            if is_text {
                Effect::None
            } else {
                Effect::Ends
            }
        }
        "state_update" if update.text("state") == "idle" => {
            if is_output {
                Effect::Releases
            } else {
                Effect::Ends
            }
        }
        "replay_complete" => Effect::Releases,
        kind if is_own && !kind.ends_with("_chunk") && has(&["content", "output", "summary"]) => {
            Effect::Replaces
        }
        _ if is_own && (has(&["exitStatus"]) || is_over()) => Effect::Ends,
        // Output has a place of its own on the screen.
        _ if is_output => Effect::None,
        _ => Effect::Interrupts,
    }
}

/// Whether the text that is held had better come before an interruption than wait for more. As
/// with the holding itself, no value has a say in that.
fn is_prose(topic: &Topic, redactor: &Redactor) -> bool {
    let held = redactor.held();
    let is_word = held.len() <= LONGEST_WORD && held.iter().skip(1).all(u8::is_ascii_lowercase);
    redactor.start_of_key().is_none()
        && (is_word || held.ends_with(b".") || topic.kind == "user_message_chunk")
}

#[cfg(test)]
mod tests;
