//! Finds a file's delimiter and header, and gives its rows.
//!
//! A column is hidden by its name, so a cell under the wrong name is a leak. Whatever could put it
//! there is refused, and no message quotes a cell.

use std::io::{Cursor, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};
use indexmap::IndexMap;

use crate::fault::{Fault, Result};
use crate::rules::{CsvHints, Hidden};
use crate::table::Format;
use crate::table::text::Input;
use super::cell::is_number;
use super::quotes::Quotes;

const DELIMITERS: [u8; 4] = *b",;\t|";
const HEAD_BYTES: usize = 256 << 10;
const HEAD_ROWS: usize = 20;
const LONGEST_NAME: usize = 128;
const TITLE: &str = "remove any title above the header";
const VOUCH: &str =
    "If the first row is the only header, the rules can list this file under its root's has_header";

pub struct Sheet {
    pub delimiter: u8,
    /// The position of each that is not hidden.
    pub columns: IndexMap<String, usize>,
    reader: Reader<Quotes<Input>>,
    header: Vec<String>,
    is_vouched: bool,
    hidden: Hidden,
    /// The positions that have no name, and so must have no value.
    unnamed: Vec<usize>,
    row: ByteRecord,
    has_returns: bool,
}

impl Sheet {
    pub fn open(
        mut input: Input,
        format: Format,
        hints: CsvHints,
        hidden: &Hidden,
    ) -> Result<Self> {
        let mut head = Vec::new();
        input.by_ref().take(HEAD_BYTES as u64).read_to_end(&mut head)?;
        let is_whole = head.len() < HEAD_BYTES;
        let mut head = Vec::from(head.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&head));
        // Excel's own hint. An empty line is left of it.
        let declared = match head[..] {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] => {
                head.drain(..5);
                Some(delimiter)
            }
            _ => None,
        };
        let rows = |delimiter| first_rows(&head, delimiter, is_whole);
        let usual = if format == Format::Tsv { b'\t' } else { b',' };
        // The rules speak for a whole root, and some of its files may be of another kind.
        let splits = |own: &u8| rows(*own).first().is_some_and(|header| header.len() > 1);
        let fits = |own: &u8| splits(own) || !DELIMITERS.iter().any(splits);
        let delimiter = match declared.or(hints.delimiter.filter(fits)) {
            _ if head.iter().take(4).any(|&byte| byte == 0) => return Err(not_utf8(1)),
            Some(delimiter) => delimiter,
            None => find_delimiter(rows, usual)?,
        };
        check_header(&rows(delimiter), hints, hidden)?;
        let has_returns = head.iter().find(|byte| b"\r\n".contains(byte)) == Some(&b'\r');
        let input: Input = Box::new(Cursor::new(head).chain(input));
        let reader = builder(delimiter).from_reader(Quotes::new(input, delimiter));
        let (columns, header, unnamed, row) = Default::default();
        let (is_vouched, hidden) = (hints.header, hidden.clone());
        let mut sheet = Self {
            is_vouched,
            hidden,
            delimiter,
            columns,
            reader,
            header,
            unnamed,
            row,
            has_returns,
        };
        if !sheet.next_filled()? {
            return Err(Fault::failed("it is empty, with not even a header"));
        }
        sheet.take_header()?;
        Ok(sheet)
    }

    /// Goes to the next row, and says whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        while self.next_filled()? {
            let (line, cells, width) = (self.line(), self.row.len(), self.header.len());
            if cells > width || (cells..width).any(|position| !self.unnamed.contains(&position)) {
                return Err(Fault::failed(format!(
                    "line {line} does not have as many cells as the header: {TITLE} and any note \
                     below the rows, and quote each cell that holds the delimiter"
                )));
            }
            let has_value = |own: &usize| self.row.get(*own).is_some_and(|cell| !is_blank(cell));
            if self.unnamed.iter().any(has_value) {
                let words = format!("has a value in a column with no name: name it, or {TITLE}");
                return Err(Fault::failed(format!("line {line} {words}")));
            }
            if !self.repeats_header()? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn cell(&self, position: usize) -> Result<&str> {
        str::from_utf8(&self.row[position]).map(tidy).map_err(|_| not_utf8(self.line()))
    }

    /// Whether the row's first cell is a label like `Total`.
    pub fn is_total(&self) -> bool {
        let first = self.columns.values().next().and_then(|&position| self.cell(position).ok());
        let labels = ["total", "totals", "grand total", "sum"];
        first.is_some_and(|cell| labels.iter().any(|own| own.eq_ignore_ascii_case(cell)))
    }

    /// Where the row ends, as the reader's own number for its start leaves out empty lines.
    pub fn line(&self) -> u64 {
        let (start, end) =
            (self.row.position().map_or(1, csv::Position::line), self.reader.position());
        // It counts only LF, and stops in front of one that follows CR.
        start.max(end.line() - u64::from(!self.has_returns)).max(end.record())
    }

    pub fn offset(&self) -> u64 {
        self.reader.position().byte()
    }

    /// Files that were joined end to end have a header each. Any but the same one is refused.
    fn repeats_header(&self) -> Result<bool> {
        let cells = || self.row.iter().map(|cell| tidy(str::from_utf8(cell).unwrap_or("?")));
        if self.header.len() > 1 && cells().zip(&self.header).all(|(cell, name)| cell == name) {
            return Ok(true);
        }
        let is_name = |cell: &str| self.header.iter().any(|own| own == cell);
        let is_shuffled = self.header.len() > 1
            && cells().all(is_name)
            && self.header.iter().all(|name| cells().any(|cell| cell == name));
        if is_shuffled || !self.is_vouched && names_hidden(cells, &self.hidden) {
            let remedy = if is_shuffled {
                ""
            } else {
                " If it is none, the rules can list this file under its root's has_header"
            };
            let words = "looks like another header: keep each table in its own file.";
            return Err(Fault::failed(format!("line {} {words}{remedy}", self.line())));
        }
        Ok(false)
    }

    fn next_filled(&mut self) -> Result<bool> {
        let explain = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error.into(),
            _ => Fault::failed("it cannot be read as CSV"),
        };
        while self.reader.read_byte_record(&mut self.row).map_err(explain)? {
            if !self.row.iter().all(is_blank) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn take_header(&mut self) -> Result<()> {
        for position in 0..self.row.len() {
            let name = self.cell(position)?.to_owned();
            self.header.push(name.clone());
            if name.is_empty() {
                self.unnamed.push(position);
            } else if !self.hidden.covers(&[&name]) && self.columns.insert(name, position).is_some()
            {
                let words = format!("column {} has an earlier one's name: rename it", position + 1);
                return Err(Fault::failed(words));
            }
        }
        // That is how pandas and R save a table's index.
        if self.unnamed == [0] && !self.columns.contains_key("column_1") {
            self.columns.shift_insert(0, "column_1".into(), self.unnamed.remove(0));
        }
        Ok(())
    }
}

