//! Collects the keys that a reader finds in a text, and replaces them with placeholders.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use common::text::place_in;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;

use super::kind::{Strictness, Syntax};
use super::placeholders::{Placeholders, Treatment};
use super::values::{self, Dollar, Encoding, Key, Role, Search, looks, pem};

/// A file with more keys is masked whole, since placeholders could make it many times larger.
const MAX_KEYS: usize = 20_000;
const MAX_NAME_LEN: usize = 128;
/// The name for a key in a comment. A commented-out key must not pass for the one that is in use.
const COMMENT_NAME: &str = "COMMENT";
/// The name for a key whose setting has no usable name.
const FALLBACK_NAME: &str = "SECRET";

type FindKeys = fn(&str, Search) -> Vec<Key>;

/// One named value in the text.
pub(super) struct Setting<'a> {
    pub name: &'a str,
    pub role: Role,
    /// The place of the value, without its quotes.
    pub range: Range<usize>,
    /// The value with its escapes undone.
    pub value: &'a str,
    pub quoting: Quoting,
    pub dollar: Dollar,
}

/// How a changed value is written back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Quoting {
    /// A placeholder needs no escapes here. A value that has some is replaced whole.
    Plain,
    /// The value is a number, so a placeholder needs quotes around it.
    Number,
    /// The function escapes a value.
    Escaped(Escape),
}

/// A syntax's way to escape a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escape {
    Json,
    Xml,
    Git,
    Pgpass,
}

/// Masks one text. A reader reports the parts of the text in order.
pub(super) struct Masker<'a> {
    pub text: &'a str,
    pub strictness: Strictness,
    placeholders: &'a dyn Placeholders,
    /// The masked form of the text up to `copied`.
    output: String,
    copied: usize,
    key_count: usize,
    /// For git, which matches URLs against each other: the placeholder that each token has got.
    shared: Option<HashMap<String, String>>,
    is_in_commented_key: bool,
}

impl<'a> Setting<'a> {
    pub fn new(name: &'a str, range: Range<usize>, value: &'a str) -> Self {
        let (quoting, dollar) = (Quoting::Plain, Dollar::UpperCase);
        Self { name, role: Role::of(name), range, value, quoting, dollar }
    }
}

impl<'a> Masker<'a> {
    pub fn new(
        text: &'a str,
        syntax: Syntax,
        strictness: Strictness,
        placeholders: &'a dyn Placeholders,
    ) -> Self {
        Self {
            text,
            strictness,
            placeholders,
            output: String::new(),
            copied: 0,
            key_count: 0,
            shared: (syntax == Syntax::GitConfig).then(HashMap::new),
            is_in_commented_key: false,
        }
    }

    pub fn setting(&mut self, setting: Setting<'_>) {
        self.setting_with_keys(setting, Vec::new());
    }

    /// Like [`Masker::setting`], for a value in which the reader has found `more_keys` itself.
    pub fn setting_with_keys(&mut self, setting: Setting<'_>, more_keys: Vec<Key>) {
        let Setting { role, ref range, value, quoting, dollar, .. } = setting;
        let name = usable_name(setting.name);
        let treatment = self.placeholders.treatment(&name, value);
        if treatment == Treatment::Keep {
            return;
        }
        let search = Search { dollar, ..self.search(range) };
        let mut keys = values::keys_in_value(setting.name, role, value, search);
        Key::merge(&mut keys, more_keys);
        let is_verbatim = self.text[range.clone()] == *value;
        let must_be_whole = treatment == Treatment::Replace
            && self.has_known_secret(&name, value, &keys)
            || !keys.is_empty() && !is_verbatim && quoting == Quoting::Plain;
        if must_be_whole {
            keys = vec![Key::literal(0..value.len())];
        }
        if keys.is_empty() {
            return;
        }
        let masked = self.replace_keys(&name, value, &keys);
        let written = match quoting {
            Quoting::Number => format!("\"{masked}\""),
            Quoting::Escaped(escape) if !is_verbatim || escape == Escape::Pgpass => {
                escape.apply(&masked)
            }
            _ => masked,
        };
        self.write(range.clone(), &written);
    }

