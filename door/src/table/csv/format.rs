//! CSV files as a table: infers the columns' types, and converts cells to Arrow's arrays.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringBuilder};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{Field, Fields};
use indexmap::IndexMap;

use super::column_type::{ColumnType, NumberHints, OtherColumns, TypeGuess};
use super::reader::CsvReader;
use crate::fault::{Fault, Result};
use crate::rules::AllowedPath;
use crate::store::GuardedStore;
use crate::table::text::{
    BatchSink, Input, MAX_BATCH_BYTES, MAX_BATCH_ROWS, TextFormat, UnexpectedRow,
};

#[derive(Debug)]
pub struct CsvFormat {
    /// The delimiter that the files' extension stands for. Their contents can overrule it.
    default_delimiter: u8,
    store: Arc<GuardedStore>,
    /// The columns of all files, by name.
    columns: IndexMap<String, TypeGuess>,
    /// Whether the last row of some file looks like a total.
    has_total_row: bool,
}

/// Collects one column's cells for a batch.
struct ColumnBuilder {
    /// The column's position in the file. `None` if only other files of the table have the column.
    position: Option<usize>,
    column_type: ColumnType,
    cells: StringBuilder,
}

impl CsvFormat {
    pub fn new(default_delimiter: u8, store: Arc<GuardedStore>) -> Self {
        Self { default_delimiter, store, columns: IndexMap::new(), has_total_row: false }
    }

    fn open(&self, path: &AllowedPath, input: Input) -> Result<(CsvReader, NumberHints)> {
        let rules = &self.store.rules;
        let hints = rules.csv_hints(path);
        let reader = CsvReader::open(input, self.default_delimiter, hints, &rules.hidden_columns)?;
        let has_semicolons = reader.delimiter == b';';
        Ok((reader, NumberHints { has_semicolons, decimal: hints.decimal }))
    }

    /// A decimal comma in one column casts doubt on what `1.234` means in any other.
    fn other_columns(&self) -> OtherColumns {
        let mut types = self.columns.values().map(|guess| guess.best(OtherColumns::NoDecimalComma));
        if types.any(|column_type| column_type == ColumnType::DecimalComma) {
            OtherColumns::HaveDecimalComma
        } else {
            OtherColumns::NoDecimalComma
        }
    }
}

impl TextFormat for CsvFormat {
    fn infer(&mut self, path: &AllowedPath, input: Input, max_bytes: u64) -> Result<Option<u64>> {
        let (mut reader, hints) = self.open(path, input)?;
        // For each column of this file: its position there, and its index in `self.columns`.
        let mut mapping = Vec::new();
        for (name, &position) in &reader.columns {
            let entry = self.columns.entry(name.clone());
            mapping.push((position, entry.index()));
            entry.or_default();
        }
        let mut row_count = 0;
        let mut ends_with_total = false;
        while reader.next_row()? {
            for &(position, index) in &mapping {
                self.columns[index].add(reader.cell(position)?, hints);
            }
            ends_with_total = reader.is_total_row();
            row_count += 1;
            // An ambiguous column is read on: a wrong guess about it would cause no error later.
            if reader.bytes_read() > max_bytes
                && !self.columns.values().any(TypeGuess::is_ambiguous)
            {
                return Ok(None);
            }
        }
        self.has_total_row |= ends_with_total;
        Ok(Some(row_count))
    }

    fn fields(&self) -> Vec<Field> {
        let others = self.other_columns();
        let columns = self.columns.iter();
        columns
            .map(|(name, guess)| Field::new(name, guess.best(others).data_type(), true))
            .collect()
    }

    fn notes(&self) -> Vec<String> {
        let others = self.other_columns();
        let mut notes = Vec::new();
        for (name, guess) in &self.columns {
            if let Some(note) = guess.note(others) {
                notes.push(format!("{name:?} {note}"));
            }
        }
        if self.has_total_row {
            notes
                .push("the last row looks like a total, and counts as a row like any other".into());
        }
        notes
    }

    fn read(
        &self,
        path: &AllowedPath,
        input: Input,
        wanted: &Fields,
        sink: &mut BatchSink<'_>,
    ) -> Result<ControlFlow<()>> {
        let (mut reader, hints) = self.open(path, input)?;
        let others = self.other_columns();
        let mut builders = Vec::from_iter(wanted.iter().map(|field| ColumnBuilder {
            position: reader.columns.get(field.name()).copied(),
            column_type: self.columns[field.name()].best(others),
            cells: StringBuilder::new(),
        }));
        // The line of the latest row, if that row looks like a total.
        let mut total_line = None;
        loop {
            let mut row_count = 0;
            let batch_end = reader.bytes_read() + MAX_BATCH_BYTES;
            while row_count < MAX_BATCH_ROWS
                && reader.bytes_read() < batch_end
                && reader.next_row()?
            {
                for builder in &mut builders {
                    builder.append(&reader, hints)?;
                }
                total_line = reader.is_total_row().then(|| reader.line());
                row_count += 1;
            }
            if row_count == 0 {
                break;
            }
            let arrays = builders.iter_mut().map(ColumnBuilder::finish).collect::<Result<_>>()?;
            if sink(arrays, row_count)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        // Inference has stopped short of this total. Failing runs the query again, with its note.
        match total_line {
            Some(line) if !self.has_total_row => Err(Fault::failed(UnexpectedRow { line })),
            _ => Ok(ControlFlow::Continue(())),
        }
    }
}

impl ColumnBuilder {
    /// Appends this column's cell of the reader's current row.
    fn append(&mut self, reader: &CsvReader, hints: NumberHints) -> Result<()> {
        let cell = match self.position {
            Some(position) => reader.cell(position)?,
            None => "",
        };
        match self.column_type.normalize(cell, hints) {
            Some(text) if text.is_empty() => self.cells.append_null(),
            Some(text) => self.cells.append_value(text),
            None => return Err(Fault::failed(UnexpectedRow { line: reader.line() })),
        }
        Ok(())
    }

    /// Returns the cells so far as an array of the column's type, and starts the next batch.
    fn finish(&mut self) -> Result<ArrayRef> {
        // A "safe" cast would silently turn a cell that does not fit into null.
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let array = cast_with_options(&self.cells.finish(), &self.column_type.data_type(), &strict);
        array.map_err(Fault::failed)
    }
}
