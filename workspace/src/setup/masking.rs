//! Takes the tokens out of the settings, rules and conversations that are copied into a private home.

use std::path::Path;

use aho_corasick::{AhoCorasick, MatchKind};
use secrets::Vault;
use secrets::keyfile::{self, Kind, Placeholders, Treatment};
use serde_json::{Value, json};

/// The values of these fields look random, and a model's provider refuses them if they have changed.
const OPAQUE_FIELDS: [&str; 3] = ["encrypted_content", "signature", "thoughtSignature"];
/// A value of up to this many small letters is a word such as `deny`, whatever its name is.
const MAX_WORD_LEN: usize = 8;

/// Masks copies of the user's files for one run.
pub(crate) struct Masking<'a> {
    vault: &'a Vault,
    withheld: &'a Vault,
    /// The keys of the project's key files, and the placeholder of each.
    project_keys: Option<(AhoCorasick, Vec<String>)>,
}

struct InFile<'a> {
    masking: &'a Masking<'a>,
    file: &'a Path,
    /// The name for a key that stands in free text.
    setting: &'a str,
}

impl<'a> Masking<'a> {
    /// `vault` has the run's secrets, and `withheld` those of its MCP servers.
    pub fn new(vault: &'a Vault, withheld: &'a Vault) -> Self {
        Self { vault, withheld, project_keys: None }
    }

    pub fn vault(&self) -> &'a Vault {
        self.vault
    }

    /// Also replaces these values wherever they stand, each with its placeholder.
    pub fn with_keys(&self, keys: Vec<(String, String)>) -> Result<Self, aho_corasick::BuildError> {
        let (values, placeholders): (Vec<_>, _) = keys.into_iter().unzip();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values)?;
        Ok(Self { project_keys: Some((finder, placeholders)), ..*self })
    }

    /// Returns the text with its tokens replaced, or `None` if it has none.
    pub fn text(&self, file: &Path, setting: &str, text: &str) -> Option<String> {
        let known = self.project_keys.as_ref().filter(|(finder, _)| finder.is_match(text));
        let known = known.map(|(finder, placeholders)| finder.replace_all(text, placeholders));
        // A NUL would make the text pass for a program, which is not searched.
        let rest = known.as_deref().unwrap_or(text).replace('\0', " ");
        let masked = keyfile::mask(
            Kind::AGENT_TEXT,
            rest.as_bytes(),
            &InFile { masking: self, file, setting },
        );
        masked.map(|bytes| String::from_utf8_lossy(&bytes).into()).or(known)
    }

    /// Masks each text in the value of the setting or field `name`. Returns whether any has changed.
    pub fn value(&self, file: &Path, name: &str, value: &mut Value) -> bool {
        match value {
            Value::String(_) if OPAQUE_FIELDS.contains(&name) => false,
            Value::String(text) => {
                let whole =
                    || InFile { masking: self, file, setting: name }.placeholder(name, text);
                let masked = if is_key_by_name(name, text) {
                    Some(whole())
                } else {
                    self.text(file, name, text)
                };
                masked.map(|masked| *text = masked).is_some()
            }
            Value::Array(items) => {
                let (mut has_changed, mut option) = (false, None::<String>);
                for item in items {
                    has_changed |= self.value(file, option.as_deref().unwrap_or(name), item);
                    // In a list of arguments, an option names the next one.
                    option = item.as_str().and_then(|word| word.strip_prefix("--")).map(Into::into);
                }
                has_changed
            }
            Value::Object(table) => {
                let is_media = table.contains_key("media_type") || table.contains_key("mimeType");
                let mut has_changed = false;
                for (name, item) in
                    table.iter_mut().filter(|(name, _)| !is_media || *name != "data")
                {
                    has_changed |= self.value(file, name, item);
                }
                // A name can be free text, such as a question that the user has answered.
                let masked = |name: &String| Some((name.clone(), self.text(file, "", name)?));
                for (old, new) in Vec::from_iter(table.keys().filter_map(masked)) {
                    let item = table.remove(&old).unwrap_or_default();
                    table.insert(new, item);
                    has_changed = true;
                }
                has_changed
            }
            _ => false,
        }
    }

    /// Masks an environment variable as a `.env` file's would be. Returns whether it has changed.
    pub fn variable(&self, file: &Path, name: &str, value: &mut Value) -> bool {
        if ["EDITOR", "PAGER", "VISUAL"].iter().any(|program| name.ends_with(program)) {
            return self.value(file, name, value);
        }
        let placeholders = InFile { masking: self, file, setting: name };
        let Some(masked) =
            keyfile::mask(Kind::UNKNOWN_SETTINGS, &alone(name, value), &placeholders)
        else {
            return false;
        };
        let masked = serde_json::from_slice::<Value>(&masked).unwrap_or_default();
        *value = masked.get(name).cloned().unwrap_or_else(|| "".into());
        true
    }
}

/// Whether a setting of which nothing is known has only values that are plainly no secret.
pub(super) fn is_plain(name: &str, value: &Value) -> bool {
    !has_text(value) || keyfile::keys_in(Kind::UNKNOWN_SETTINGS, &alone(name, value)).is_none()
}

fn has_text(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(has_text),
        Value::Object(table) => table.values().any(has_text),
        value => value.is_string(),
    }
}

fn alone(name: &str, value: &Value) -> Vec<u8> {
    json!({ name: value }).to_string().into()
}

fn is_key_by_name(name: &str, value: &str) -> bool {
    let is_word =
        value.len() <= MAX_WORD_LEN && value.bytes().all(|byte| byte.is_ascii_lowercase());
    keyfile::is_secret_name(name)
        && !is_word
        && !keyfile::is_boolean_or_small_number(value)
        && !value.starts_with(['$', '{', '/', '~', '-'])
        && !value.contains(char::is_whitespace)
        // By itself, `key` is more often the name of something, or a key on the keyboard.
        && (!name.eq_ignore_ascii_case("key") || keyfile::has_token(value))
}

impl Placeholders for InFile<'_> {
    fn treatment(&self, _name: &str, value: &str) -> Treatment {
        let has_secret = |vault: &Vault| vault.found_in_untrusted(value.as_bytes(), &[]).is_some();
        match has_secret(self.masking.vault) || has_secret(self.masking.withheld) {
            true => Treatment::Replace,
            false => Treatment::ByLooks,
        }
    }

    fn placeholder(&self, _name: &str, value: &str) -> String {
        let is_in_name = |c: &char| c.is_ascii_alphanumeric() || "_.-".contains(*c);
        let name = String::from_iter(self.setting.chars().filter(is_in_name));
        self.masking.vault.note_masked(self.file, &name, value, false)
    }

    fn may_be_cut(&self) -> bool {
        false
    }
}
