//! Encodes events as OpenTelemetry log records, in the JSON form of OTLP.

use std::fmt;
use std::str::FromStr;

use netpolicy::HttpUrl;
use serde_json::{Value, json};

use crate::event::Action;
use crate::reader::EventHeader;

// OpenTelemetry's severities, each as its number and its name.
const INFO: (u8, &str) = (9, "INFO");
const WARN: (u8, &str) = (13, "WARN");

/// The URL of an OTLP/HTTP receiver of logs. Its path ends in `/v1/logs`.
#[derive(Clone)]
pub struct Endpoint(pub HttpUrl);

/// The text is not a URL that logs can be sent to. The message does not quote it, because it may hold
/// a password.
#[derive(Debug, thiserror::Error)]
#[error(
    "expected the URL of an OTLP/HTTP receiver, such as http://localhost:4318, with no password and no query"
)]
pub struct ParseEndpointError;

impl FromStr for Endpoint {
    type Err = ParseEndpointError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url =
            HttpUrl::parse(text).filter(|url| url.query.is_none()).ok_or(ParseEndpointError)?;
        let base = url.path.trim_end_matches('/').trim_end_matches("/v1/logs");
        Ok(Self(HttpUrl { path: format!("{base}/v1/logs"), ..url }))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.without_query())
    }
}

/// Encodes one line of a log as a `LogRecord`.
///
/// The record's body is the line itself, so that the collector's copy of a log can be verified.
/// Each field is also an attribute.
pub fn record(header: &EventHeader, line: &str) -> serde_json::Result<Value> {
    let fields: serde_json::Map<_, _> = serde_json::from_str(line)?;
    let (number, severity) = if header.action == Some(Action::Blocked) { WARN } else { INFO };
    Ok(json!({
        "timeUnixNano": header.time.as_nanosecond().max(0).to_string(),
        "severityNumber": number,
        "severityText": severity,
        "eventName": format!("sandbox.{}", header.kind),
        "body": any_value(line.into()),
        "attributes": key_values(fields.into_iter().map(|(key, value)| (format!("sandbox.{key}"), value))),
    }))
}

/// Builds the body of a request to `/v1/logs`. `machine` is the host name to report.
pub fn request(records: Vec<Value>, machine: &str) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    let resource =
        [("service.name", "sandbox"), ("service.version", version), ("host.name", machine)];
    json!({"resourceLogs": [{
        "resource": {"attributes": key_values(resource.map(|(key, value)| (key.into(), value.into())))},
        "scopeLogs": [{"scope": {"name": "sandbox", "version": version}, "logRecords": records}],
    }]})
}

/// Encodes fields as a list of OTLP's `KeyValue`.
fn key_values(fields: impl IntoIterator<Item = (String, Value)>) -> Value {
    fields.into_iter().map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
}

/// Encodes a value as OTLP's `AnyValue`.
fn any_value(value: Value) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) if number.is_i64() => json!({"intValue": number.to_string()}),
        Value::Number(number) => json!({"doubleValue": number}),
        Value::String(text) => json!({"stringValue": text}),
        Value::Array(items) => {
            json!({"arrayValue": {"values": Value::from_iter(items.into_iter().map(any_value))}})
        }
        Value::Object(fields) => json!({"kvlistValue": {"values": key_values(fields)}}),
    }
}
