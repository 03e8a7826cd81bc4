//! Turns a file, or a folder of files, into a table for the SQL engine.
//!
//! Hidden columns are removed here, below the engine, so that no query and no error of the engine
//! can reveal one. A [`Selection`] finds the [`Files`], and [`open()`] makes them a [`Table`].

mod csv;
mod files;
mod footer;
mod json_lines;
mod open;
mod parquet;
mod text;
mod types;

pub use files::{Files, Format, Selection, SelectionError};
pub use open::open;
pub use types::{Inference, Table};
