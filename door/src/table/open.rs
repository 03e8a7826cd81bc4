//! Opens files as a table, with the reader for their format.

use std::sync::Arc;

use super::csv::CsvFormat;
use super::files::{Files, Format};
use super::json_lines::JsonLinesFormat;
use super::types::{Inference, Table};
use super::{parquet, text};
use crate::fault::Result;
use crate::store::GuardedStore;

/// Reads as much as is needed to know the table's columns. The engine reads the rows later.
pub async fn open(store: &Arc<GuardedStore>, files: &Files, inference: Inference) -> Result<Table> {
    let mut table = match files.format {
        Format::Parquet => parquet::open(store, files).await?,
        Format::JsonLines => {
            let format = JsonLinesFormat::new(store.rules.hidden_columns.clone());
            text::open(store, files, inference, format)?
        }
        Format::Csv => text::open(store, files, inference, CsvFormat::new(b',', store.clone()))?,
        Format::Tsv => text::open(store, files, inference, CsvFormat::new(b'\t', store.clone()))?,
    };
    let notes = table.notes.iter().chain(&files.notes);
    table.notes = notes.map(|note| format!("{}: {note}", files.name)).collect();
    Ok(table)
}
