//! Keeps a [`Redactor`] for each topic, and decides when the text that it holds back is sent.
//!
//! A redactor holds back the end of a chunk. That text is sent later: with the topic's next chunk,
//! or in an extra chunk when another message shows that the topic is interrupted or over.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::json::{Edits, Object};
use super::topic::Topic;
use crate::Vault;
use crate::redact::stream::Redactor;

/// With more topics than this, the topic that has been quiet for longest is ended.
const MAX_TOPICS: usize = 256;
/// Held text up to this length may be an ordinary word.
const MAX_WORD_LEN: usize = 12;

pub(super) struct Topics {
    vault: Arc<Vault>,
    /// The topic with the latest chunk is last.
    open: Vec<(Topic, Redactor)>,
    first_session: Option<String>,
    has_several_sessions: bool,
}

/// What a message means for the text that a topic holds back.
#[derive(Clone, Copy)]
enum Effect {
    /// The text stays held.
    None,
    /// Something else is shown next. The text is sent first if it looks like prose.
    Interrupts,
    /// The topic may be over. The text is sent, and the topic stays open.
    Releases,
    /// The topic is over. The text is sent.
    Ends,
    /// The client replaces all the topic's chunks. The text is dropped.
    Replaces,
}

impl Topics {
    pub fn new(vault: Arc<Vault>) -> Self {
        Self { vault, open: Vec::new(), first_session: None, has_several_sessions: false }
    }

    /// Appends to `out` the extra chunks that must come before `message`. If the message is itself
    /// a chunk of text, redacts that text through `edits` and returns its JSON string.
    pub fn follow<'a>(
        &mut self,
        message: &Object<'a>,
        edits: &mut Edits<'_>,
        out: &mut Vec<u8>,
    ) -> Option<&'a RawValue> {
        if message.get("method").is_none() {
            let effect = self.effect_of_response(message);
            self.apply(out, |_| effect);
            return None;
        }
        let params = message.object("params");
        let is_update = message.text("method") == "session/update";
        let update = if is_update { params.object("update") } else { Object::default() };
        let topic = Topic::of(&params, &update);
        let chunk = topic.chunk_text(&update);
        self.apply(out, |open| match &chunk {
            Some(_) if *open == topic => Effect::None,
            _ => effect_of_update(&topic, &update, open),
        });

        let (string, text) = chunk?;
        let first_session = self.first_session.get_or_insert_with(|| topic.session.clone());
        self.has_several_sessions |= *first_session != topic.session;
        let mut redactor = match self.open.iter().position(|(open, _)| *open == topic) {
            Some(index) => self.open.remove(index).1,
            None => Redactor::new(self.vault.clone()),
        };
        let passed = redactor.push(&text);
        if passed != text {
            edits.replace(string, &topic.encode(passed));
        }
        self.open.push((topic, redactor));
        if self.open.len() > MAX_TOPICS {
            let (topic, mut redactor) = self.open.remove(0);
            out.extend(topic.chunk_line(redactor.release()));
        }
        Some(string)
    }

    /// Ends every topic, and returns the extra chunks for their held text.
    pub fn finish(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        self.apply(&mut out, |_| Effect::Ends);
        out
    }

    /// A response does not name its session, so it has the same effect on every topic. It ends them
    /// only if it surely ends their turn.
    fn effect_of_response(&self, response: &Object<'_>) -> Effect {
        if response.get("error").is_some() {
            Effect::Releases
        } else if response.object("result").get("stopReason").is_none() {
            Effect::Interrupts
        } else if self.has_several_sessions {
            Effect::Releases
        } else {
            Effect::Ends
        }
    }

    fn apply(&mut self, out: &mut Vec<u8>, effect_on: impl Fn(&Topic) -> Effect) {
        self.open.retain_mut(|(topic, redactor)| {
            let effect = effect_on(topic);
            let sends_held_text = match effect {
                Effect::None | Effect::Replaces => false,
                Effect::Interrupts => redactor.is_holding() && holds_prose(topic, redactor),
                Effect::Releases | Effect::Ends => true,
            };
            if sends_held_text {
                out.extend(topic.chunk_line(redactor.release()));
            }
            !matches!(effect, Effect::Ends | Effect::Replaces)
        });
    }
}

/// Returns the effect on the topic `open` of a message about `topic`. The message is not a chunk of
/// `open`'s own text.
fn effect_of_update(topic: &Topic, update: &Object<'_>, open: &Topic) -> Effect {
    let has = |names: &[&str]| names.iter().any(|name| update.get(name).is_some());
    let same_owner = topic.owner.is_some() && topic.owner == open.owner;
    let is_over = || matches!(&*update.text("status"), "completed" | "failed" | "cancelled");
    let is_idle = || update.text("state") == "idle";
    let is_output = matches!(open.owner, Some(("terminalId" | "toolCallId", _)));
    match &*topic.kind {
        _ if topic.session != open.session => Effect::None,
        _ if topic == open => Effect::Ends,
        // A terminal or a tool may go on writing while the agent is idle.
        "state_update" if is_idle() && is_output => Effect::Releases,
        "state_update" if is_idle() => Effect::Ends,
        "replay_complete" => Effect::Releases,
        kind if same_owner
            && !kind.ends_with("_chunk")
            && has(&["content", "output", "summary"]) =>
        {
            Effect::Replaces
        }
        _ if same_owner && (has(&["exitStatus"]) || is_over()) => Effect::Ends,
        // Output has its own area on the screen, so other messages do not interrupt it.
        _ if is_output => Effect::None,
        _ => Effect::Interrupts,
    }
}

/// True if the held text looks like the end of a sentence, which should be shown before an
/// interruption. No value plays a part in this decision, so it reveals nothing of one.
fn holds_prose(topic: &Topic, redactor: &Redactor) -> bool {
    let held = redactor.held();
    let is_word = held.len() <= MAX_WORD_LEN && held.iter().skip(1).all(u8::is_ascii_lowercase);
    redactor.start_of_open_key().is_none()
        && (is_word || held.ends_with(b".") || topic.kind == "user_message_chunk")
}
