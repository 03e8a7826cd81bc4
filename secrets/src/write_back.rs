//! Keeps a client from storing a scrubbed response back on its host.
//!
//! A client that fetches a configuration, changes one field and sends it all back would replace the
//! key in it with whatever scrubbing has put there: the placeholder, or a row of asterisks. A
//! conversation with a model quotes placeholders too, and must pass. So the rules go by the method,
//! by which responses were scrubbed, and by whether the text is a field's whole value.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use common::lock;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::request::Parts;
use netpolicy::{Refusal, Target};
use ring::digest::{SHA256, digest};

use crate::find::{Finder, Form, Needle};
use crate::syntax::Syntax;
use crate::{Call, Name, Need, Place, Purpose};

const MAX_PATHS: usize = 4096;
/// How much of the text before a match shows what it is the value of.
const CONTEXT: usize = 32;
const COMPRESSIONS: [&str; 5] = ["br", "deflate", "gzip", "x-gzip", "zstd"];
/// The fields that hold what was said in a conversation.
const SPEECH: [&str; 5] = ["content", "input", "output", "prompt", "text"];

/// Where the responses that have lost a value came from.
#[derive(Default)]
pub(crate) struct Scrubbed {
    hosts: HashSet<Target>,
    /// Of those to a GET.
    paths: HashSet<(Target, String)>,
    /// Has an empty file for each such path, for the project's later runs.
    records: Option<PathBuf>,
    /// The names of the files that were in there at the start.
    earlier: HashSet<OsString>,
}

/// Looks through one request's body as it passes.
pub struct WriteBackCheck {
    /// Each needle's tag is an index into the vault, and a key of `names`.
    finder: Finder,
    names: HashMap<usize, Name>,
    /// The secret whose stand-in was found.
    found: Option<usize>,
    rule: Rule,
    is_json: bool,
    is_compressed: bool,
    /// The end of what has passed, since a match can span two chunks.
    tail: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The request goes to the very path whose content was scrubbed, in this run or an earlier one.
    Anywhere,
    /// A PUT or a PATCH, which stores its body.
    WholeValue,
    /// A POST to a host that has sent the value.
    WholeValueExceptSpeech,
}

impl Scrubbed {
    pub fn recorded_in(directory: PathBuf) -> Self {
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let earlier = entries.take(MAX_PATHS).map(|entry| entry.file_name()).collect();
        Self { records: Some(directory), earlier, ..Self::default() }
    }

    pub fn add(&mut self, Purpose { target, methods, path, .. }: &Purpose) {
        let Some(target) = target.as_ref().filter(|_| self.hosts.len() < MAX_PATHS) else { return };
        self.hosts.insert(target.clone());
        let is_new = methods[0] == "GET"
            && self.paths.len() < MAX_PATHS
            && self.paths.insert((target.clone(), path.clone()));
        if let Some(records) =
            self.records.as_ref().filter(|_| is_new && self.earlier.len() < MAX_PATHS)
        {
            // If this fails, a later run still checks each PUT and PATCH.
            let _ = (DirBuilder::new().recursive(true).mode(0o700).create(records))
                .and_then(|()| fs::write(records.join(record_name(target, path)), ""));
        }
    }

    fn has_path(&self, target: &Target, path: &str) -> bool {
        self.hosts.contains(target) && self.paths.contains(&(target.clone(), path.to_owned()))
            || !self.earlier.is_empty() && self.earlier.contains(&record_name(target, path))
    }
}

/// A hash, as a path may hold a key.
fn record_name(target: &Target, path: &str) -> OsString {
    hex::encode(digest(&SHA256, format!("{target}{path}").as_bytes())).into()
}

impl Call {
    /// `None` if this request cannot be one that writes a scrubbed response back.
    pub fn write_back_check(&self, head: &Parts) -> Option<WriteBackCheck> {
        let rule = self.write_back_rule()?;
        let is_swapped = self.body_syntax(head).is_some();
        let (mut needles, mut names) = (Vec::new(), HashMap::new());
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
                needles.push(Needle::new(text.into(), Form::Text, index));
            }
            names.insert(index, secret.spec.name.clone());
        }
        let kind =
            head.headers.get(CONTENT_TYPE).and_then(|kind| Syntax::of_body(kind.to_str().ok()?));
        let is_json = kind == Some(Syntax::Json);
        let mut codings = head
            .headers
            .get_all(CONTENT_ENCODING)
            .iter()
            .flat_map(|value| value.to_str().unwrap_or_default().split(','));
        let is_compressed = codings
            .any(|coding| COMPRESSIONS.iter().any(|name| name.eq_ignore_ascii_case(coding.trim())));
        Some(WriteBackCheck {
            finder: Finder::new(needles),
            names,
            found: None,
            rule,
            is_json,
            is_compressed,
            tail: Vec::new(),
        })
    }

    /// Lists the secret that a refused body would have overwritten among those that it carries.
    pub fn note_overwritten(&mut self, check: &WriteBackCheck) {
        self.left.extend(check.found);
    }

    /// How much of the body must be checked before any of it is sent. A server that does not
    /// compare lengths would store the start of a body that is cut off.
    pub(crate) fn need_for_write_back(&self) -> Need {
        match self.write_back_rule() {
            None => Need::Nothing,
            Some(Rule::Anywhere) => Need::WholeToCheck,
            Some(Rule::WholeValue | Rule::WholeValueExceptSpeech) => Need::WholeIfShort,
        }
    }

    fn write_back_rule(&self) -> Option<Rule> {
        let Purpose { target, methods, path, .. } = &*self.purpose;
        let is = |wanted: &[&str]| methods.iter().any(|method| wanted.contains(&method.as_str()));
        if !is(&["PUT", "PATCH", "POST"]) || !self.is_guarded() {
            return None;
        }
        let (target, scrubbed) = (target.as_ref()?, lock(&self.vault.scrubbed));
        if scrubbed.has_path(target, path) {
            Some(Rule::Anywhere)
        } else if is(&["PUT", "PATCH"]) {
            Some(Rule::WholeValue)
        } else {
            scrubbed.hosts.contains(target).then_some(Rule::WholeValueExceptSpeech)
        }
    }
}

impl WriteBackCheck {
    /// Takes the body's next chunk, before that is sent.
    pub fn push(&mut self, chunk: &[u8]) -> Result<(), Refusal> {
        if self.is_compressed && self.rule == Rule::Anywhere {
            return Err(Refusal::new(
                "a secret's value was taken out of this path's content, so a body for it must be checked for the placeholder: send it uncompressed, or make the change outside",
            ));
        }
        let seen = self.tail.len();
        self.tail.extend(chunk);
        let text = &self.tail[..];
        let is_stored = |range: &std::ops::Range<usize>| {
            range.end > seen
                && (self.rule == Rule::Anywhere
                    || self.is_whole_value(&text[..range.start], &text[range.end..]))
        };
        if let Some(found) = self.finder.all(text).find(|found| is_stored(&found.range)) {
            self.found = Some(found.tag);
            let name = &self.names[&found.tag];
            return Err(Refusal::new(format!(
                "this would store the sandbox's stand-in for {name} on the server, in place of the real value; \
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
