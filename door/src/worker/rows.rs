//! Rows as JSON, up to the limits of a call.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::arrow::json::writer::{make_encoder, EncoderOptions};
use datafusion::prelude::DataFrame;
use futures::TryStreamExt;
use serde_json::{json, Value};

use crate::fault::Fault;
use crate::ledger::Room;
use crate::rules::Limits;
use super::Answer;
use super::engine::Result;

pub async fn answer(
    frame: DataFrame,
    notes: &[String],
    limits: &Limits,
    room: &Room,
) -> Result<Answer> {
    let too_many =
        limits.for_each_call("rows", "filter or aggregate, or page with order by and offset");
    let ending = |count: usize, cut: Option<&str>| {
        let mut fields = json!({"row_count": count, "truncated": cut.is_some()});
        if let Some(limit) = cut {
            fields["cut_off"] = format!("more rows were cut off at {limit}").into();
        }
        if !notes.is_empty() {
            fields["notes"] = notes.into();
        }
        format!("],{}", &fields.to_string()[1..])
    };
    let reserved = [&too_many, &room.limit].map(|own| ending(limits.rows, Some(own)).len());
    let most = (room.bytes as usize).saturating_sub(reserved[0].max(reserved[1]));
    let mut text =
        format!(r#"{{"columns":{},"rows":["#, columns(frame.schema().fields())).into_bytes();
    let (mut count, mut cut) = (0, None);
    let mut batches = frame.limit(0, Some(limits.rows + 1))?.execute_stream().await?;
    while cut.is_none()
        && let Some(batch) = batches.try_next().await?
    {
        each_row(&batch, |row| {
            if count == limits.rows {
                cut = Some(&*too_many);
            } else if text.len() + row.len() + 1 > most {
                cut = Some(&room.limit);
            } else {
                text.extend((count > 0).then_some(b','));
                text.extend(row);
                count += 1;
            }
            cut.is_none()
        })?;
    }
    if cut.is_some() && count == 0 {
        return Err(room.refusal().into());
    }
    let text = String::from_utf8(text).map_err(Fault::failed)? + &ending(count, cut);
    Ok(Answer { text, rows: Some(count as u64) })
}

/// For a few rows.
pub async fn values(frame: DataFrame) -> Result<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    for batch in frame.collect().await? {
        each_row(&batch, |row| {
            rows.push(serde_json::from_slice(row));
            true
        })?;
    }
    Ok(rows.into_iter().collect::<serde_json::Result<_>>().map_err(Fault::failed)?)
}

pub fn columns(fields: &Fields) -> Value {
    fields
        .iter()
        .map(|own| json!({"name": own.name(), "type": type_name(own.data_type())}))
        .collect()
}

/// As SQL has it, and the same from each format.
pub fn type_name(kind: &DataType) -> String {
    match kind {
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
            let fields =
                fields.iter().map(|own| format!("{} {}", own.name(), type_name(own.data_type())));
            format!("struct({})", Vec::from_iter(fields).join(", "))
        }
        _ if kind.is_integer() => "integer".into(),
        _ if kind.is_floating() => "double".into(),
        _ => kind.to_string().to_lowercase(),
    }
}

/// Gives each as a JSON array, for as long as `take` returns true.
fn each_row(batch: &RecordBatch, mut take: impl FnMut(&[u8]) -> bool) -> Result<()> {
    let options = EncoderOptions::default().with_explicit_nulls(true);
    let pairs = batch.schema_ref().fields().iter().zip(batch.columns());
    let encoders = pairs.map(|(field, column)| make_encoder(field, column, &options));
    let (mut encoders, mut row) =
        (encoders.collect::<std::result::Result<Vec<_>, _>>()?, Vec::new());
    for index in 0..batch.num_rows() {
        row.clear();
        row.push(b'[');
        for (position, encoder) in encoders.iter_mut().enumerate() {
            row.extend((position > 0).then_some(b','));
            if encoder.is_null(index) {
                row.extend(b"null")
            } else {
                encoder.encode(index, &mut row)
            }
        }
        row.push(b']');
        if !take(&row) {
            break;
        }
    }
    Ok(())
}
