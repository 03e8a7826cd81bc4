//! The name of a secret, which is also the environment variable that holds its placeholder.

use std::fmt;
use std::str::FromStr;

use netpolicy::Target;
use serde::{Deserialize, Serialize};

/// A word of a name that is this long and has a digit is probably part of a key.
const MIN_KEY_LEN: usize = 16;

/// The words before the colon in the names that sandbox gives to what it stores by itself.
const KINDS: [&str; 4] = ["login", "mcp", "rotated", "token"];

/// A valid name for an environment variable, or the name of stored tokens, such as `login:claude`.
///
/// Parsing gives only the first kind, so no policy can name a login and give it other hosts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(String);

/// Why a text is not a [`Name`]. The message does not quote the text, which may be a key.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum NameError {
    #[error("a variable's name has only letters, digits and _, and starts with no digit")]
    Malformed,
}

impl Name {
    /// Reads a name of either kind.
    pub fn of_stored(text: &str) -> Result<Self, NameError> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:[]".contains(&byte);
        match text.split_once(':') {
            Some((kind, rest)) if KINDS.contains(&kind) && rest.bytes().all(is_plain) => {
                Ok(Self(text.into()))
            }
            _ => text.parse(),
        }
    }

    /// The name of the login that this preset's agent has made.
    pub fn of_login(preset: &str) -> Self {
        Self(format!("login:{preset}"))
    }

    /// The name of the gateway's login at the server of `[mcp.NAME]`.
    pub fn of_mcp_login(connection: &str) -> Self {
        Self(format!("mcp:{connection}"))
    }

    /// The name of the other tokens that `issuer` has issued.
    pub(crate) fn of_tokens(issuer: &Target) -> Self {
        Self(format!("token:{}", issuer.authority(true)))
    }

    /// The name of the values that have replaced a secret's own.
    pub(crate) fn of_rotated(secret: &Self) -> Self {
        Self(format!("rotated:{secret}"))
    }

    pub(crate) fn is_of_tokens(&self) -> bool {
        self.0.starts_with("token:")
    }

    /// True for the name of something that a host has issued, and that the user has not set.
    pub fn is_issued(&self) -> bool {
        self.0.contains(':')
    }

    /// True for the name of an agent's or an MCP server's login.
    pub fn is_of_login(&self) -> bool {
        self.0.starts_with("login:") || self.0.starts_with("mcp:")
    }

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// True for upper-case words such as `API_TOKEN`. Any other name may be a key that was typed
    /// where a name belongs, so messages should not repeat it.
    pub fn is_conventional(&self) -> bool {
        self.is_issued() || !self.0.contains(char::is_lowercase) && !self.looks_like_a_key()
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
