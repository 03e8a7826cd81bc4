//! Reads CSV and TSV.
//!
//! A column is hidden by its name in the header, so a cell that slips under the wrong name is a
//! leak. Whatever could cause that is an error here, even where other CSV readers would carry on.
//! The cells of a hidden column never reach the engine.

mod column_type;
mod error;
mod format;
mod header;
mod quotes;
mod reader;

pub use format::CsvFormat;
