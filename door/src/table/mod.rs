//! A file, or a folder of them, as a table from which the hidden columns are gone.

mod csv;
mod files;
mod footer;
mod json_lines;
mod parquet;
mod text;

use std::sync::Arc;

use datafusion::catalog::TableProvider;

use crate::fault::Result;
use crate::store::Fence;

pub use files::{Files, Format, Selection};

pub struct Table {
    pub provider: Arc<dyn TableProvider>,
    /// `None` if its columns are known only from the start of each file.
    pub rows: Option<u64>,
    /// What someone who relies on its rows should know.
    pub notes: Vec<String>,
}

/// How much of a text file is read to learn its columns.
#[derive(Clone, Copy, PartialEq)]
pub enum Survey {
    Start,
    Whole,
}

impl Table {
    pub async fn open(fence: &Arc<Fence>, files: &Files, survey: Survey) -> Result<Self> {
        let mut table = match files.format {
            Format::Parquet => parquet::open(fence, files).await?,
            Format::JsonLines => text::open(
                fence,
                files,
                survey,
                json_lines::JsonLines::new(fence.rules.hidden.clone()),
            )?,
            Format::Csv | Format::Tsv => {
                text::open(fence, files, survey, csv::Csv::new(files.format, fence.clone()))?
            }
        };
        table.notes.extend_from_slice(&files.notes);
        table.notes.iter_mut().for_each(|note| *note = format!("{}: {note}", files.name));
        Ok(table)
    }
}