    /// `range` is the text of a comment, without the signs that open and close it.
    pub fn comment(&mut self, range: Range<usize>) {
        let body = self.text[range.clone()].trim_start_matches(['#', ';', ' ', '\t']);
        let range = range.end - body.len()..range.end - body.len() + body.trim_end().len();
        let body = body.trim_end();
        let is_key_line = self.is_in_commented_key && !body.contains(' ');
        self.is_in_commented_key =
            (is_key_line || pem::has_private_label(body)) && !pem::has_end(body);
        if is_key_line && !body.is_empty() {
            let masked = self.replace_keys(COMMENT_NAME, body, &[Key::literal(0..body.len())]);
            self.write(range, &masked);
        } else {
            let search = self.search(&range);
            self.free_text(COMMENT_NAME, range, search, values::keys_in_text);
        }
    }

    /// Replaces a line that is no setting with a comment.
    pub fn comment_out(&mut self, range: Range<usize>) {
        let line = &self.text[range.clone()];
        let masked = self.replace_keys(COMMENT_NAME, line, &[Key::literal(0..line.len())]);
        self.write(range, &format!("# {masked}"));
    }

    /// Searches text that is neither a value nor a comment, such as a name or a command.
    pub fn other_text(&mut self, name: &str, range: Range<usize>, strictness: Strictness) {
        let strictness = if strictness < self.strictness { strictness } else { self.strictness };
        let search = Search { strictness, dollar: Dollar::AnyName, ..self.search(&range) };
        self.free_text(name, range, search, values::keys_in_text);
    }

    /// Searches a line of a script or a document.
    pub fn code(&mut self, range: Range<usize>) {
        let search = Search { dollar: Dollar::AnyName, may_be_cut: false, ..self.search(&range) };
        self.free_text("", range, search, values::keys_in_code);
    }

    /// Replaces all of `range`.
    pub fn whole_key(&mut self, range: Range<usize>) {
        let key = &self.text[range.clone()];
        let masked = self.replace_keys(FALLBACK_NAME, key, &[Key::literal(0..key.len())]);
        self.write(range, &masked);
    }

    /// Returns the masked text, or `None` if nothing has changed.
    pub fn finish(self) -> Option<String> {
        match self.key_count {
            0 => None,
            1..=MAX_KEYS => {
                Some(self.output + &self.text[self.copied..]).filter(|masked| masked != self.text)
            }
            _ => Some(String::new()),
        }
    }

    fn search(&self, range: &Range<usize>) -> Search {
        let may_be_cut = range.end == self.text.len() && self.placeholders.may_be_cut();
        Search { strictness: self.strictness, dollar: Dollar::UpperCase, may_be_cut }
    }

    fn free_text(&mut self, name: &str, range: Range<usize>, search: Search, find: FindKeys) {
        let text = &self.text[range.clone()];
        let mut keys = find(text, search);
        if self.has_known_secret("", text, &keys) {
            // Replacing single words keeps the syntax around them, so that is tried first.
            let is_known =
                |word: &&str| self.placeholders.treatment("", word) == Treatment::Replace;
            let words = text.split(|c: char| c.is_whitespace() || "\"'`;()".contains(c));
            let known = words.filter(is_known).map(|word| Key::literal(place_in(text, word)));
            Key::merge(&mut keys, known);
            if self.has_known_secret("", text, &keys) {
                keys = vec![Key::literal(0..text.len())];
            }
        }
        if !keys.is_empty() {
            let masked = self.replace_keys(&usable_name(name), text, &keys);
            self.write(range, &masked);
        }
    }

    /// Whether the caller wants `text` replaced even when `keys` are gone from it.
    fn has_known_secret(&self, name: &str, text: &str, keys: &[Key]) -> bool {
        self.placeholders.treatment(name, &splice(text, keys, |_| String::new()))
            == Treatment::Replace
    }

