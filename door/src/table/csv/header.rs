//! Examines the start of a CSV file: finds its delimiter, and checks that its first row is a
//! header.

use std::io::{self, Cursor, Read};

use csv::ReaderBuilder;

use super::column_type::is_number;
use super::error::CsvError;
use crate::rules::{CsvHints, HiddenColumns};
use crate::table::text::Input;

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_SAMPLE_BYTES: usize = 256 << 10;
const MAX_SAMPLE_ROWS: usize = 20;
/// A longer cell is not taken for a column's name.
const MAX_NAME_BYTES: usize = 128;

/// The first bytes of a file, without a byte-order mark and without Excel's `sep=` hint.
pub struct Sample {
    bytes: Vec<u8>,
    is_whole_file: bool,
    /// The delimiter that a first line such as `sep=;` has declared.
    declared_delimiter: Option<u8>,
}

impl Sample {
    pub fn read(input: &mut Input) -> io::Result<Self> {
        let mut bytes = Vec::new();
        input.take(MAX_SAMPLE_BYTES as u64).read_to_end(&mut bytes)?;
        let is_whole_file = bytes.len() < MAX_SAMPLE_BYTES;
        let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let mut declared_delimiter = None;
        if let [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] = rest {
            declared_delimiter = Some(*delimiter);
            // The line's end is kept, so that the numbers of the later lines stay right.
            rest = &rest[5..];
        }
        Ok(Self { bytes: rest.into(), is_whole_file, declared_delimiter })
    }

    /// Puts the sample back in front of the rest of its file.
    pub fn chain(self, rest: Input) -> Input {
        Box::new(Cursor::new(self.bytes).chain(rest))
    }

    /// Whether the first line ends with CR or CRLF, and not with LF alone.
    pub fn has_carriage_returns(&self) -> bool {
        self.bytes.iter().find(|byte| b"\r\n".contains(byte)) == Some(&b'\r')
    }

    /// The file's own `sep=` line wins, then the `delimiter` of its root, and then a guess.
    pub fn delimiter(&self, default: u8, hints: CsvHints) -> Result<u8, CsvError> {
        // A NUL byte this early means UTF-16 or UTF-32.
        if self.bytes.iter().take(4).any(|&byte| byte == 0) {
            return Err(CsvError::NotUtf8 { line: 1 });
        }
        if let Some(declared) = self.declared_delimiter {
            return Ok(declared);
        }
        // The rules speak for a whole root, some of whose files may have another delimiter.
        let splits_header =
            |delimiter| self.rows(delimiter).first().is_some_and(|row| row.len() > 1);
        match hints.delimiter {
            Some(hint) if splits_header(hint) || !DELIMITERS.into_iter().any(splits_header) => {
                Ok(hint)
            }
            _ => self.guess_delimiter(default),
        }
    }

    /// Refuses a file whose first row may not be its header. In such a file, a hidden column would
    /// not be recognized by its name.
    pub fn check_header(
        &self,
        delimiter: u8,
        hints: CsvHints,
        hidden: &HiddenColumns,
    ) -> Result<(), CsvError> {
        let rows = self.rows(delimiter);
        let Some((header, later_rows)) = rows.split_first() else { return Ok(()) };
        // A lone name such as `name:ssn` is several columns, joined by a delimiter that we don't
        // know.
        if let [name] = &header[..] {
            let words = Vec::from_iter(name.split(|c: char| !c.is_alphanumeric() && c != '_'));
            if !hidden.hides(&[name]) && hidden.hides(&words) {
                return Err(CsvError::UnknownDelimiter);
            }
        }
        if hints.has_header || header.iter().any(|name| hidden.hides(&[name])) {
            return Ok(());
        }
        if later_rows
            .iter()
            .any(|row| may_name_hidden_column(row.iter().map(String::as_str), hidden))
        {
            return Err(CsvError::HeaderNotFirst);
        }
        let cell_below = |position| Some(later_rows.first()?.get::<usize>(position)?.as_str());
        if header
            .iter()
            .enumerate()
            .any(|(position, cell)| looks_like_value(cell, cell_below(position)))
        {
            return Err(CsvError::NoHeader);
        }
        Ok(())
    }

