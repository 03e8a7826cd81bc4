//! Infers the type of a CSV column.
//!
//! A column is text unless all of its cells have exactly one meaning as some other type. A wrong
//! guess, such as `1.234` for a thousand, would make an answer silently wrong.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};

/// These cells mean null, but only in a column that is not text.
const NULL_SPELLINGS: [&str; 8] = ["NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN", "\\N"];
/// A float holds this many digits exactly. A number with more before its decimal separator is text.
const MAX_EXACT_DIGITS: usize = 15;
/// Once a column is known to be text, this many cells are enough to tell whether it needs a note.
const MAX_TEXT_SAMPLE_LEN: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnType {
    Integer,
    /// Numbers like `1,234.5`.
    DecimalPoint,
    /// Numbers like `1.234,5`.
    DecimalComma,
    Bool,
    Date,
    Timestamp,
    ZonedTimestamp,
    Text,
    /// No cell has had a value so far.
    Empty,
}

/// The types that a column may turn out to have. Of those that fit, the first is taken.
const CANDIDATES: [ColumnType; 7] = [
    ColumnType::Integer,
    ColumnType::DecimalPoint,
    ColumnType::DecimalComma,
    ColumnType::Bool,
    ColumnType::Date,
    ColumnType::Timestamp,
    ColumnType::ZonedTimestamp,
];

/// What a file and its rules say about the meaning of a point or a comma in a number.
#[derive(Clone, Copy)]
pub struct NumberHints {
    /// The delimiter is a semicolon, which is usual in countries that write a decimal comma.
    pub has_semicolons: bool,
    /// The `decimal` of the file's root.
    pub decimal: Option<char>,
}

/// What the other columns of a table say about the same.
#[derive(Clone, Copy, PartialEq)]
pub enum OtherColumns {
    HaveDecimalComma,
    NoDecimalComma,
}

/// What the cells so far show about one column.
#[derive(Debug)]
pub struct TypeGuess {
    /// The types that all cells so far could have.
    candidates: Vec<ColumnType>,
    /// The cells that had a value.
    cell_count: u64,
    /// The cells that a person would take for a number or a date.
    figure_count: u64,
    /// Whether any cell has had a comma in it.
    has_comma: bool,
    /// Whether the file's delimiter or the rules suggest a decimal comma.
    expects_comma: bool,
}

impl Default for TypeGuess {
    fn default() -> Self {
        Self {
            candidates: CANDIDATES.into(),
            cell_count: 0,
            figure_count: 0,
            has_comma: false,
            expects_comma: false,
        }
    }
}

impl TypeGuess {
    pub fn add(&mut self, cell: &str, hints: NumberHints) {
        let is_settled = self.candidates.is_empty() && self.cell_count >= MAX_TEXT_SAMPLE_LEN;
        if is_settled || cell.is_empty() || NULL_SPELLINGS.contains(&cell) {
            return;
        }
        self.candidates.retain(|candidate| candidate.accepts(cell, hints));
        self.has_comma |= cell.contains(',');
        self.expects_comma |= hints.has_semicolons || hints.decimal == Some(',');
        self.cell_count += 1;
        self.figure_count += u64::from(is_figure(cell));
    }

    /// Whether the cells are numbers with either decimal separator, like `1.234`. A later cell in
    /// any column could then change what they mean.
    pub fn is_ambiguous(&self) -> bool {
        self.candidates == [ColumnType::DecimalPoint, ColumnType::DecimalComma]
    }

    /// The column's type, as far as the cells so far show it.
    pub fn best(&self, others: OtherColumns) -> ColumnType {
        // With no sign of a decimal comma, `1.234` has a decimal point, and `1.234.567` is no
        // number.
        let may_be_comma =
            self.expects_comma || self.has_comma || others == OtherColumns::HaveDecimalComma;
        match self.candidates[..] {
            _ if self.cell_count == 0 => ColumnType::Empty,
            [ColumnType::DecimalPoint, ColumnType::DecimalComma] if may_be_comma => {
                ColumnType::Text
            }
            [ColumnType::DecimalComma] if !may_be_comma => ColumnType::Text,
            [] => ColumnType::Text,
            [first, ..] => first,
        }
    }

