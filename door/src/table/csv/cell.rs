//! A column's type. It is text unless every cell has one meaning as something else.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::{DataType, Date32Type, TimeUnit, TimestampMicrosecondType};

/// They mean "no value" only in a column that is not text.
const NULLS: [&str; 8] = ["NULL", "null", "NA", "N/A", "n/a", "#N/A", "NaN", "\\N"];
/// That a float holds exactly.
const MOST_DIGITS: usize = 15;
/// Enough to tell whether a text column looks like something else.
const TELLING_CELLS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Whole,
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
    Bool,
    Date,
    Time,
    ZonedTime,
    Text,
    /// No cell has had a value so far.
    Empty,
}

const TYPED: [Kind; 7] =
    [Kind::Whole, Kind::Point, Kind::Comma, Kind::Bool, Kind::Date, Kind::Time, Kind::ZonedTime];

/// What bears on the meaning of a point or a comma.
#[derive(Clone, Copy)]
pub struct Marks {
    pub has_semicolons: bool,
    pub decimal: Option<char>,
}

#[derive(Debug)]
pub struct Evidence {
    /// Those that all cells so far can be.
    kinds: Vec<Kind>,
    cells: u64,
    figures: u64,
    has_comma: bool,
    /// Whether a decimal comma is to be expected, by its file's delimiter or by the rules.
    expects_comma: bool,
}

impl Default for Evidence {
    fn default() -> Self {
        Self { kinds: TYPED.into(), cells: 0, figures: 0, has_comma: false, expects_comma: false }
    }
}

impl Evidence {
    pub fn add(&mut self, cell: &str, marks: Marks) {
        if self.kinds.is_empty() && self.cells >= TELLING_CELLS
            || cell.is_empty()
            || NULLS.contains(&cell)
        {
            return;
        }
        self.kinds.retain(|kind| kind.takes(cell, marks));
        self.has_comma |= cell.contains(',');
        self.expects_comma |= marks.has_semicolons || marks.decimal == Some(',');
        self.cells += 1;
        self.figures += u64::from(is_figure(cell));
    }

    /// Whether a cell yet to come, in any column, could change what its numbers mean.
    pub fn is_in_doubt(&self) -> bool {
        self.kinds == [Kind::Point, Kind::Comma]
    }

    /// `has_commas` says that another column has a decimal comma.
    pub fn kind(&self, has_commas: bool) -> Kind {
        // Outside the countries of the comma, a point alone is a decimal point, and two are no number.
        let may_be_comma = self.expects_comma || self.has_comma || has_commas;
        match self.kinds[..] {
            _ if self.cells == 0 => Kind::Empty,
            [Kind::Point, Kind::Comma] if may_be_comma => Kind::Text,
            [Kind::Comma] if !may_be_comma => Kind::Text,
            [] => Kind::Text,
            [first, ..] => first,
        }
    }

    /// To follow the column's name.
    pub fn note(&self, has_commas: bool) -> Option<&'static str> {
        match self.kind(has_commas) {
            Kind::Text if self.is_in_doubt() => Some(
                "is text, as its numbers are written like 1.234 or 1,234, which may be a thousand \
                 or one: the rules can set decimal for this root",
            ),
            Kind::Text if self.figures * 2 > self.cells => Some(
                "is text and sorts as text, as not all of its values are plain numbers or dates \
                 like 2024-12-31: convert them with try_cast, replace or to_date",
            ),
            Kind::Comma if !self.expects_comma => Some("is read with a decimal comma"),
            _ => None,
        }
    }
}

impl Kind {
    pub fn data_type(self) -> DataType {
        match self {
            Self::Whole => DataType::Int64,
            Self::Point | Self::Comma => DataType::Float64,
            Self::Bool => DataType::Boolean,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::ZonedTime => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::Text | Self::Empty => DataType::Utf8,
        }
    }

