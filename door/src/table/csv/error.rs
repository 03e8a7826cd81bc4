//! Why a CSV file is not read. No message quotes a cell, because any cell could be a hidden one.

use crate::fault::Fault;

const REMOVE_TITLE: &str = "remove any title above the header";
const ANOTHER_HEADER: &str = "looks like another header: keep each table in its own file";
const LIST_IN_RULES: &str = "the rules can list this file under its root's has_header";

#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    #[error("it cannot be read as CSV")]
    Unreadable,
    #[error("line {line} is not UTF-8: save the file as \"CSV UTF-8\"")]
    NotUtf8 { line: u64 },
    #[error("it is empty, with not even a header")]
    Empty,

    #[error("both {0:?} and {1:?} could be its delimiter: set delimiter for this root")]
    AmbiguousDelimiter(char, char),
    #[error("its columns are not split by a known delimiter: set delimiter for this root")]
    UnknownDelimiter,
    #[error(
        "its first row has one cell and a later one has more: {REMOVE_TITLE}, or set delimiter for \
         this root"
    )]
    SingleCellFirstRow,
    #[error(
        "a later row looks like its header: {REMOVE_TITLE}. If the first row is the only header, \
         {LIST_IN_RULES}"
    )]
    HeaderNotFirst,
    #[error(
        "its first row looks like values: add a header, or {REMOVE_TITLE}. If the first row is the \
         only header, {LIST_IN_RULES}"
    )]
    NoHeader,
    #[error("column {number} has an earlier one's name: rename it")]
    DuplicateColumn { number: usize },

    #[error(
        "line {line} does not have as many cells as the header: {REMOVE_TITLE} and any note below \
         the rows, and quote each cell that holds the delimiter"
    )]
    WrongCellCount { line: u64 },
    #[error("line {line} has a value in a column with no name: name it, or {REMOVE_TITLE}")]
    ValueInUnnamedColumn { line: u64 },
    #[error("line {line} has a quote that does not end with its cell: within quotes, write \"\"")]
    UnclosedQuote { line: usize },
    #[error("line {line} {ANOTHER_HEADER}.")]
    ReorderedHeader { line: u64 },
    #[error("line {line} {ANOTHER_HEADER}. If it is none, {LIST_IN_RULES}")]
    PossibleHeader { line: u64 },
}

impl From<CsvError> for Fault {
    fn from(error: CsvError) -> Self {
        Self::failed(error)
    }
}
