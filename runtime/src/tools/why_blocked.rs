//! `why_blocked`: what this run's log has as Blocked, and what can be done about each.

use std::sync::Arc;

use approvals::RunContext;
use gateway::{BoxFuture, BuiltinTool};
use lens::{Actor, Body, Need};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arguments::arguments_of;

const MOST_OF_A_KIND: usize = 10;
/// In characters.
const LONGEST_SUBJECT: usize = 300;

pub struct WhyBlocked {
    pub context: Arc<RunContext>,
    pub may_ask: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Arguments {
    about: Option<String>,
}

#[derive(PartialEq, Serialize)]
struct Explanation {
    kind: &'static str,
    what: String,
    reason: String,
    /// For `request_host`.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<String>,
    remedy: String,
}

impl BuiltinTool for WhyBlocked {
    fn definition(&self) -> Value {
        json!({
            "name": "why_blocked",
            "description": "You run in a sandbox. This lists the network calls, tool calls and files that it has \
                blocked, newest first, each with the reason and the remedy. Use it after a 403, a reset connection \
                or a file that cannot be written.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "about": {"type": "string", "description": "Only what holds this text, such as a host or a path."},
                },
                "additionalProperties": false,
            },
            "annotations": {"readOnlyHint": true},
        })
    }

    fn call(&self, arguments: Value, _: Actor) -> BoxFuture<'_, Result<Value, String>> {
        Box::pin(async move { Ok(self.explain_all(arguments_of(arguments)?)) })
    }
}

impl WhyBlocked {
    fn explain_all(&self, Arguments { about }: Arguments) -> Value {
        let (about, mut blocked) = (about.unwrap_or_default().to_lowercase(), Vec::new());
        let latest = self.context.journal.latest_blocked().into_iter();
        for mut own in latest.filter_map(|body| self.explain(body)) {
            let is_wanted = own.what.to_lowercase().contains(&about);
            own.what = own.what.chars().take(LONGEST_SUBJECT).collect();
            let alike = blocked.iter().filter(|other: &&Explanation| other.kind == own.kind);
            if is_wanted && alike.count() < MOST_OF_A_KIND && !blocked.contains(&own) {
                blocked.push(own);
            }
        }
        match blocked.is_empty() {
            true => json!({
                "blocked": [],
                "note": "Nothing like that was blocked lately. A file outside the project may be invisible \
                    in here, which the log shows only if the user has set files = \"all\" under [lens].",
            }),
            false => json!({"blocked": blocked}),
        }
    }

    fn explain(&self, body: Body) -> Option<Explanation> {
        let final_word = || "You cannot change this. Tell the user, if it matters.".to_owned();
        let grant = |needs| match needs {
            Some(Need::Read) => "The user can start the sandbox again with --read PATH.".into(),
            Some(Need::Write) => "The user can start the sandbox again with --write PATH.".into(),
            _ => final_word(),
        };
        let (kind, what, reason, host, remedy) = match body {
            Body::Network(call) => {
                let remedy = call.suggestion.as_ref().map_or_else(final_word, |rule| {
                    let command = format!(
                        "{} {}",
                        self.context.allow_command,
                        common::text::shell_words(&[rule])
                    );
                    let ask = if self.may_ask {
                        "Unless the user has refused it, call request_host. "
                    } else {
                        ""
                    };
                    format!("{ask}Outside the sandbox, the user can run: {command}")
                });
                ("network", approvals::describe(&call), call.reason, call.suggestion, remedy)
            }
            Body::Tool(call) => (
                "tool",
                format!("{} of {}", call.tool, call.server),
                call.reason,
                None,
                final_word(),
            ),
            Body::File(file) => {
                ("file", format!("{} {}", file.op, file.path), file.reason, None, grant(file.needs))
            }
            Body::Process(own) => ("program", own.path, own.reason, None, grant(own.needs)),
            _ => return None,
        };
        Some(Explanation { kind, what, reason: reason?, host, remedy })
    }
}
