//! CSV and TSV. A hidden column's cells are counted, and never decoded.

mod cell;
mod quotes;
mod sheet;

use std::ops::ControlFlow;

use datafusion::arrow::array::StringBuilder;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{Field, Fields};
use indexmap::IndexMap;

use super::Format;
use super::text::{BATCH_BYTES, BATCH_ROWS, Input, Layout, Sink, unforeseen};
use crate::fault::{Fault, Result};
use crate::rules::{CsvHints, Hidden};
use cell::{Evidence, Marks};
use sheet::Sheet;

#[derive(Debug)]
pub struct Csv {
    format: Format,
    hints: CsvHints,
    hidden: Hidden,
    columns: IndexMap<String, Evidence>,
    has_totals: bool,
}

impl Csv {
    pub fn new(format: Format, hints: CsvHints, hidden: Hidden) -> Self {
        Self { format, hints, hidden, columns: IndexMap::new(), has_totals: false }
    }

    fn sheet(&self, input: Input) -> Result<(Sheet, Marks)> {
        let sheet = Sheet::open(input, self.format, self.hints, &self.hidden)?;
        let marks = Marks { has_semicolons: sheet.delimiter == b';', decimal: self.hints.decimal };
        Ok((sheet, marks))
    }
}

impl Layout for Csv {
    fn survey(&mut self, input: Input, most: u64) -> Result<Option<u64>> {
        let ((mut sheet, marks), mut count) = (self.sheet(input)?, 0);
        let mut slots = Vec::new();
        for (name, &position) in &sheet.columns {
            let entry = self.columns.entry(name.clone());
            slots.push((position, entry.index()));
            entry.or_default();
        }
        let mut is_total = false;
        while sheet.advance()? {
            for &(position, slot) in &slots {
                self.columns[slot].add(sheet.cell(position)?, marks);
            }
            is_total = sheet.is_total();
            count += 1;
            if sheet.offset() > most {
                return Ok(None);
            }
        }
        self.has_totals |= is_total;
        Ok(Some(count))
    }

    fn fields(&self) -> Vec<Field> {
        self.columns
            .iter()
            .map(|(name, own)| Field::new(name, own.kind().data_type(), true))
            .collect()
    }

    fn notes(&self) -> Vec<String> {
        let notes = self.columns.iter();
        let notes = notes.filter_map(|(name, own)| Some(format!("{name:?} {}", own.note()?)));
        let totals = "the last row looks like a total, and counts as a row like any other";
        notes.chain(self.has_totals.then(|| totals.into())).collect()
    }

    fn read(&self, input: Input, wanted: &Fields, sink: &mut Sink<'_>) -> Result<ControlFlow<()>> {
        let (mut sheet, marks) = self.sheet(input)?;
        let column = |field: &Field| {
            let position = sheet.columns.get(field.name()).copied();
            (position, self.columns[field.name()].kind(), StringBuilder::new())
        };
        let mut columns = Vec::from_iter(wanted.iter().map(|field| column(field)));
        let mut total_at = None;
        loop {
            let (mut count, end) = (0, sheet.offset() + BATCH_BYTES as u64);
            while count < BATCH_ROWS && sheet.offset() < end && sheet.advance()? {
                for (position, kind, texts) in &mut columns {
                    let cell = position.map_or(Ok(""), |own| sheet.cell(own))?;
                    let plain = kind.plain(cell, marks).ok_or_else(|| unforeseen(sheet.line()))?;
                    texts.append_option(Some(plain).filter(|own| !own.is_empty()));
                }
                total_at = sheet.is_total().then(|| sheet.line());
                count += 1;
            }
            if let Some(line) = total_at.filter(|_| count == 0 && !self.has_totals) {
                return Err(unforeseen(line));
            } else if count == 0 {
                return Ok(ControlFlow::Continue(()));
            }
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            let arrays = columns.iter_mut().map(|(_, kind, texts)| {
                cast_with_options(&texts.finish(), &kind.data_type(), &strictly)
            });
            if sink(arrays.collect::<Result<_, _>>().map_err(Fault::failed)?, count)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
}
