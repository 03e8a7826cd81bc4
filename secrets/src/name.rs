//! The name of a secret, which is also the environment variable that holds its placeholder.

use std::fmt;
use std::str::FromStr;

/// A word of a name that is this long and has a digit is probably part of a key.
const MIN_KEY_LEN: usize = 16;

/// A valid name for an environment variable.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(String);

/// Why a text is not a [`Name`]. The message does not quote the text, which may be a key.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum NameError {
    #[error("a variable's name has only letters, digits and _, and starts with no digit")]
    Malformed,
}

impl Name {
    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// True for upper-case words such as `API_TOKEN`. Any other name may be a key that was typed
    /// where a name belongs, so messages should not repeat it.
    pub fn is_conventional(&self) -> bool {
        !self.0.contains(char::is_lowercase) && !self.looks_like_a_key()
    }

    /// True if the name has a long word with a digit in it, as keys do.
    pub fn looks_like_a_key(&self) -> bool {
        let has_digit = |word: &str| word.bytes().any(|byte| byte.is_ascii_digit());
        self.0.split('_').any(|word| word.len() >= MIN_KEY_LEN && has_digit(word))
    }

    /// The default placeholder, `sandbox:resolve:env:NAME`.
    pub fn placeholder(&self) -> String {
        format!("sandbox:resolve:env:{self}")
    }
}

impl FromStr for Name {
    type Err = NameError;

    fn from_str(text: &str) -> Result<Self, NameError> {
        let is_valid = text.starts_with(|first: char| !first.is_ascii_digit())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if is_valid { Ok(Self(text.to_owned())) } else { Err(NameError::Malformed) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