    /// A warning for the agent, if the type may surprise it. The text follows the column's name.
    pub fn note(&self, others: OtherColumns) -> Option<&'static str> {
        match self.best(others) {
            ColumnType::Text if self.is_ambiguous() => Some(
                "is text, as its numbers are written like 1.234 or 1,234, which may be a thousand \
                 or one: the rules can set decimal for this root",
            ),
            ColumnType::Text if self.figure_count * 2 > self.cell_count => Some(
                "is text and sorts as text, as not all of its values are plain numbers or dates \
                 like 2024-12-31: convert them with try_cast, replace or to_date",
            ),
            ColumnType::DecimalComma if !self.expects_comma => Some("is read with a decimal comma"),
            _ => None,
        }
    }
}

impl ColumnType {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Integer => DataType::Int64,
            Self::DecimalPoint | Self::DecimalComma => DataType::Float64,
            Self::Bool => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::ZonedTimestamp => {
                DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into()))
            }
            Self::Text | Self::Empty => DataType::Utf8,
        }
    }

    /// Rewrites a cell in the form that Arrow parses, in which an empty text means null. Returns
    /// `None` if the cell is not of this type.
    pub fn normalize(self, cell: &str, hints: NumberHints) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Text => cell.into(),
            Self::Empty if NULL_SPELLINGS.contains(&cell) => cell.into(),
            _ if cell.is_empty() || NULL_SPELLINGS.contains(&cell) => "".into(),
            _ if !self.accepts(cell, hints) => return None,
            Self::DecimalPoint if cell.contains(',') => cell.replace(',', "").into(),
            Self::DecimalComma => cell.replace('.', "").replace(',', ".").into(),
            _ => cell.into(),
        })
    }

    fn accepts(self, cell: &str, NumberHints { decimal, .. }: NumberHints) -> bool {
        let starts_with_date = matches!(cell.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..]);
        let has_zone = || cell.get(10..).is_some_and(|time| time.contains(['Z', 'z', '+', '-']));
        match self {
            Self::Integer => {
                is_plain_integer(cell.strip_prefix('-').unwrap_or(cell))
                    && cell.parse::<i64>().is_ok()
            }
            Self::DecimalPoint => {
                (decimal != Some(',') || !cell.contains(['.', ','])) && is_decimal(cell, '.', ',')
            }
            Self::DecimalComma => {
                (decimal != Some('.') || !cell.contains(['.', ','])) && is_decimal(cell, ',', '.')
            }
            Self::Bool => ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(cell)),
            Self::Date => starts_with_date && cell.len() == 10 && Date32Type::parse(cell).is_some(),
            Self::Timestamp | Self::ZonedTimestamp => {
                starts_with_date
                    && has_zone() == (self == Self::ZonedTimestamp)
                    && TimestampMicrosecondType::parse(cell).is_some()
            }
            Self::Text => true,
            Self::Empty => false,
        }
    }
}

