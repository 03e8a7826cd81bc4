//! Pads and styles cells so that they form columns.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use common::text::escape;

/// The spaces between two columns.
const GAP: usize = 2;
/// The style of headings and of secondary text.
pub const DIM: Style = Style::new().dimmed();

/// The style of what was allowed or has succeeded.
pub const GOOD: Style = AnsiColor::Green.on_default();

/// The style of what was blocked or has failed.
pub const BAD: Style = AnsiColor::Red.on_default().bold();

pub(super) const PLAIN: Style = Style::new();

/// A longer cell overflows its column. One hostile name must not push every row's detail off the
/// screen.
const MAX_COLUMN_WIDTH: usize = 48;

/// Lays out any table whose rows are all known. The cells are escaped, and the headings are
/// [`DIM`].
pub fn columns<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = rows.map(|row| row.map(|cell| escape(&cell))).collect();
    let mut widths = headings.map(str::len);
    rows.iter().for_each(|row| widen(&mut widths, row));
    let rows = rows.iter().map(|row| format_row(row, &widths, &[PLAIN; N]));
    let headings = format_row(&headings.map(String::from), &widths, &[DIM; N]);
    [headings].into_iter().chain(rows).map(|row| row + "\n").collect()
}

/// Widens each column to fit its cell of this row.
pub(super) fn widen(widths: &mut [usize], cells: &[String]) {
    for (width, cell) in widths.iter_mut().zip(cells) {
        *width = cell.chars().count().min(MAX_COLUMN_WIDTH).max(*width);
    }
}

/// Joins cells into one line, with no padding after the last cell that has any text.
pub(super) fn format_row(cells: &[String], widths: &[usize], styles: &[Style]) -> String {
    let last = cells.iter().rposition(|cell| !cell.is_empty()).unwrap_or(0);
    let mut line = String::with_capacity(200);
    for (column, (cell, style)) in cells.iter().zip(styles).enumerate().take(last + 1) {
        if style.is_plain() {
            line.push_str(cell);
        } else {
            let _ = write!(line, "{style}{cell}{style:#}");
        }
        if column < last {
            let padding = widths[column].saturating_sub(cell.chars().count()) + GAP;
            line.extend(std::iter::repeat_n(' ', padding));
        }
    }
    line
}