fn builder(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).buffer_capacity(256 << 10);
    builder
}

fn first_rows(head: &[u8], delimiter: u8, is_whole: bool) -> Vec<Vec<String>> {
    let records = builder(delimiter).from_reader(head).into_byte_records().flatten();
    let records = records.filter(|own| !own.iter().all(is_blank)).take(HEAD_ROWS);
    let rows = records
        .map(|own| own.iter().map(|cell| String::from_utf8_lossy(cell).trim().into()).collect());
    let mut rows = Vec::from_iter(rows);
    // The last may be cut.
    if !is_whole && rows.len() > 1 {
        rows.pop();
    }
    rows
}

fn find_delimiter(rows: impl Fn(u8) -> Vec<Vec<String>>, usual: u8) -> Result<u8> {
    let widths = DELIMITERS.map(|own| (own, Vec::from_iter(rows(own).iter().map(Vec::len))));
    let split = Vec::from_iter(widths.iter().filter(|(_, all)| all.first() > Some(&1)));
    let even = split.iter().filter(|(_, all)| all.iter().all(|own| *own == all[0]));
    let even = Vec::from_iter(even.map(|(own, _)| *own));
    let widest = split.iter().max_by_key(|(_, all)| all[0]);
    match (&even[..], widest) {
        _ if usual == b'\t' && split.iter().any(|(own, _)| *own == usual) => Ok(usual),
        (&[only], _) => Ok(only),
        (&[one, other, ..], _) => Err(Fault::failed(format!(
            "both {:?} and {:?} could be its delimiter: set delimiter for this root",
            one as char, other as char
        ))),
        // A row will be refused by its line.
        ([], Some((widest, _))) => Ok(*widest),
        _ if widths.iter().all(|(_, all)| all.iter().all(|&own| own == 1)) => Ok(usual),
        _ => Err(Fault::failed(format!(
            "its first row has one cell and a later one has more: {TITLE}, or set delimiter for this root"
        ))),
    }
}

