//! Keeps a client from storing a scrubbed response back on its host.
//!
//! A client that fetches a configuration, changes one field and sends it all back would replace the
//! key in it with whatever scrubbing has put there: the placeholder, or a row of asterisks. A
//! conversation with a model quotes placeholders too, and must pass. So the rules go by the method,
//! by what the host has sent in this run, and by whether the text is a field's whole value.

use std::collections::HashSet;

use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use netpolicy::{Refusal, Target};

use crate::find::{Finder, Form, Needle};
use crate::syntax::Syntax;
use crate::{Call, Name, Place, Purpose, lock};

const MAX_PATHS: usize = 4096;
/// How much of the text before a match shows what it is the value of.
const CONTEXT: usize = 32;
/// The fields that hold what was said in a conversation.
const SPEECH: [&str; 5] = ["content", "input", "output", "prompt", "text"];

/// Where the responses that have lost a value came from.
#[derive(Default)]
pub(crate) struct Scrubbed {
    hosts: HashSet<Target>,
    /// Of those to a GET.
    paths: HashSet<(Target, String)>,
}

/// Looks through one request's body as it passes.
pub struct WriteBackCheck {
    /// Each needle's tag is an index into `names`.
    finder: Finder,
    names: Vec<Name>,
    rule: Rule,
    is_json: bool,
    /// The end of what has passed, since a match can span two chunks.
    tail: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The request goes to the very path whose content was scrubbed.
    Anywhere,
    /// A PUT or a PATCH, which stores its body.
    WholeValue,
    /// A POST to a host that has sent the value.
    WholeValueExceptSpeech,
}

impl Scrubbed {
    pub fn add(&mut self, Purpose { target, methods, path, .. }: &Purpose) {
        let Some(target) = target.as_ref().filter(|_| self.hosts.len() < MAX_PATHS) else { return };
        self.hosts.insert(target.clone());
        if methods[0] == "GET" && self.paths.len() < MAX_PATHS {
            self.paths.insert((target.clone(), path.clone()));
        }
    }
}

impl Call {
    /// `None` if this request cannot be one that writes a scrubbed response back.
    pub fn write_back_check(&self, head: &Parts) -> Option<WriteBackCheck> {
        let rule = self.write_back_rule(head)?;
        let is_swapped = self.body_syntax(head).is_some();
        let (mut needles, mut names) = (Vec::new(), Vec::new());
        for (index, secret) in self.own_secrets() {
            let asterisks = secret
                .values()
                .pop()
                .filter(|value| value.check_distinctive().is_ok() || rule == Rule::Anywhere);
            let asterisks = asterisks.map(|value| "*".repeat(value.expose().len()));
            // The answer to a signed request has asterisks, so a placeholder in one is the sender's own text.
            let stays = !(is_swapped && self.may_swap(index, &Place::Body))
                && (!self.is_signed() || rule == Rule::Anywhere);
            for text in asterisks.into_iter().chain(stays.then(|| secret.placeholder.clone())) {
                needles.push(Needle::new(text.into(), Form::Text, names.len()));
            }
            names.push(secret.spec.name.clone());
        }
        let kind =
            head.headers.get(CONTENT_TYPE).and_then(|kind| Syntax::of_body(kind.to_str().ok()?));
        let is_json = kind == Some(Syntax::Json);
        Some(WriteBackCheck {
            finder: Finder::new(needles),
            names,
            rule,
            is_json,
            tail: Vec::new(),
        })
    }

    pub(crate) fn may_write_back(&self, head: &Parts) -> bool {
        self.write_back_rule(head).is_some()
    }

    fn write_back_rule(&self, head: &Parts) -> Option<Rule> {
        let Purpose { target, methods, path, .. } = &*self.purpose;
        let is = |wanted: &[&str]| methods.iter().any(|method| wanted.contains(&method.as_str()));
        if !is(&["PUT", "PATCH", "POST"])
            || !self.is_guarded()
            || head.headers.contains_key(CONTENT_ENCODING) && !self.is_signed()
        {
            return None;
        }
        let (target, scrubbed) = (target.as_ref()?, lock(&self.vault.scrubbed));
        let has_sent_value = scrubbed.hosts.contains(target);
        if has_sent_value && scrubbed.paths.contains(&(target.clone(), path.clone())) {
            Some(Rule::Anywhere)
        } else if is(&["PUT", "PATCH"]) {
            Some(Rule::WholeValue)
        } else {
            has_sent_value.then_some(Rule::WholeValueExceptSpeech)
        }
    }
}

impl WriteBackCheck {
    /// Takes the body's next chunk, before that is sent.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Refusal> {
        let seen = self.tail.len();
        self.tail.extend(chunk);
        let text = &self.tail[..];
        let is_stored = |range: &std::ops::Range<usize>| {
            range.end > seen
                && (self.rule == Rule::Anywhere
                    || self.is_whole_value(&text[..range.start], &text[range.end..]))
        };
        if let Some(found) = self.finder.all(text).find(|found| is_stored(&found.range)) {
            let name = &self.names[found.tag];
            return Err(Refusal::new(format!(
                "this would overwrite the real {name} on the server with the text that stands for it in the sandbox; \
                 leave that field out of the request, or make the change outside"
            )));
        }
        self.tail.drain(..self.tail.len().saturating_sub(self.finder.longest() + CONTEXT));
        Ok(())
    }

    /// As in `"token": "X"`, `token=X`, `token: Bearer X` and `<token>X</token>`.
    fn is_whole_value(&self, before: &[u8], after: &[u8]) -> bool {
        let before = before.strip_suffix(b"Bearer ").unwrap_or(before);
        let (before, is_quoted) = match before {
            [rest @ .., b'"' | b'\''] => (rest, true),
            _ => (before, false),
        };
        let field = match before.trim_ascii_end() {
            [field @ .., b':'] if is_quoted || !self.is_json => field,
            [field @ .., b'=' | b'>'] if !self.is_json => field,
            _ => return false,
        };
        let field = field.trim_ascii_end();
        let is_speech = |name: &&str| field.ends_with(format!("\"{name}\"").as_bytes());
        // Inside a JSON string, a quoted document has a backslash before each quote.
        let ends = |next: &u8| {
            if is_quoted {
                b"\"'".contains(next)
            } else {
                next.is_ascii_whitespace() || b"&<,;}".contains(next)
            }
        };
        after.first().is_none_or(ends)
            && !(self.rule == Rule::WholeValueExceptSpeech && SPEECH.iter().any(is_speech))
    }
}
