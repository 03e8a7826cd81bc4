//! One masked key, and the placeholder that names it.

use std::fmt;
use std::path::{Path, PathBuf};

use common::text::{escape, escape_path};
use memchr::memmem;
use ring::digest::{SHA256, digest};

use crate::{Name, Provider, Value};

/// A placeholder has no colon, because some clients refuse one in the password of a URL.
pub const PREFIX: &str = "sandbox-masked-";
/// How much of a setting's name its placeholder repeats.
const MAX_LABEL_LEN: usize = 48;
/// A placeholder ends in this many hex digits, which tell settings of the same name apart.
const ID_LEN: usize = 8;
const MAX_NAME_LEN: usize = 200;
/// A shorter value can be part of its setting's name by chance.
const MIN_LEN_IN_NAME: usize = 8;

/// A setting in a key file whose value the sandbox does not see. It is displayed as in
/// `API_KEY in /home/me/app/.env`, escaped for a terminal.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct MaskedKey {
    /// The real path of the key file.
    pub file: PathBuf,
    /// The setting's name. Whoever wrote the file has chosen it.
    pub name: String,
    /// Whether the file sets environment variables.
    pub is_dotenv: bool,
    /// The title of the issuer that the value's prefix or the name suggests.
    issuer: Option<&'static str>,
    value_digest: Vec<u8>,
}

impl MaskedKey {
    pub(crate) fn new(file: &Path, name: &str, value: &str, is_dotenv: bool) -> Self {
        // In git's config, a token can be part of the name, as in `url.https://TOKEN@host.insteadOf`.
        let mut name = match is_dotenv || value.len() < MIN_LEN_IN_NAME {
            true => name.to_owned(),
            false => name.replace(value, ""),
        };
        name.truncate(name.floor_char_boundary(MAX_NAME_LEN));
        let by_name = || Provider::expected(&name.parse().ok()?, &[]);
        let issuer = Provider::of_value(value).or_else(by_name).map(|issuer| issuer.title);
        Self { file: file.into(), name, is_dotenv, issuer, value_digest: digest_of(value) }
    }

    /// The environment variable that the setting defines, if it defines one.
    pub fn variable(&self) -> Option<Name> {
        self.name.parse().ok().filter(|_| self.is_dotenv)
    }

    /// Who has probably issued the key.
    pub fn issuer(&self) -> Option<&'static Provider> {
        Provider::titled(self.issuer?)
    }

    /// True if `value` is exactly what was masked.
    pub fn has_value(&self, value: &Value) -> bool {
        self.value_digest == digest_of(value.expose())
    }

    /// The last word of the name: `url` for `remote.origin.url`. It may be empty.
    pub fn label(&self) -> &str {
        label_of(&self.name)
    }

    /// A name under which to store the key, such as `NPMRC_AUTHTOKEN` for `_authToken` in `.npmrc`.
    pub fn suggested_name(&self) -> String {
        let stem = self.file.file_stem().unwrap_or_default().to_string_lossy();
        let words = format!("{stem}_{}", self.label()).to_ascii_uppercase();
        let words = words.split(|character: char| !character.is_ascii_alphanumeric());
        let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
        if name.parse().is_ok_and(|name: Name| name.is_conventional()) {
            name
        } else {
            "KEY".into()
        }
    }

    /// Whether `secret` is the suggested name, with or without a number after it.
    pub(crate) fn is_stored_as(&self, secret: &Name) -> bool {
        let number = secret.as_str().strip_prefix(&self.suggested_name());
        number
            .is_some_and(|number| number.bytes().all(|byte| byte == b'_' || byte.is_ascii_digit()))
    }

    /// The text that the sandbox sees. It does not depend on the value, nor on the run.
    pub(crate) fn placeholder(&self) -> String {
        placeholder_for(&self.file, &self.name)
    }
}

impl fmt::Display for MaskedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = escape(&self.name.replace(['\n', '\t'], " "));
        write!(
            f,
            "{} in {}",
            if name.is_empty() { "a key" } else { &name },
            escape_path(&self.file)
        )
    }
}

pub(super) fn placeholder_for(file: &Path, name: &str) -> String {
    let id = digest(&SHA256, &[file.as_os_str().as_encoded_bytes(), name.as_bytes()].join(&0));
    format!("{PREFIX}{}-{}", label_of(name), hex::encode(&id.as_ref()[..ID_LEN / 2]))
}

/// The parts of `text` that have the form of a masked key's placeholder.
pub(super) fn placeholders_in(text: &[u8]) -> impl Iterator<Item = &str> {
    memmem::find_iter(text, PREFIX).filter_map(|start| {
        let label = text[start + PREFIX.len()..].iter().take(MAX_LABEL_LEN);
        let label_len = label.take_while(|&&byte| is_in_word(byte.into())).count();
        str::from_utf8(text.get(start..start + PREFIX.len() + label_len + 1 + ID_LEN)?).ok()
    })
}

fn label_of(name: &str) -> &str {
    let word = name.rsplit(|character| !is_in_word(character)).next().unwrap_or_default();
    &word[..word.len().min(MAX_LABEL_LEN)]
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn digest_of(value: &str) -> Vec<u8> {
    digest(&SHA256, value.trim().as_bytes()).as_ref().into()
}