/// Whether a cell is a number, with either decimal separator.
pub fn is_number(cell: &str) -> bool {
    is_decimal(cell, '.', ',') || is_decimal(cell, ',', '.')
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Digits with a leading zero, such as `02134`, are a code and not an integer.
fn is_plain_integer(text: &str) -> bool {
    is_digits(text) && (text == "0" || !text.starts_with('0'))
}

/// Whether a cell is a number with this decimal `separator`. Its thousands may be set off by
/// `grouping`.
fn is_decimal(cell: &str, separator: char, grouping: char) -> bool {
    let unsigned = cell.strip_prefix('-').unwrap_or(cell);
    // An exponent counts only with a sign or after a fraction, because `1E5` may be a code.
    let mantissa = match unsigned.split_once(['e', 'E']) {
        None => unsigned,
        Some((mantissa, power)) if power.strip_prefix(['+', '-']).is_some_and(is_digits) => {
            mantissa
        }
        Some((mantissa, power)) if mantissa.contains(separator) && is_digits(power) => mantissa,
        Some(_) => return false,
    };
    let (integer, fraction) = match mantissa.split_once(separator) {
        Some(("", fraction)) if separator == '.' => ("0", fraction),
        parts => parts.unwrap_or((mantissa, "0")),
    };
    let is_grouped = integer.split_once(grouping).is_some_and(|(first, rest)| {
        (is_plain_integer(first) && first != "0" && first.len() <= 3)
            && rest.split(grouping).all(|group| group.len() == 3 && is_digits(group))
    });
    // An IP address such as `192.168.100.200` looks like a grouped number.
    (is_plain_integer(integer) || is_grouped && mantissa.parse::<Ipv4Addr>().is_err())
        && is_digits(fraction)
        && integer.bytes().filter(u8::is_ascii_digit).count() <= MAX_EXACT_DIGITS
}

/// Whether a person would take a cell for a number or a date.
fn is_figure(cell: &str) -> bool {
    let digits = cell.bytes().filter(u8::is_ascii_digit).count();
    let letters = cell.chars().filter(|c| c.is_alphabetic()).count();
    let is_code = is_digits(cell) && !is_plain_integer(cell);
    let has_separator = cell.contains([' ', '-', '/', '.', ',']);
    !is_code && digits > 0 && (letters == 0 || letters <= 3 && digits >= 3 && has_separator)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the inferred type, the normalized cells, and whether the column gets a note.
    fn column(cells: &[&str], has_semicolons: bool) -> (ColumnType, Vec<String>, bool) {
        let (mut guess, hints) =
            (TypeGuess::default(), NumberHints { has_semicolons, decimal: None });
        cells.iter().for_each(|cell| guess.add(cell, hints));
        let column_type = guess.best(OtherColumns::NoDecimalComma);
        let plain = cells.iter().map(|cell| column_type.normalize(cell, hints).unwrap().into());
        (column_type, plain.collect(), guess.note(OtherColumns::NoDecimalComma).is_some())
    }

    #[test]
    fn a_column_with_one_meaning_gets_its_type() {
        for (cells, has_semicolons, kind, plain) in [
            (["-7", "N/A"], false, ColumnType::Integer, ["-7", ""]),
            (["1.234", "7"], false, ColumnType::DecimalPoint, ["1.234", "7"]),
            (["1,234.5", "1e-05"], false, ColumnType::DecimalPoint, ["1234.5", "1e-05"]),
            (["1.234", "2,5"], true, ColumnType::DecimalComma, ["1234", "2.5"]),
            (["1.234", "2.5"], true, ColumnType::DecimalPoint, ["1.234", "2.5"]),
            (["TRUE", "false"], false, ColumnType::Bool, ["TRUE", "false"]),
            (["2024-02-29", ""], false, ColumnType::Date, ["2024-02-29", ""]),
            (["02134", "02135"], false, ColumnType::Text, ["02134", "02135"]),
            (["NA", "EU"], false, ColumnType::Text, ["NA", "EU"]),
        ] {
            assert_eq!(column(&cells, has_semicolons), (kind, plain.map(Into::into).into(), false));
        }
    }

    #[test]
    fn a_column_in_doubt_stays_as_it_is_written_and_gets_a_note() {
        for (cells, has_semicolons) in [
            (["1.234", "7"], true),
            (["1,234", "7"], false),
            (["01/02/2024", "03/04/2024"], false),
            (["2023-02-29", "2023-03-01"], false),
            (["2024-01-05T10:00:00Z", "2024-01-05T10:00:00"], false),
            (["$5", "12%"], false),
            (["192.168.100.200", "10.100.100.100"], true),
            (["12345678901234567890", "1"], false),
        ] {
            assert_eq!(
                column(&cells, has_semicolons),
                (ColumnType::Text, cells.map(Into::into).into(), true)
            );
        }
    }
}
