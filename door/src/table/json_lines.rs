//! JSON Lines. Hidden keys are taken out of each line before anything else looks at it.

use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::arrow::json::ReaderBuilder;
use indexmap::IndexMap;
use serde_json::{Map, Value};

use crate::fault::{Fault, Result};
use crate::rules::{Hidden, Place};
use super::text::{unforeseen, Input, Layout, Sink, BATCH_BYTES, BATCH_ROWS};

#[derive(Debug)]
pub struct JsonLines {
    hidden: Hidden,
    shape: Shape,
}

/// The type that holds all values of a field so far. Arrow's own reader would round a late 1.5 in
/// a column of whole numbers, and skip a late key.
#[derive(Debug, Default)]
enum Shape {
    #[default]
    Null,
    Bool,
    Whole,
    /// Whole, with one that a float would round.
    Long,
    Number,
    Text,
    List(Box<Shape>),
    Object(IndexMap<String, Shape>),
    /// Its values are given as text: a string as it is, and any other as JSON.
    Mixed,
}

struct Rows<'a> {
    input: BufReader<Input>,
    hidden: &'a Hidden,
    line: u64,
    bytes: u64,
}

impl JsonLines {
    pub fn new(hidden: Hidden) -> Self {
        Self { hidden, shape: Shape::Object(IndexMap::new()) }
    }
}

impl Layout for JsonLines {
    fn survey(&mut self, _: &Place, input: Input, most: u64) -> Result<Option<u64>> {
        let (mut rows, mut count) = (Rows::new(input, &self.hidden), 0);
        while let Some(row) = rows.next()? {
            self.shape.widen(&row);
            count += 1;
            if rows.bytes > most {
                return Ok(None);
            }
        }
        Ok(Some(count))
    }

    fn fields(&self) -> Vec<Field> {
        self.shape.fields()
    }

    fn notes(&self) -> Vec<String> {
        let Shape::Object(fields) = &self.shape else { return Vec::new() };
        let mixed = fields.iter().filter(|(_, shape)| matches!(shape, Shape::Mixed));
        mixed
            .map(|(name, _)| format!("{name:?} is text, as no other type holds all of it"))
            .collect()
    }

    fn read(
        &self,
        _: &Place,
        input: Input,
        wanted: &Fields,
        sink: &mut Sink<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut rows = Rows::new(input, &self.hidden);
        loop {
            let (mut batch, end) = (Vec::new(), rows.bytes + BATCH_BYTES as u64);
            while batch.len() < BATCH_ROWS
                && rows.bytes < end
                && let Some(mut row) = rows.next()?
            {
                self.shape.fit(&mut row).ok_or_else(|| unforeseen(rows.line))?;
                batch.push(row);
            }
            if batch.is_empty() {
                return Ok(ControlFlow::Continue(()));
            }
            let decode = || {
                let reader = ReaderBuilder::new(Schema::new(wanted.clone()).into());
                let mut decoder = reader.with_batch_size(BATCH_ROWS).build_decoder()?;
                decoder.serialize(&batch).and_then(|()| decoder.flush())
            };
            let decoded = if wanted.is_empty() { None } else { decode().map_err(Fault::failed)? };
            let columns = decoded.map(|own| own.columns().into()).unwrap_or_default();
            if sink(columns, batch.len())?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
}

impl<'a> Rows<'a> {
    fn new(input: Input, hidden: &'a Hidden) -> Self {
        Self { input: BufReader::with_capacity(256 << 10, input), hidden, line: 0, bytes: 0 }
    }

    fn next(&mut self) -> Result<Option<Value>> {
        let mut bytes = Vec::new();
        while self.input.read_until(b'\n', &mut bytes)? > 0 {
            (self.line, self.bytes) = (self.line + 1, self.bytes + bytes.len() as u64);
            let fail = |why: &str| Fault::failed(format!("line {} is {why}", self.line));
            let text =
                str::from_utf8(&bytes).map_err(|_| fail("not UTF-8: save the file as UTF-8"))?;
            let text = text.trim_start_matches('\u{feff}').trim();
            if !text.is_empty() {
                // The parser's words could quote a value.
                let row = serde_json::from_str::<Map<_, _>>(text);
                let words = match text.starts_with('[') {
                    true => {
                        "an array: JSON Lines has no brackets around its objects, and one on each line"
                    }
                    false => "no whole JSON object: JSON Lines has one on each line",
                };
                let mut row = row.map_err(|_| fail(words))?.into();
                if !self.hidden.is_empty() {
                    remove_hidden(&mut row, self.hidden, &mut Vec::new());
                }
                return Ok(Some(row));
            }
            bytes.clear();
        }
        Ok(None)
    }
}

fn remove_hidden(value: &mut Value, hidden: &Hidden, path: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|own| remove_hidden(own, hidden, path)),
        Value::Object(fields) => fields.retain(|key, own| {
            path.push(key.clone());
            let is_kept = !hidden.covers(path);
            remove_hidden(own, hidden, path);
            path.pop();
            is_kept
        }),
        _ => {}
    }
}

