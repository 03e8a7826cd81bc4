//! Reads policy files into a [`Policy`](crate::Policy). Every key that is accepted here is enforced.
//!
//! `format` declares the keys, and `document` parses one file with it. `reader` follows `extends`,
//! and hands each table to the function that applies it.

mod credentials;
mod document;
mod error;
mod format;
mod mcp;
mod personal;
mod reader;
mod secret;
mod settings;
mod shape;
mod value;

pub use error::{Fault, FileError};
pub use format::schema;
pub use personal::yield_to_project;
pub use reader::{Input, read};
