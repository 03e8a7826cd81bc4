//! The built-in tool `why_blocked`, which tells an agent what was blocked lately, and what can be
//! done about it.

use std::sync::Arc;

use approvals::RunContext;
use gateway::{BoxError, BoxFuture, BuiltinTool};
use lens::{Actor, Body, Need};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::arguments::parse_arguments;

const MAX_PER_KIND: usize = 10;
const MAX_SUBJECT_CHARS: usize = 300;

pub struct WhyBlocked {
    pub context: Arc<RunContext>,
    /// Whether `request_host` can reach the user. It cannot in an unattended run.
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
    /// The rule to pass to `request_host`.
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

    fn call(&self, arguments: Value, _: Actor) -> BoxFuture<'_, Result<Value, BoxError>> {
        Box::pin(async move { Ok(self.explain_all(parse_arguments(arguments)?)) })
    }
}

impl WhyBlocked {
    fn explain_all(&self, Arguments { about }: Arguments) -> Value {
        let (about, mut blocked) = (about.unwrap_or_default().to_lowercase(), Vec::new());
        let latest = self.context.journal.latest_blocked().into_iter();
        for mut explanation in latest.filter_map(|body| self.explain(body)) {
            let is_wanted = explanation.what.to_lowercase().contains(&about);
            explanation.what = explanation.what.chars().take(MAX_SUBJECT_CHARS).collect();
            let same_kind =
                blocked.iter().filter(|other: &&Explanation| other.kind == explanation.kind);
            if is_wanted && same_kind.count() < MAX_PER_KIND && !blocked.contains(&explanation) {
                blocked.push(explanation);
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
        let no_remedy = || "You cannot change this. Tell the user, if it matters.".to_owned();
        let grant = |needs| match needs {
            Some(Need::Read) => "The user can start the sandbox again with --read PATH.".into(),
            Some(Need::Write) => "The user can start the sandbox again with --write PATH.".into(),
            _ => no_remedy(),
        };
        let (kind, what, reason, host, remedy) = match body {
            Body::Network(call) => {
                let remedy = call.suggestion.as_ref().map_or_else(no_remedy, |rule| {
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
                let remedy = match (&call.hint, &call.suggestion) {
                    (Some(hint), Some(_)) => format!("{remedy}\nAlso tell the user: {hint}"),
                    (Some(hint), None) => format!("Tell the user: {hint}"),
                    (None, _) => remedy,
                };
                ("network", approvals::describe_call(&call), call.reason, call.suggestion, remedy)
            }
            Body::Tool(call) => (
                "tool",
                format!("{} of {}", call.tool, call.server),
                call.reason,
                None,
                no_remedy(),
            ),
            Body::File(file) => {
                ("file", format!("{} {}", file.op, file.path), file.reason, None, grant(file.needs))
            }
            Body::Process(process) => {
                ("program", process.path, process.reason, None, grant(process.needs))
            }
            _ => return None,
        };
        Some(Explanation { kind, what, reason: reason?, host, remedy })
    }
}