/// Whether a float is as exact as the number was written.
fn fits_a_float(number: &serde_json::Number) -> bool {
    number.as_i128().is_none_or(|whole| whole.unsigned_abs() <= 1 << 53)
}

impl Shape {
    fn widen(&mut self, value: &Value) {
        *self = match (std::mem::take(self), value) {
            (shape, Value::Null) => shape,
            (Self::Null | Self::Bool, Value::Bool(_)) => Self::Bool,
            (Self::Null | Self::Text, Value::String(_)) => Self::Text,
            (Self::Null | Self::Whole, Value::Number(own)) if own.is_i64() && fits_a_float(own) => {
                Self::Whole
            }
            (Self::Null | Self::Whole | Self::Long, Value::Number(own)) if own.is_i64() => {
                Self::Long
            }
            (Self::Null | Self::Whole | Self::Number, Value::Number(own)) if fits_a_float(own) => {
                Self::Number
            }
            (Self::Null, Value::Array(_)) => Self::List(Box::default()),
            (Self::Null, Value::Object(_)) => Self::Object(IndexMap::new()),
            (shape @ Self::List(_), Value::Array(_))
            | (shape @ Self::Object(_), Value::Object(_)) => shape,
            _ => Self::Mixed,
        };
        match (self, value) {
            (Self::List(shape), Value::Array(items)) => {
                items.iter().for_each(|own| shape.widen(own))
            }
            (Self::Object(shapes), Value::Object(fields)) => {
                fields
                    .iter()
                    .for_each(|(key, own)| shapes.entry(key.clone()).or_default().widen(own));
            }
            _ => {}
        }
    }

    /// Makes a value what Arrow expects for this shape. `None` if it is of another.
    fn fit(&self, value: &mut Value) -> Option<()> {
        match (self, &mut *value) {
            (_, Value::Null)
            | (Self::Bool, Value::Bool(_))
            | (Self::Text | Self::Mixed, Value::String(_)) => {}
            (Self::Whole | Self::Long, Value::Number(own)) if own.is_i64() => {}
            (Self::Number, Value::Number(own)) if fits_a_float(own) => {}
            (Self::Mixed, _) => *value = value.to_string().into(),
            (Self::List(shape), Value::Array(items)) => {
                items.iter_mut().try_for_each(|own| shape.fit(own))?;
            }
            (Self::Object(shapes), Value::Object(fields)) => {
                fields.iter_mut().try_for_each(|(key, own)| shapes.get(key)?.fit(own))?;
            }
            _ => return None,
        }
        Some(())
    }

    fn fields(&self) -> Vec<Field> {
        let Self::Object(shapes) = self else { return Vec::new() };
        shapes.iter().map(|(name, own)| Field::new(name, own.data_type(), true)).collect()
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Whole | Self::Long => DataType::Int64,
            Self::Number => DataType::Float64,
            Self::Null | Self::Text | Self::Mixed => DataType::Utf8,
            Self::List(shape) => DataType::new_list(shape.data_type(), true),
            Self::Object(_) => DataType::Struct(self.fields().into()),
        }
    }
}