fn check_header(rows: &[Vec<String>], hints: CsvHints, hidden: &Hidden) -> Result<()> {
    let Some((header, below)) = rows.split_first() else { return Ok(()) };
    let refuse = |words: &str| Err(Fault::failed(format!("{words}. {VOUCH}")));
    if let [only] = &header[..]
        && !hidden.covers(&[only])
        && hidden
            .covers(&Vec::from_iter(only.split(|own: char| !own.is_alphanumeric() && own != '_')))
    {
        return Err(Fault::failed(
            "its columns are not split by a known delimiter: set delimiter for this root",
        ));
    }
    if hints.header || header.iter().any(|cell| hidden.covers(&[cell])) {
        return Ok(());
    }
    if below.iter().any(|row| names_hidden(|| row.iter().map(String::as_str), hidden)) {
        return refuse(&format!("a later row looks like its header: {TITLE}"));
    }
    let under = |position: usize| below.first().and_then(|row| row.get(position));
    if header.iter().enumerate().any(|(position, cell)| is_value(cell, under(position))) {
        return refuse(&format!("its first row looks like values: add a header, or {TITLE}"));
    }
    Ok(())
}

/// Whether a row could be the header of a hidden column. An amount or an address shows that it is none.
fn names_hidden<'a, I: Iterator<Item = &'a str>>(cells: impl Fn() -> I, hidden: &Hidden) -> bool {
    let is_amount =
        |cell: &str| is_number(cell.trim_matches(['$', '€', '£', '%', '+', ' '])) && !is_year(cell);
    !hidden.is_empty()
        && !cells().any(|cell| is_amount(cell) || is_address(cell))
        && cells().any(|cell| cell.len() <= LONGEST_NAME && hidden.covers(&[cell]))
}

fn is_year(cell: &str) -> bool {
    cell.parse().is_ok_and(|year: u16| (1900..=2100).contains(&year))
}

fn is_address(cell: &str) -> bool {
    cell.split_once('@').is_some_and(|(_, host)| host.contains('.'))
}

/// Whether a cell of the first row is of a kind with the cell under it. Years do name columns.
fn is_value(cell: &str, under: Option<&String>) -> bool {
    let form = |text: &str| text.replace(|own: char| own.is_ascii_digit(), "9");
    let is_figure =
        cell.contains(|own: char| own.is_ascii_digit()) && !cell.contains(char::is_alphabetic);
    let is_alike =
        |under: &String| is_number(cell) && is_number(under) || form(cell) == form(under);
    is_address(cell) || is_figure && !is_year(cell) && under.is_none_or(is_alike)
}

/// After a space, or the byte-order mark of a joined file, the reader leaves a cell's quotes on.
fn tidy(cell: &str) -> &str {
    let text = cell.trim_start_matches('\u{feff}').trim();
    let quoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|own| !cell.starts_with('"') && !own.contains('"')).unwrap_or(text)
}

fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

fn not_utf8(line: u64) -> Fault {
    Fault::failed(format!("line {line} is not UTF-8: save the file as \"CSV UTF-8\""))
}
