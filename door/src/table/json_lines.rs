//! Reads JSON Lines. The hidden keys are removed from each line before anything else looks at it.

use std::io::{BufRead, BufReader};
use std::ops::ControlFlow;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ReaderBuilder;
use indexmap::IndexMap;
use serde_json::{Map, Number, Value};

use super::text::{BatchSink, Input, MAX_BATCH_BYTES, MAX_BATCH_ROWS, TextFormat, UnexpectedRow};
use crate::fault::{Fault, Result};
use crate::rules::{AllowedPath, HiddenColumns};

#[derive(Debug)]
pub struct JsonLinesFormat {
    hidden: HiddenColumns,
    row_type: JsonType,
}

/// The narrowest type that holds all values of a field so far.
///
/// Every row is checked against the type before Arrow decodes it. Left alone, Arrow would round a
/// late 1.5 in a column of integers, and would skip a key that first appears late.
#[derive(Debug, Default)]
enum JsonType {
    #[default]
    Null,
    Bool,
    Integer,
    /// Integers, of which at least one is too large for a float to hold exactly.
    LargeInteger,
    Float,
    Text,
    List(Box<JsonType>),
    Object(IndexMap<String, JsonType>),
    /// Values of several types. They become text: a string as it is, and any other value as JSON.
    Mixed,
}

/// What is wrong with a line. The parser's own error is dropped, because it could quote a value.
#[derive(Debug, thiserror::Error)]
enum LineError {
    #[error("line {0} is not UTF-8: save the file as UTF-8")]
    NotUtf8(u64),
    #[error(
        "line {0} is an array: JSON Lines has no brackets around its objects, and one on each line"
    )]
    Array(u64),
    #[error("line {0} is no whole JSON object: JSON Lines has one on each line")]
    NotAnObject(u64),
}

/// Reads the rows of one file, without their hidden keys.
struct RowReader<'a> {
    input: BufReader<Input>,
    hidden: &'a HiddenColumns,
    line_number: u64,
    bytes_read: u64,
}

impl JsonLinesFormat {
    pub fn new(hidden: HiddenColumns) -> Self {
        Self { hidden, row_type: JsonType::Object(IndexMap::new()) }
    }
}

impl TextFormat for JsonLinesFormat {
    fn infer(&mut self, _: &AllowedPath, input: Input, max_bytes: u64) -> Result<Option<u64>> {
        let mut reader = RowReader::new(input, &self.hidden);
        let mut row_count = 0;
        while let Some(row) = reader.next_row()? {
            self.row_type.widen(&row);
            row_count += 1;
            if reader.bytes_read > max_bytes {
                return Ok(None);
            }
        }
        Ok(Some(row_count))
    }

    fn fields(&self) -> Vec<Field> {
        self.row_type.fields()
    }

    fn notes(&self) -> Vec<String> {
        let JsonType::Object(columns) = &self.row_type else { return Vec::new() };
        columns
            .iter()
            .filter(|(_, column_type)| matches!(column_type, JsonType::Mixed))
            .map(|(name, _)| format!("{name:?} is text, as no other type holds all of it"))
            .collect()
    }

    fn read(
        &self,
        _: &AllowedPath,
        input: Input,
        wanted: &Fields,
        sink: &mut BatchSink<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut reader = RowReader::new(input, &self.hidden);
        loop {
            let mut batch = Vec::new();
            let batch_end = reader.bytes_read + MAX_BATCH_BYTES;
            while batch.len() < MAX_BATCH_ROWS
                && reader.bytes_read < batch_end
                && let Some(mut row) = reader.next_row()?
            {
                if !self.row_type.coerce(&mut row) {
                    return Err(Fault::failed(UnexpectedRow { line: reader.line_number }));
                }
                batch.push(row);
            }
            if batch.is_empty() {
                return Ok(ControlFlow::Continue(()));
            }
            if sink(to_arrays(&batch, wanted).map_err(Fault::failed)?, batch.len())?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
    }
}

impl<'a> RowReader<'a> {
    fn new(input: Input, hidden: &'a HiddenColumns) -> Self {
        let input = BufReader::with_capacity(256 << 10, input);
        Self { input, hidden, line_number: 0, bytes_read: 0 }
    }

