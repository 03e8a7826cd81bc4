//! Events as OpenTelemetry log records, in the JSON encoding of OTLP.

use std::fmt;
use std::str::FromStr;

use netpolicy::HttpUrl;
use serde_json::{Value, json};

use crate::{Action, EventHeader};

const INFO: (u8, &str) = (9, "INFO");
const WARN: (u8, &str) = (13, "WARN");

/// The URL of an OTLP/HTTP receiver of logs. Its path ends in `/v1/logs`.
#[derive(Clone)]
pub struct Endpoint(pub HttpUrl);

impl FromStr for Endpoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = HttpUrl::parse(text).filter(|url| url.query.is_none()).ok_or(
            "expected the URL of an OTLP/HTTP receiver, such as http://localhost:4318, with no password and no query",
        )?;
        let base = url.path.trim_end_matches('/').trim_end_matches("/v1/logs");
        Ok(Self(HttpUrl { path: format!("{base}/v1/logs"), ..url }))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.without_query())
    }
}

/// The body is the log's own line, so that a copy at the collector can be verified. Each field is
/// an attribute too.
pub fn record(glance: &EventHeader, line: &str) -> serde_json::Result<Value> {
    let fields: serde_json::Map<_, _> = serde_json::from_str(line)?;
    let (number, severity) = if glance.action == Some(Action::Blocked) { WARN } else { INFO };
    Ok(json!({
        "timeUnixNano": glance.time.as_nanosecond().max(0).to_string(),
        "severityNumber": number,
        "severityText": severity,
        "eventName": format!("sandbox.{}", glance.kind),
        "body": any(line.into()),
        "attributes": pairs(fields.into_iter().map(|(key, value)| (format!("sandbox.{key}"), value))),
    }))
}

/// The body of a request to `/v1/logs`.
pub fn request(records: Vec<Value>, machine: &str) -> Value {
    let version = env!("CARGO_PKG_VERSION");
    let resource =
        [("service.name", "sandbox"), ("service.version", version), ("host.name", machine)];
    json!({"resourceLogs": [{
        "resource": {"attributes": pairs(resource.map(|(key, value)| (key.into(), value.into())))},
        "scopeLogs": [{"scope": {"name": "sandbox", "version": version}, "logRecords": records}],
    }]})
}

fn pairs(fields: impl IntoIterator<Item = (String, Value)>) -> Value {
    fields.into_iter().map(|(key, value)| json!({"key": key, "value": any(value)})).collect()
}

fn any(value: Value) -> Value {
    match value {
        Value::Null => json!({}),
        Value::Bool(flag) => json!({"boolValue": flag}),
        Value::Number(number) if number.is_i64() => json!({"intValue": number.to_string()}),
        Value::Number(number) => json!({"doubleValue": number}),
        Value::String(text) => json!({"stringValue": text}),
        Value::Array(items) => {
            json!({"arrayValue": {"values": Value::from_iter(items.into_iter().map(any))}})
        }
        Value::Object(fields) => json!({"kvlistValue": {"values": pairs(fields)}}),
    }
}
