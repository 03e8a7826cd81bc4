//! CSV and TSV. A hidden column's cells are counted, and never decoded.

mod cell;
mod quotes;
mod sheet;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::StringBuilder;
use datafusion::arrow::compute::{cast_with_options, CastOptions};
use datafusion::arrow::datatypes::{Field, Fields};
use indexmap::IndexMap;

use cell::{Evidence, Kind, Marks};
use crate::fault::{Fault, Result};
use crate::rules::Place;
use crate::store::Fence;
use sheet::Sheet;
use super::Format;
use super::text::{unforeseen, Input, Layout, Sink, BATCH_BYTES, BATCH_ROWS};

#[derive(Debug)]
pub struct Csv {
    format: Format,
    fence: Arc<Fence>,
    columns: IndexMap<String, Evidence>,
    has_totals: bool,
}

impl Csv {
    pub fn new(format: Format, fence: Arc<Fence>) -> Self {
        Self { format, fence, columns: IndexMap::new(), has_totals: false }
    }

    fn sheet(&self, place: &Place, input: Input) -> Result<(Sheet, Marks)> {
        let hints = self.fence.rules.csv_hints(place);
        let sheet = Sheet::open(input, self.format, hints, &self.fence.rules.hidden)?;
        let marks = Marks { has_semicolons: sheet.delimiter == b';', decimal: hints.decimal };
        Ok((sheet, marks))
    }

    /// A decimal comma in one column casts doubt on 1.234 in another.
    fn has_commas(&self) -> bool {
        self.columns.values().any(|own| own.kind(false) == Kind::Comma)
    }
}

impl Layout for Csv {
    fn survey(&mut self, place: &Place, input: Input, most: u64) -> Result<Option<u64>> {
        let ((mut sheet, marks), mut count) = (self.sheet(place, input)?, 0);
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
            if sheet.offset() > most && !self.columns.values().any(Evidence::is_in_doubt) {
                return Ok(None);
            }
        }
        self.has_totals |= is_total;
        Ok(Some(count))
    }

    fn fields(&self) -> Vec<Field> {
        let has_commas = self.has_commas();
        self.columns
            .iter()
            .map(|(name, own)| Field::new(name, own.kind(has_commas).data_type(), true))
            .collect()
    }

    fn notes(&self) -> Vec<String> {
        let has_commas = self.has_commas();
        let notes = self.columns.iter();
        let notes =
            notes.filter_map(|(name, own)| Some(format!("{name:?} {}", own.note(has_commas)?)));
        let totals = "the last row looks like a total, and counts as a row like any other";
        notes.chain(self.has_totals.then(|| totals.into())).collect()
    }

    fn read(
        &self,
        place: &Place,
        input: Input,
        wanted: &Fields,
        sink: &mut Sink<'_>,
    ) -> Result<ControlFlow<()>> {
        let (mut sheet, marks) = self.sheet(place, input)?;
        let has_commas = self.has_commas();
        let column = |field: &Field| {
            let position = sheet.columns.get(field.name()).copied();
            (position, self.columns[field.name()].kind(has_commas), StringBuilder::new())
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