    fn replace_keys(&mut self, name: &str, text: &str, keys: &[Key]) -> String {
        self.key_count += keys.len();
        if self.key_count > MAX_KEYS {
            return String::new();
        }
        splice(text, keys, |key| {
            self.encoded_placeholder(name, &text[key.range.clone()], key.encoding)
        })
    }

    fn encoded_placeholder(&mut self, name: &str, written: &str, encoding: Encoding) -> String {
        let decoded = || String::from_utf8(BASE64_STANDARD.decode(written).ok()?).ok();
        match encoding {
            Encoding::Literal => self.placeholder(name, written),
            Encoding::Percent => {
                let key = percent_decode_str(written).decode_utf8_lossy();
                self.placeholder(name, &key).replace(':', "%3A")
            }
            Encoding::Base64 => BASE64_STANDARD
                .encode(self.placeholder(name, decoded().as_deref().unwrap_or(written))),
            Encoding::Base64OfSameLength => {
                let len = BASE64_STANDARD.decode(written).map_or(0, |key| key.len());
                let mut bytes = self.placeholder(name, written).into_bytes();
                bytes.resize(len, b'-');
                BASE64_STANDARD.encode(bytes)
            }
            Encoding::BasicLogin => {
                match decoded().as_deref().and_then(|login| login.split_once(':')) {
                    Some((token, password)) if values::is_dummy_password(password) => {
                        BASE64_STANDARD
                            .encode(format!("{}:{password}", self.placeholder(name, token)))
                    }
                    Some((user, password)) if !looks::has_random(user) => BASE64_STANDARD
                        .encode(format!("{user}:{}", self.placeholder(name, password))),
                    Some((_, password)) => {
                        BASE64_STANDARD.encode(format!("user:{}", self.placeholder(name, password)))
                    }
                    None => self.placeholder(name, written),
                }
            }
        }
    }

    fn placeholder(&mut self, name: &str, key: &str) -> String {
        let new = || self.placeholders.placeholder(name, key);
        match &mut self.shared {
            Some(shared) => shared.entry(key.into()).or_insert_with(new).clone(),
            None => new(),
        }
    }

    fn write(&mut self, range: Range<usize>, masked: &str) {
        self.output.push_str(self.text.get(self.copied..range.start).unwrap_or_default());
        self.output.push_str(masked);
        self.copied = self.copied.max(range.end);
    }
}

impl Escape {
    fn apply(self, value: &str) -> String {
        match self {
            Self::Json => {
                let quoted = serde_json::Value::from(value).to_string();
                quoted[1..quoted.len() - 1].into()
            }
            Self::Xml => {
                let value = value.replace('&', "&amp;").replace('<', "&lt;");
                value.replace('"', "&quot;").replace('\'', "&apos;")
            }
            Self::Git => {
                let value = value.replace('\\', r"\\").replace('"', "\\\"");
                format!("\"{}\"", value.replace('\n', r"\n").replace('\t', r"\t"))
            }
            Self::Pgpass => value.replace(':', r"\:"),
        }
    }
}

fn splice(text: &str, keys: &[Key], mut replacement: impl FnMut(&Key) -> String) -> String {
    let (mut spliced, mut copied) = (String::new(), 0);
    for key in keys {
        spliced.push_str(&text[copied..key.range.start]);
        spliced.push_str(&replacement(key));
        copied = key.range.end;
    }
    spliced + &text[copied..]
}

/// A placeholder repeats the name, so the name must need no escapes in any syntax.
fn usable_name(name: &str) -> Cow<'_, str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let name = if name.len() > MAX_NAME_LEN { "" } else { name };
    match name.trim_matches(|c| !is_allowed(c)) {
        name if name.is_empty() || looks::is_providers_key(name) => FALLBACK_NAME.into(),
        name if name.chars().all(is_allowed) => name.into(),
        name => name.replace(|c| !is_allowed(c), "_").into(),
    }
}
