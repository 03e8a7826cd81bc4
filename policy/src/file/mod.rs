//! Reads policy files. Every key that is accepted here is enforced.

mod document;
mod format;
mod mcp;
mod reader;
mod secret;
mod settings;
mod value;

pub use format::schema;
