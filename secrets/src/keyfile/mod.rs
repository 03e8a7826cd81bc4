//! Knows key files by name and by content, and masks them. It does no I/O.
//!
//! 1. `names/` has the table of key files, and gives a path its [`Kind`].
//! 2. `formats/` has a reader for each syntax, which finds the settings and the comments.
//! 3. `values/` decides which parts of a value or a comment are keys.
//! 4. `masker.rs` replaces those parts, and leaves every other byte as it is.
//!
//! A file that is nothing but a key goes to `private_key.rs` instead.

mod charset;
mod content;
mod formats;
mod kind;
mod masker;
mod names;
mod placeholders;
mod private_key;
mod values;

pub use content::{keys_in, mask};
pub use kind::Kind;
pub use names::{is_candidate_name, kind_of};
pub use placeholders::{Placeholders, Treatment};
pub(crate) use values::redact_key;
pub use values::{has_token, is_boolean_or_small_number, is_secret_name, login_of_url};

/// A file with a [common name](Kind::is_common_name) that is larger than this is no key file.
pub const MAX_COMMON_NAME_BYTES: u64 = 64 << 10;

#[cfg(test)]
mod tests;