    fn next_row(&mut self) -> Result<Option<Value>> {
        let mut line = Vec::new();
        while self.input.read_until(b'\n', &mut line)? > 0 {
            self.line_number += 1;
            self.bytes_read += line.len() as u64;
            if let Some(mut row) = parse_line(&line, self.line_number).map_err(Fault::failed)? {
                if !self.hidden.is_empty() {
                    remove_hidden(&mut row, self.hidden, &mut Vec::new());
                }
                return Ok(Some(row));
            }
            line.clear();
        }
        Ok(None)
    }
}

/// Returns the line's object, or `None` for a blank line.
fn parse_line(line: &[u8], line_number: u64) -> Result<Option<Value>, LineError> {
    let text = str::from_utf8(line).map_err(|_| LineError::NotUtf8(line_number))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(None);
    }
    match serde_json::from_str::<Map<_, _>>(text) {
        Ok(object) => Ok(Some(object.into())),
        Err(_) if text.starts_with('[') => Err(LineError::Array(line_number)),
        Err(_) => Err(LineError::NotAnObject(line_number)),
    }
}

/// `path` has the keys from the row down to `value`.
fn remove_hidden(value: &mut Value, hidden: &HiddenColumns, path: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| remove_hidden(item, hidden, path)),
        Value::Object(fields) => fields.retain(|key, field| {
            path.push(key.clone());
            let is_kept = !hidden.hides(path);
            remove_hidden(field, hidden, path);
            path.pop();
            is_kept
        }),
        _ => {}
    }
}

fn to_arrays(rows: &[Value], columns: &Fields) -> Result<Vec<ArrayRef>, ArrowError> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let builder = ReaderBuilder::new(Schema::new(columns.clone()).into());
    let mut decoder = builder.with_batch_size(MAX_BATCH_ROWS).build_decoder()?;
    decoder.serialize(rows)?;
    Ok(decoder.flush()?.map(|batch| batch.columns().into()).unwrap_or_default())
}

/// False for an integer that a float would round.
fn fits_a_float(number: &Number) -> bool {
    number.as_i128().is_none_or(|integer| integer.unsigned_abs() <= 1 << 53)
}

impl JsonType {
    /// Widens the type until it holds `value` too.
    fn widen(&mut self, value: &Value) {
        *self = match (std::mem::take(self), value) {
            (current, Value::Null) => current,
            (Self::Null | Self::Bool, Value::Bool(_)) => Self::Bool,
            (Self::Null | Self::Text, Value::String(_)) => Self::Text,
            (current, Value::Number(number)) => current.widened_for_number(number),
            (Self::Null, Value::Array(_)) => Self::List(Box::default()),
            (Self::Null, Value::Object(_)) => Self::Object(IndexMap::new()),
            (current @ Self::List(_), Value::Array(_))
            | (current @ Self::Object(_), Value::Object(_)) => current,
            _ => Self::Mixed,
        };
        match (self, value) {
            (Self::List(item_type), Value::Array(items)) => {
                items.iter().for_each(|item| item_type.widen(item));
            }
            (Self::Object(field_types), Value::Object(fields)) => {
                for (key, field) in fields {
                    field_types.entry(key.clone()).or_default().widen(field);
                }
            }
            _ => {}
        }
    }

    fn widened_for_number(self, number: &Number) -> Self {
        match self {
            Self::Null | Self::Integer if number.is_i64() && fits_a_float(number) => Self::Integer,
            Self::Null | Self::Integer | Self::LargeInteger if number.is_i64() => {
                Self::LargeInteger
            }
            Self::Null | Self::Integer | Self::Float if fits_a_float(number) => Self::Float,
            _ => Self::Mixed,
        }
    }

    /// Makes `value` what Arrow expects for this type. Returns false if the type cannot hold it.
    fn coerce(&self, value: &mut Value) -> bool {
        match (self, &mut *value) {
            (_, Value::Null)
            | (Self::Bool, Value::Bool(_))
            | (Self::Text | Self::Mixed, Value::String(_)) => true,
            (Self::Integer | Self::LargeInteger, Value::Number(number)) => number.is_i64(),
            (Self::Float, Value::Number(number)) => fits_a_float(number),
            (Self::Mixed, _) => {
                *value = value.to_string().into();
                true
            }
            (Self::List(item_type), Value::Array(items)) => {
                items.iter_mut().all(|item| item_type.coerce(item))
            }
            (Self::Object(field_types), Value::Object(fields)) => {
                fields.iter_mut().all(|(key, field)| {
                    field_types.get(key).is_some_and(|field_type| field_type.coerce(field))
                })
            }
            _ => false,
        }
    }

    fn fields(&self) -> Vec<Field> {
        let Self::Object(field_types) = self else { return Vec::new() };
        let fields = field_types.iter();
        fields.map(|(name, field_type)| Field::new(name, field_type.data_type(), true)).collect()
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Integer | Self::LargeInteger => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Null | Self::Text | Self::Mixed => DataType::Utf8,
            Self::List(item_type) => DataType::new_list(item_type.data_type(), true),
            Self::Object(_) => DataType::Struct(self.fields().into()),
        }
    }
}
