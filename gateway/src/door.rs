//! The data door's two extensions to MCP: it has its own say on each call, and it reports what it
//! has read. [`common::door`] defines both.

use common::door::{ADMIT, RECORD_KEY};
use common::mcp::{Answer, object};
use lens::{Actor, Outcome};
use serde_json::{Value, json};

use crate::upstream::{Upstream, UpstreamError};

/// Why the door does not admit a call.
#[derive(Debug, thiserror::Error)]
pub(crate) enum DoorRefusal {
    /// The door's rules or limits forbid the call. The door is another program, and sends text.
    #[error("{reason}")]
    Blocked { reason: String },
    #[error("the door has failed: {cause}")]
    Failed { cause: UpstreamError },
    #[error("the door gives no verdict")]
    NoVerdict,
}

/// What the door says about a call that it has answered.
pub(crate) enum DoorRecord {
    /// What the door has read and returned, without the rows themselves.
    Finished(Outcome),
    /// The door had admitted the call, and then a rule or a limit stopped it.
    Blocked { reason: String },
}

/// Asks the door whether it would admit a call. The door counts the call, and reads no data.
pub(crate) async fn admit(
    door: &Upstream,
    tool: &str,
    arguments: &Value,
    caller: &Actor,
) -> Result<(), DoorRefusal> {
    let params = object(json!({"name": tool, "arguments": arguments}));
    let answer = door.request(ADMIT, params, caller, None).await;
    let answer = answer.map_err(|cause| DoorRefusal::Failed { cause })?;
    match answer.ok().and_then(|mut result| result.remove("blocked")) {
        Some(Value::Null) => Ok(()),
        Some(Value::String(reason)) => Err(DoorRefusal::Blocked { reason }),
        _ => Err(DoorRefusal::NoVerdict),
    }
}

/// Removes the door's record from an answer. The record is for the log, and the agent must not see
/// it: for example, it tells a hidden column from a missing one.
pub(crate) fn take_record(answer: &mut Answer) -> Option<DoorRecord> {
    let mut meta = answer.as_mut().ok()?.remove("_meta")?;
    let record = meta.get_mut(RECORD_KEY)?;
    if let Some(reason) = record["blocked"].as_str() {
        return Some(DoorRecord::Blocked { reason: reason.into() });
    }
    serde_json::from_value(record.get_mut("outcome")?.take()).ok().map(DoorRecord::Finished)
}
