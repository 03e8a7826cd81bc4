//! What all formats have in common: the table that they give.

use std::sync::Arc;

use datafusion::catalog::TableProvider;

/// A table that is ready for the engine, and has no hidden column.
pub struct Table {
    pub provider: Arc<dyn TableProvider>,
    /// `None` if only the start of a text file was read. The columns' types are then a guess.
    pub row_count: Option<u64>,
    /// Warnings for the agent about what could mislead it, such as dates that have stayed text.
    pub notes: Vec<String>,
}

/// How much of a text file is read to infer its columns and their types.
#[derive(Clone, Copy)]
pub enum Inference {
    FromStart,
    FromWhole,
}