    /// Picks the delimiter that splits all sampled rows into the same number of cells.
    fn guess_delimiter(&self, default: u8) -> Result<u8, CsvError> {
        // For each delimiter, the number of cells in each row.
        let widths = DELIMITERS.map(|delimiter| {
            (delimiter, Vec::from_iter(self.rows(delimiter).iter().map(Vec::len)))
        });
        let candidates =
            Vec::from_iter(widths.iter().filter(|(_, widths)| widths.first() > Some(&1)));
        if default == b'\t' && candidates.iter().any(|(delimiter, _)| *delimiter == b'\t') {
            return Ok(b'\t');
        }
        let consistent = candidates
            .iter()
            .filter(|(_, widths)| widths.iter().all(|width| *width == widths[0]))
            .map(|(delimiter, _)| *delimiter);
        match Vec::from_iter(consistent)[..] {
            [only] => return Ok(only),
            [a, b, ..] => return Err(CsvError::AmbiguousDelimiter(a.into(), b.into())),
            [] => {}
        }
        // No candidate fits every row. With the likeliest, the reader can name the line that is
        // wrong.
        if let Some((delimiter, _)) = candidates.iter().max_by_key(|(_, widths)| widths[0]) {
            return Ok(*delimiter);
        }
        let has_one_column = widths.iter().flat_map(|(_, widths)| widths).all(|&width| width == 1);
        if has_one_column { Ok(default) } else { Err(CsvError::SingleCellFirstRow) }
    }

    /// The first rows that are not blank, as `delimiter` would split them.
    fn rows(&self, delimiter: u8) -> Vec<Vec<String>> {
        let reader = reader_builder(delimiter).from_reader(&self.bytes[..]);
        let records = reader.into_byte_records().flatten();
        let mut rows: Vec<_> = records
            .filter(|record| !record.iter().all(is_blank))
            .take(MAX_SAMPLE_ROWS)
            .map(|record| {
                record.iter().map(|cell| String::from_utf8_lossy(cell).trim().into()).collect()
            })
            .collect();
        // The end of the sample may have cut the last row short.
        if !self.is_whole_file && rows.len() > 1 {
            rows.pop();
        }
        rows
    }
}

pub fn reader_builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(256 << 10);
    builder
}

pub fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// Whether a row could be a header that names a hidden column. A row with an amount or an email
/// address in it is taken for data, even if another of its cells spells a hidden name.
pub fn may_name_hidden_column<'a>(
    mut cells: impl Iterator<Item = &'a str> + Clone,
    hidden: &HiddenColumns,
) -> bool {
    !hidden.is_empty()
        && !cells.clone().any(|cell| is_amount(cell) || is_email_address(cell))
        && cells.any(|cell| cell.len() <= MAX_NAME_BYTES && hidden.hides(&[cell]))
}

/// Whether a cell of the first row is data and not a name: an email address, or a figure of the
/// same form as the cell below it. A year is not data, since years often name columns.
fn looks_like_value(cell: &str, cell_below: Option<&str>) -> bool {
    let is_figure =
        cell.contains(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic);
    let form = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "9");
    let is_alike = |below| is_number(cell) && is_number(below) || form(cell) == form(below);
    is_email_address(cell) || is_figure && !is_year(cell) && cell_below.is_none_or(is_alike)
}

fn is_amount(cell: &str) -> bool {
    is_number(cell.trim_matches(['$', '€', '£', '%', '+', ' '])) && !is_year(cell)
}

fn is_year(cell: &str) -> bool {
    cell.parse().is_ok_and(|year: u16| (1900..=2100).contains(&year))
}

fn is_email_address(cell: &str) -> bool {
    cell.split_once('@').is_some_and(|(_, host)| host.contains('.'))
}
