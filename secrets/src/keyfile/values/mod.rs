//! Decides which parts of a value, or of free text such as a comment, are keys.

mod judge;
mod key;
pub(super) mod looks;
pub(super) mod pem;
mod references;
mod role;
mod text;
mod url;

pub(super) use judge::keys_in_value;
pub(super) use key::{Encoding, Key, Search};
pub(super) use references::Dollar;
pub(super) use role::Role;
pub(super) use text::keys_in_text;
pub(super) use url::is_dummy_password;
