//! Reads and edits `.env` files. No error quotes anything from a file, since it may hold keys.

mod read;
mod write;

pub use read::{Assignment, Error, parse};
pub use write::{quote, set};
