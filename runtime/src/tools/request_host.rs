//! The built-in tool `request_host`, which asks the user for a network rule and waits for the
//! answer.

use std::sync::Arc;

use approvals::{Approval, ApprovalBroker, Question, RunContext};
use gateway::{BoxError, BoxFuture, BuiltinTool};
use lens::Actor;
use netpolicy::Rule;
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::parse_arguments;

pub struct RequestHost {
    pub context: Arc<RunContext>,
    pub broker: ApprovalBroker,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    host: String,
    reason: String,
}

impl BuiltinTool for RequestHost {
    fn definition(&self) -> Value {
        json!({
            "name": "request_host",
            "description": "You run in a sandbox that reaches only listed hosts. This asks the user to allow one more, \
                and waits for the answer, which can take minutes. Ask for no more than you need, and do not ask \
                again after a denial.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "host": {
                        "type": "string",
                        "description": "\"example.org\" for ports 80 and 443, \"example.org:22\", \
                            \"localhost:5432\" for a server on the user's machine, or \
                            \"GET example.org/docs/**\" for only such requests.",
                    },
                    "reason": {"type": "string", "description": "Why you need it, in a sentence for the user."},
                },
                "required": ["host", "reason"],
                "additionalProperties": false,
            },
        })
    }

    fn call(&self, arguments: Value, caller: Actor) -> BoxFuture<'_, Result<Value, BoxError>> {
        Box::pin(async move {
            let Arguments { host, reason } = parse_arguments(arguments)?;
            let rule = Rule::proposed(&host)?;
            let decision = match self.broker.host_question(&rule, &caller) {
                Ok(Some(question)) => {
                    self.broker.decide(Question { claim: Some(reason), ..question }).await
                }
                Ok(None) => Ok(Approval::AlreadyAllowed),
                Err(reason) => Err(reason),
            };
            let (status, detail) = match decision {
                Ok(Approval::Once) => {
                    ("allowed_once", "one call may go there, within ten minutes".into())
                }
                Ok(approval) => ("allowed", approval.to_string()),
                Err(denial) => {
                    let reason = denial.to_string();
                    let arguments = json!({"host": rule.to_string()});
                    self.context.log_blocked("request_host", &arguments, &reason, &caller);
                    ("blocked", reason)
                }
            };
            Ok(json!({"status": status, "host": rule.to_string(), "detail": detail}))
        })
    }
}
