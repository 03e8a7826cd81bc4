//! Decides which parts of a value, or of free text such as a comment, are keys.

mod address;
mod code;
mod commands;
mod judge;
mod key;
pub(super) mod looks;
pub(super) mod pem;
mod plain;
mod references;
mod role;
mod text;
mod url;

pub(crate) use address::redact_key;
pub(super) use code::keys_in_code;
pub use commands::{has_token, is_boolean_or_small_number, is_secret_name};
pub(super) use commands::{header_value, named_tokens, random_words};
pub(super) use judge::keys_in_value;
pub(super) use key::{Encoding, Key, Search};
pub(super) use references::Dollar;
pub(super) use role::Role;
pub(super) use text::keys_in_text;
pub(super) use url::is_dummy_password;
pub use url::login_of_url;
