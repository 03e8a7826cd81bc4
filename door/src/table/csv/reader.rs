//! Reads the rows of one CSV file, and refuses any row whose cells may be under the wrong names.

use csv::{ByteRecord, Reader};
use indexmap::IndexMap;

use super::error::CsvError;
use super::header::{Sample, is_blank, may_name_hidden_column, reader_builder};
use super::quotes::QuoteChecker;
use crate::fault::Result;
use crate::rules::{CsvHints, HiddenColumns};
use crate::table::text::Input;

/// The name for a first column that has none, which is how pandas and R save a table's index.
const INDEX_COLUMN: &str = "column_1";

pub struct CsvReader {
    pub delimiter: u8,
    /// The position of each column that is not hidden, by its name.
    pub columns: IndexMap<String, usize>,
    reader: Reader<QuoteChecker<Input>>,
    /// All names in the header, including the hidden and the empty ones.
    header: Vec<String>,
    /// The positions of the columns that have no name. They must have no values either.
    unnamed: Vec<usize>,
    hidden: HiddenColumns,
    /// The rules say that the first row is the only header.
    is_header_confirmed: bool,
    has_carriage_returns: bool,
    /// The current row.
    row: ByteRecord,
}

impl CsvReader {
    /// Finds the delimiter, and reads the header.
    pub fn open(
        mut input: Input,
        default_delimiter: u8,
        hints: CsvHints,
        hidden: &HiddenColumns,
    ) -> Result<Self> {
        let sample = Sample::read(&mut input)?;
        let delimiter = sample.delimiter(default_delimiter, hints)?;
        sample.check_header(delimiter, hints, hidden)?;
        let has_carriage_returns = sample.has_carriage_returns();
        let input = QuoteChecker::new(sample.chain(input), delimiter);
        let mut reader = Self {
            delimiter,
            columns: IndexMap::new(),
            reader: reader_builder(delimiter).from_reader(input),
            header: Vec::new(),
            unnamed: Vec::new(),
            hidden: hidden.clone(),
            is_header_confirmed: hints.has_header,
            has_carriage_returns,
            row: ByteRecord::new(),
        };
        reader.read_header()?;
        Ok(reader)
    }

    /// Moves to the next row of data. Returns false at the end of the file.
    pub fn next_row(&mut self) -> Result<bool> {
        while self.read_nonblank_row()? {
            self.check_cell_count()?;
            // Files that were concatenated have a header each. An exact repetition is skipped.
            if !self.repeats_header() {
                self.check_is_no_header()?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A cell of the current row. `position` is one of those in [`CsvReader::columns`].
    pub fn cell(&self, position: usize) -> Result<&str, CsvError> {
        let cell = str::from_utf8(&self.row[position]);
        cell.map(trim_cell).map_err(|_| CsvError::NotUtf8 { line: self.line() })
    }

    /// Whether the current row starts with a label such as `Total`.
    pub fn is_total_row(&self) -> bool {
        let first = self.columns.values().next().and_then(|&position| self.cell(position).ok());
        let labels = ["total", "totals", "grand total", "sum"];
        first.is_some_and(|cell| labels.iter().any(|label| label.eq_ignore_ascii_case(cell)))
    }

    /// The number of the line on which the current row ends. The `csv` crate's own number for the
    /// row's start is too low if empty lines come before the row.
    pub fn line(&self) -> u64 {
        let start = self.row.position().map_or(1, csv::Position::line);
        let end = self.reader.position();
        // The crate counts only LF. It has read the LF that ends the row, but not the LF of a CRLF.
        // In a file that has only CR, the number of records is all there is to go by.
        let end_line = if self.has_carriage_returns { end.line() } else { end.line() - 1 };
        start.max(end_line).max(end.record())
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.position().byte()
    }

    fn read_header(&mut self) -> Result<()> {
        if !self.read_nonblank_row()? {
            return Err(CsvError::Empty.into());
        }
        for position in 0..self.row.len() {
            let name = self.cell(position)?.to_owned();
            self.header.push(name.clone());
            if name.is_empty() {
                self.unnamed.push(position);
            } else if !self.hidden.hides(&[&name]) && self.columns.insert(name, position).is_some()
            {
                return Err(CsvError::DuplicateColumn { number: position + 1 }.into());
            }
        }
        if self.unnamed == [0] && !self.columns.contains_key(INDEX_COLUMN) {
            self.unnamed.clear();
            self.columns.shift_insert(0, INDEX_COLUMN.into(), 0);
        }
        Ok(())
    }

    fn read_nonblank_row(&mut self) -> Result<bool> {
        loop {
            match self.reader.read_byte_record(&mut self.row).map_err(csv::Error::into_kind) {
                Ok(true) if self.row.iter().all(is_blank) => {}
                Ok(has_row) => return Ok(has_row),
                Err(csv::ErrorKind::Io(error)) => return Err(error.into()),
                Err(_) => return Err(CsvError::Unreadable.into()),
            }
        }
    }

    /// A row needs a cell for each named column, and may have a value in no other.
    fn check_cell_count(&self) -> Result<(), CsvError> {
        let mut missing = self.row.len()..self.header.len();
        if self.row.len() > self.header.len()
            || missing.any(|position| !self.unnamed.contains(&position))
        {
            return Err(CsvError::WrongCellCount { line: self.line() });
        }
        let mut unnamed_cells = self.unnamed.iter().filter_map(|&position| self.row.get(position));
        if unnamed_cells.any(|cell| !is_blank(cell)) {
            return Err(CsvError::ValueInUnnamedColumn { line: self.line() });
        }
        Ok(())
    }

    /// With only one column, a value that equals the column's name is taken for data.
    fn repeats_header(&self) -> bool {
        self.header.len() > 1 && self.cells().zip(&self.header).all(|(cell, name)| cell == name)
    }

    /// Below a header with other columns, hidden values could stand under names that are not
    /// hidden.
    fn check_is_no_header(&self) -> Result<(), CsvError> {
        let is_reordered_header = self.header.len() > 1
            && self.cells().all(|cell| self.header.iter().any(|name| name == cell))
            && self.header.iter().all(|name| self.cells().any(|cell| cell == name));
        if is_reordered_header {
            return Err(CsvError::ReorderedHeader { line: self.line() });
        }
        if !self.is_header_confirmed && may_name_hidden_column(self.cells(), &self.hidden) {
            return Err(CsvError::PossibleHeader { line: self.line() });
        }
        Ok(())
    }

    /// All cells of the current row, the hidden ones too. These are only for comparing with names.
    fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        self.row.iter().map(|cell| trim_cell(str::from_utf8(cell).unwrap_or("?")))
    }
}

/// Trims spaces, and the byte-order mark of a concatenated file. If either stood before a cell's
/// opening quote, the `csv` crate has left the quotes on, so they are removed here.
fn trim_cell(cell: &str) -> &str {
    let trimmed = cell.trim_start_matches('\u{feff}').trim();
    match trimmed.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(unquoted) if !cell.starts_with('"') && !unquoted.contains('"') => unquoted,
        _ => trimmed,
    }
}