    /// The cell as Arrow parses it, and empty for no value. `None` if it is not of this kind.
    pub fn plain(self, cell: &str, marks: Marks) -> Option<Cow<'_, str>> {
        Some(match self {
            Self::Text => cell.into(),
            Self::Empty if NULLS.contains(&cell) => cell.into(),
            _ if cell.is_empty() || NULLS.contains(&cell) => "".into(),
            _ if !self.takes(cell, marks) => return None,
            Self::Point if cell.contains(',') => cell.replace(',', "").into(),
            Self::Comma => cell.replace('.', "").replace(',', ".").into(),
            _ => cell.into(),
        })
    }

    fn takes(self, cell: &str, Marks { decimal, .. }: Marks) -> bool {
        let is_dated = matches!(cell.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _, ..]);
        let has_zone = || cell.get(10..).is_some_and(|time| time.contains(['Z', 'z', '+', '-']));
        match self {
            Self::Whole => {
                is_whole(cell.strip_prefix('-').unwrap_or(cell)) && cell.parse::<i64>().is_ok()
            }
            Self::Point => {
                (decimal != Some(',') || !cell.contains(['.', ','])) && is_decimal(cell, '.', ',')
            }
            Self::Comma => {
                (decimal != Some('.') || !cell.contains(['.', ','])) && is_decimal(cell, ',', '.')
            }
            Self::Bool => ["true", "false"].iter().any(|own| own.eq_ignore_ascii_case(cell)),
            Self::Date => is_dated && cell.len() == 10 && Date32Type::parse(cell).is_some(),
            Self::Time | Self::ZonedTime => {
                is_dated
                    && has_zone() == (self == Self::ZonedTime)
                    && TimestampMicrosecondType::parse(cell).is_some()
            }
            Self::Text => true,
            Self::Empty => false,
        }
    }
}

pub fn is_number(cell: &str) -> bool {
    is_decimal(cell, '.', ',') || is_decimal(cell, ',', '.')
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// With a zero in front it is a code, such as 02134.
fn is_whole(text: &str) -> bool {
    is_digits(text) && (text == "0" || !text.starts_with('0'))
}

fn is_decimal(cell: &str, point: char, comma: char) -> bool {
    let text = cell.strip_prefix('-').unwrap_or(cell);
    // 1E5 may be a code.
    let text = match text.split_once(['e', 'E']) {
        None => text,
        Some((start, power)) if power.strip_prefix(['+', '-']).is_some_and(is_digits) => start,
        Some((start, power)) if start.contains(point) && is_digits(power) => start,
        Some(_) => return false,
    };
    let (whole, fraction) = match text.split_once(point) {
        Some(("", fraction)) if point == '.' => ("0", fraction),
        parts => parts.unwrap_or((text, "0")),
    };
    let is_grouped = whole.split_once(comma).is_some_and(|(first, rest)| {
        (is_whole(first) && first != "0" && first.len() <= 3)
            && rest.split(comma).all(|own| own.len() == 3 && is_digits(own))
    });
    (is_whole(whole) || is_grouped && text.parse::<Ipv4Addr>().is_err())
        && is_digits(fraction)
        && whole.bytes().filter(u8::is_ascii_digit).count() <= MOST_DIGITS
}

/// Whether a person would take it for a number or a date.
fn is_figure(cell: &str) -> bool {
    let digits = cell.bytes().filter(u8::is_ascii_digit).count();
    let letters = cell.chars().filter(|own| own.is_alphabetic()).count();
    let is_code = is_digits(cell) && !is_whole(cell);
    let has_joint = cell.contains([' ', '-', '/', '.', ',']);
    !is_code && digits > 0 && (letters == 0 || letters <= 3 && digits >= 3 && has_joint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn column(cells: &[&str], has_semicolons: bool) -> (Kind, Vec<String>, bool) {
        let (mut evidence, marks) = (Evidence::default(), Marks { has_semicolons, decimal: None });
        cells.iter().for_each(|cell| evidence.add(cell, marks));
        let plain =
            cells.iter().map(|cell| evidence.kind(false).plain(cell, marks).unwrap().into());
        (evidence.kind(false), plain.collect(), evidence.note(false).is_some())
    }

    #[test]
    fn a_column_with_one_meaning_gets_its_type() {
        for (cells, has_semicolons, kind, plain) in [
            (["-7", "N/A"], false, Kind::Whole, ["-7", ""]),
            (["1.234", "7"], false, Kind::Point, ["1.234", "7"]),
            (["1,234.5", "1e-05"], false, Kind::Point, ["1234.5", "1e-05"]),
            (["1.234", "2,5"], true, Kind::Comma, ["1234", "2.5"]),
            (["1.234", "2.5"], true, Kind::Point, ["1.234", "2.5"]),
            (["TRUE", "false"], false, Kind::Bool, ["TRUE", "false"]),
            (["2024-02-29", ""], false, Kind::Date, ["2024-02-29", ""]),
            (["02134", "02135"], false, Kind::Text, ["02134", "02135"]),
            (["NA", "EU"], false, Kind::Text, ["NA", "EU"]),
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
                (Kind::Text, cells.map(Into::into).into(), true)
            );
        }
    }
}
