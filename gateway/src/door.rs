//! What sets the data door apart from other servers: it decides on calls too, and says what it read.

use common::door::{ADMIT, RECORD_KEY};
use common::mcp::{Answer, object};
use lens::{Actor, Outcome};
use serde_json::{Value, json};

use crate::upstream::Upstream;

/// The error is the `reason` of the Blocked event.
pub(crate) async fn admit(
    door: &Upstream,
    tool: &str,
    arguments: &Value,
    caller: &Actor,
) -> Result<(), String> {
    let params = object(json!({"name": tool, "arguments": arguments}));
    let answer = door.request(ADMIT, params, caller, None).await;
    let verdict = answer.map_err(|cause| format!("the door has failed: {cause}"))?;
    match verdict.ok().and_then(|mut own| own.remove("blocked")) {
        Some(Value::Null) => Ok(()),
        Some(Value::String(reason)) => Err(reason),
        _ => Err("the door gives no verdict".into()),
    }
}

/// Takes out of an answer what is for the log alone: how the call went, or why it was stopped.
pub(crate) fn take_record(answer: &mut Answer) -> Option<Result<Outcome, String>> {
    let mut meta = answer.as_mut().ok()?.remove("_meta")?;
    let record = meta.get_mut(RECORD_KEY)?;
    match record["blocked"].as_str() {
        Some(reason) => Some(Err(reason.into())),
        None => serde_json::from_value(record.get_mut("outcome")?.take()).ok().map(Ok),
    }
}
