//! Keeps a client from storing a scrubbed response back on its host.
//!
//! A client may fetch a configuration, change one field, and send it all back. That would overwrite
//! the real key with whatever scrubbing has put there: the placeholder, or a row of asterisks.
//!
//! But a conversation with a model quotes placeholders too, and must pass. So the check goes by the
//! method, by which responses were scrubbed, and by whether the text is a field's whole value.

use std::collections::HashMap;

use common::lock;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;

use super::state::Call;
use crate::search::{Encoding, Finder, Match, Needle};
use crate::syntax::Syntax;
use crate::{Name, Place, RequestInfo};

/// How much of the text before a match is kept, to tell which field the match is the value of.
const CONTEXT_LEN: usize = 32;
const COMPRESSIONS: [&str; 5] = ["br", "deflate", "gzip", "x-gzip", "zstd"];
/// The JSON fields that hold what was said in a conversation with a model.
const CONVERSATION_FIELDS: [&str; 5] = ["content", "input", "output", "prompt", "text"];

/// Searches one request's body for the texts that scrubbing leaves in place of a value.
pub struct WriteBackCheck {
    /// A needle's tag is a secret's index in the vault.
    finder: Finder,
    /// The names of the secrets, by their indices.
    names: HashMap<usize, Name>,
    /// The index of the secret that the body would have overwritten.
    overwritten: Option<usize>,
    strictness: Strictness,
    is_json: bool,
    is_compressed: bool,
    /// The end of the body so far, since a match can span two chunks.
    tail: Vec<u8>,
}

/// Why a request's body is not let through.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum WriteBackRefusal {
    #[error(
        "this would store the sandbox's stand-in for {0} on the server, in place of the real value; \
         leave that field out of the request, or make the change outside"
    )]
    WouldOverwrite(Name),
    #[error(
        "a secret's value was taken out of this path's content, so a body for it must be checked for the placeholder: send it uncompressed, or make the change outside"
    )]
    Compressed,
}

/// Where in the body a placeholder or a row of asterisks is refused.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strictness {
    /// Anywhere. This is for a path whose content was scrubbed, in this run or an earlier one.
    Anywhere,
    /// As a field's whole value. This is for any other PUT or PATCH, since those store their body.
    WholeValue,
    /// The same, except in the [`CONVERSATION_FIELDS`]. This is for a POST to a host that has sent
    /// a value.
    WholeValueExceptConversation,
}

impl Call {
    /// Returns the check for the request's body, or `None` if this request cannot be writing a
    /// scrubbed response back.
    pub fn write_back_check(&self, head: &Parts) -> Option<WriteBackCheck> {
        let strictness = self.write_back_strictness()?;
        let is_strictest = strictness == Strictness::Anywhere;
        let swaps_in_body = self.body_syntax(head).is_some();
        let (mut needles, mut names) = (Vec::new(), HashMap::new());
        for (index, secret) in self.secrets_of_host() {
            let mut add =
                |text: String| needles.push(Needle::new(text.into(), Encoding::Text, index));
            // A token goes back to its issuer in a body, where it is swapped.
            if secret.issued().is_some_and(|issued| {
                self.is_issuers_endpoint(issued)
                    || !is_strictest && head.method == http::Method::POST
            }) {
                continue;
            }
            let value = secret.current_value();
            // A short row of asterisks is common in ordinary text.
            if is_strictest || value.is_distinctive() {
                add("*".repeat(value.expose().len()));
            }
            // A placeholder that is swapped back overwrites nothing. And the response to a signed
            // request is scrubbed with asterisks, so a placeholder in such a request is the
            // client's own text.
            let is_swapped = swaps_in_body && self.may_swap(index, &Place::Body);
            if !is_swapped && (is_strictest || !self.is_signed()) {
                add(secret.placeholder.clone());
            }
            names.insert(index, secret.spec.name.clone());
        }
        let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        Some(WriteBackCheck {
            finder: Finder::new(needles),
            names,
            overwritten: None,
            strictness,
            is_json: content_type.and_then(Syntax::of_body) == Some(Syntax::Json),
            is_compressed: is_compressed(head),
            tail: Vec::new(),
        })
    }

    /// After `check` has refused the body, adds the secret in question to [`Call::unswapped`], so
    /// that the event names it.
    pub fn note_overwritten(&mut self, check: &WriteBackCheck) {
        self.unswapped.extend(check.overwritten);
    }

    /// Returns `None` if the request needs no check.
    pub(super) fn write_back_strictness(&self) -> Option<Strictness> {
        let RequestInfo { target, methods, path, .. } = &*self.request;
        let may_be = |wanted: &[&str]| methods.iter().any(|method| wanted.contains(&&**method));
        if !may_be(&["PUT", "PATCH", "POST"]) || !self.host_has_secrets() {
            return None;
        }
        let target = target.as_ref()?;
        let history = lock(&self.vault.scrub_history);
        if history.has_path(target, path) {
            Some(Strictness::Anywhere)
        } else if may_be(&["PUT", "PATCH"]) {
            Some(Strictness::WholeValue)
        } else {
            history.has_host(target).then_some(Strictness::WholeValueExceptConversation)
        }
    }
}

fn is_compressed(head: &Parts) -> bool {
    let values = head.headers.get_all(CONTENT_ENCODING).iter();
    let mut codings = values.flat_map(|value| value.to_str().unwrap_or_default().split(','));
    codings.any(|coding| COMPRESSIONS.iter().any(|name| name.eq_ignore_ascii_case(coding.trim())))
}

impl WriteBackCheck {
    /// Checks the body's next chunk. Call it before that chunk is sent.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), WriteBackRefusal> {
        if self.is_compressed && self.strictness == Strictness::Anywhere {
            return Err(WriteBackRefusal::Compressed);
        }
        let checked_len = self.tail.len();
        self.tail.extend(chunk);
        let text = &self.tail[..];
        let would_be_stored = |Match { range, .. }: &Match| {
            range.end > checked_len
                && (self.strictness == Strictness::Anywhere
                    || self.is_whole_value(&text[..range.start], &text[range.end..]))
        };
        if let Some(found) = self.finder.find_all(text).find(would_be_stored) {
            self.overwritten = Some(found.tag);
            return Err(WriteBackRefusal::WouldOverwrite(self.names[&found.tag].clone()));
        }
        let kept_len = self.finder.max_match_len() + CONTEXT_LEN;
        self.tail.drain(..self.tail.len().saturating_sub(kept_len));
        Ok(())
    }

    /// True if the text between `before` and `after` is a field's whole value, as `X` is in
    /// `"token": "X"`, `token=X`, `token: Bearer X` and `<token>X</token>`.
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
        let is_conversation = |name: &&str| field.ends_with(format!("\"{name}\"").as_bytes());
        // A document that is quoted inside a JSON string has a backslash before its closing quote,
        // so its fields do not count.
        let ends_value = |next: &u8| {
            if is_quoted {
                b"\"'".contains(next)
            } else {
                next.is_ascii_whitespace() || b"&<,;}".contains(next)
            }
        };
        after.first().is_none_or(ends_value)
            && !(self.strictness == Strictness::WholeValueExceptConversation
                && CONVERSATION_FIELDS.iter().any(is_conversation))
    }
}
