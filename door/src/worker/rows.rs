//! Writes a query's rows as JSON, up to the limits of a call.

use std::ops::ControlFlow;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::arrow::json::writer::{EncoderOptions, make_encoder};
use datafusion::error::Result;
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::fault::Fault;
use crate::ledger::Allowance;
use crate::report::Answer;
use crate::rules::Limit;

/// Runs a query, and gives as many whole rows as fit `max_rows` and the allowance.
///
/// The JSON is written as text, row by row, so that its exact length is known all the time.
pub async fn to_answer(
    frame: DataFrame,
    notes: &[String],
    max_rows: usize,
    allowance: &Allowance,
) -> Result<Answer> {
    let row_limit = Limit::Rows(max_rows);
    let trailer_bytes = |limit| trailer(max_rows, Some(limit), notes).len();
    let max_trailer_bytes = trailer_bytes(row_limit).max(trailer_bytes(allowance.limit));
    let max_bytes = (allowance.bytes as usize).saturating_sub(max_trailer_bytes);

    let columns = describe_columns(frame.schema().fields());
    let mut json = format!(r#"{{"columns":{columns},"rows":["#).into_bytes();
    let mut row_count = 0;
    let mut cut_off_by = None;
    // One row more than the limit shows whether any were cut off.
    let mut batches = frame.limit(0, Some(max_rows + 1))?.execute_stream().await?;
    while cut_off_by.is_none()
        && let Some(batch) = batches.try_next().await?
    {
        cut_off_by = for_each_row(&batch, |row| {
            if row_count == max_rows {
                return ControlFlow::Break(row_limit);
            }
            if json.len() + row.len() + 1 > max_bytes {
                return ControlFlow::Break(allowance.limit);
            }
            if row_count > 0 {
                json.push(b',');
            }
            json.extend_from_slice(row);
            row_count += 1;
            ControlFlow::Continue(())
        })?;
    }
    if cut_off_by.is_some() && row_count == 0 {
        return Err(allowance.refusal().into());
    }
    let json =
        String::from_utf8(json).map_err(Fault::failed)? + &trailer(row_count, cut_off_by, notes);
    Ok(Answer { json, rows: Some(row_count as u64) })
}

/// The text that follows an answer's last row: it closes the list, and has the remaining fields.
fn trailer(row_count: usize, cut_off_by: Option<Limit>, notes: &[String]) -> String {
    let mut fields = json!({"row_count": row_count, "truncated": cut_off_by.is_some()});
    if let Some(limit) = cut_off_by {
        fields["cut_off"] = format!("more rows were cut off at {limit}").into();
    }
    if !notes.is_empty() {
        fields["notes"] = notes.into();
    }
    let without_opening_brace = &fields.to_string()[1..];
    format!("],{without_opening_brace}")
}

/// Runs a query, and returns all of its rows. No limit applies, so the query must have only a few.
pub async fn to_values(frame: DataFrame) -> Result<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    for batch in frame.collect().await? {
        let failure = for_each_row(&batch, |row| match serde_json::from_slice(row) {
            Ok(values) => {
                rows.push(values);
                ControlFlow::Continue(())
            }
            Err(error) => ControlFlow::Break(error),
        })?;
        if let Some(error) = failure {
            return Err(Fault::failed(error).into());
        }
    }
    Ok(rows)
}

/// The `columns` of an answer.
pub fn describe_columns(fields: &Fields) -> Value {
    let fields = fields.iter();
    fields
        .map(|field| json!({"name": field.name(), "type": type_name(field.data_type())}))
        .collect()
}

/// A type's name in SQL. Arrow has several types for text or for integers, which all get one name,
/// so that a column is described the same in every file format.
pub fn type_name(data_type: &DataType) -> String {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "text".into(),
        DataType::Binary
        | DataType::LargeBinary
        | DataType::BinaryView
        | DataType::FixedSizeBinary(_) => "binary".into(),
        DataType::Date32 | DataType::Date64 => "date".into(),
        DataType::Timestamp(_, None) => "timestamp".into(),
        DataType::Timestamp(..) => "timestamp with time zone".into(),
        DataType::Decimal128(_, 0) => "integer".into(),
        DataType::Decimal128(digits, scale) => format!("decimal({digits}, {scale})"),
        DataType::Dictionary(_, values) => type_name(values),
        DataType::List(item) | DataType::LargeList(item) => {
            format!("{}[]", type_name(item.data_type()))
        }
        DataType::Struct(fields) => {
            let fields = fields
                .iter()
                .map(|field| format!("{} {}", field.name(), type_name(field.data_type())));
            format!("struct({})", Vec::from_iter(fields).join(", "))
        }
        _ if data_type.is_integer() => "integer".into(),
        _ if data_type.is_floating() => "double".into(),
        _ => data_type.to_string().to_lowercase(),
    }
}

/// Calls `visit` with each row as a JSON array. If `visit` breaks, returns the value that it gave.
fn for_each_row<B>(
    batch: &RecordBatch,
    mut visit: impl FnMut(&[u8]) -> ControlFlow<B>,
) -> Result<Option<B>> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let mut encoders = Vec::new();
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        encoders.push(make_encoder(field, column, &options)?);
    }
    let mut row = Vec::new();
    for index in 0..batch.num_rows() {
        row.clear();
        row.push(b'[');
        for (position, encoder) in encoders.iter_mut().enumerate() {
            if position > 0 {
                row.push(b',');
            }
            if encoder.is_null(index) {
                row.extend(b"null");
            } else {
                encoder.encode(index, &mut row);
            }
        }
        row.push(b']');
        if let ControlFlow::Break(value) = visit(&row) {
            return Ok(Some(value));
        }
    }
    Ok(None)
}
