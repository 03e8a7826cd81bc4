//! Reads and edits `.env` files. No error quotes anything from a file, since it may hold keys.

mod expand;
mod read;
mod write;

pub use expand::{Expanded, ReferenceError, Variables};
pub use read::{Assignment, Error, parse};
pub(crate) use read::{is_key, parse_quoted, strip_comment, strip_export};
pub use write::{quote, set};
