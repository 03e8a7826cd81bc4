//! Bounds the memory that JSON from a client or a server can take.
//!
//! A small value, once parsed, takes about a hundred times the memory of its text. The gateway runs
//! in the supervisor, which has no memory limit, so a limit on a message's length is not enough.

use serde_json::Value;

use crate::framing::strip_byte_order_mark;

/// A generous estimate of the memory of one parsed value, without its text.
const BYTES_PER_VALUE: usize = 256;

/// Why some bytes were not parsed. Each message completes a sentence such as "this message is".
#[derive(Debug, thiserror::Error)]
pub(crate) enum JsonError {
    #[error("made of over {max} values")]
    TooManyValues { max: usize },
    #[error("not JSON: {cause}")]
    Syntax { cause: serde_json::Error },
}

/// Parses JSON, after checking that it has at most `max_values` values.
pub(crate) fn parse(bytes: &[u8], max_values: usize) -> Result<Value, JsonError> {
    if bytes.len() > max_values && count_values(bytes) > max_values {
        return Err(JsonError::TooManyValues { max: max_values });
    }
    serde_json::from_slice(strip_byte_order_mark(bytes))
        .map_err(|cause| JsonError::Syntax { cause })
}

/// Roughly how many bytes of memory a parsed value takes.
pub(crate) fn memory_bytes(value: &Value) -> usize {
    let contents = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(memory_bytes).sum(),
        Value::Object(fields) => {
            fields.iter().map(|(key, field)| key.len() + memory_bytes(field)).sum()
        }
        _ => 0,
    };
    BYTES_PER_VALUE + contents
}

/// Counts values without parsing them. An empty array or object counts twice, so this is an
/// upper bound.
fn count_values(json: &[u8]) -> usize {
    let mut count = 1;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => count += 1,
            _ => {}
        }
    }
    count
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_counted_outside_strings_only() {
        let json = br#"{"a,[": ["\",{\\", 2], "b": null}"#;
        assert!(parse(json, 5).is_ok());
        assert!(matches!(parse(json, 4), Err(JsonError::TooManyValues { max: 4 })));
    }
}
