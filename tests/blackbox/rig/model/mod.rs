//! A mock of a language model's API, against which the tests run real agents.
//!
//! The mock asks the agent for one shell command, which writes `made.txt`. Once a request shows
//! that the command was run, it streams [`REPLY`]. Aider has no tools, so it gets an edit as text.
//!
//! A prompt can ask for other tool calls with `[call NAME]`. The mock then makes those calls in
//! order, whether or not the agent has offered the tools. With `[shell TEXT]` it asks for another shell
//! command, which has no quotes or brackets.

mod wire;

use serde_json::{Value, json};

/// The mock's final answer.
pub const REPLY: &str = "The file is written.";
const COMMAND: &str = "env > env.txt; echo by the agent > made.txt";
/// The same change as [`COMMAND`] makes to `made.txt`, in Aider's edit format.
const EDIT: &str = "made.txt\n```\n<<<<<<< SEARCH\n=======\nby the agent\n>>>>>>> REPLACE\n```\n\n";

/// What the model does next: it calls a tool, or streams text in these pieces.
enum Turn {
    Call { id: String, tool: String, arguments: Value },
    Say(Vec<&'static str>),
}

/// If `path` belongs to a model's API, returns the function that answers there. That function takes
/// the request's body, and returns the response's content type and pieces.
pub fn api(path: &str) -> Option<impl Fn(&str) -> (&'static str, Vec<String>) + use<>> {
    let is_chat = path.ends_with("/chat/completions");
    let events = match path {
        _ if is_chat => wire::chat,
        _ if path.ends_with("/v1/messages") => wire::messages,
        _ if path.ends_with("/v1/responses") => wire::responses,
        _ if path.ends_with(":streamGenerateContent") => wire::gemini,
        _ => return None,
    };
    Some(move |request: &str| match is_chat && !is_streamed(request) {
        true => ("application/json", vec![wire::whole_chat(REPLY).to_string()]),
        false => ("text/event-stream", events(turn(request)).iter().map(framed).collect()),
    })
}

/// The mock keeps no state. Each request holds the whole conversation, and so shows the calls so far.
fn turn(request: &str) -> Turn {
    let requested_tools =
        request.split("[call ").skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    let has_tools = ["input_schema", "parameters"].iter().any(|key| request.contains(key));
    let mut requested_tools = requested_tools.filter(|_| has_tools).peekable();
    if requested_tools.peek().is_some() {
        let call_id = |tool: &str| format!("stand_in_for_{}", tool.replace('/', "_"));
        let key = |tool: &str| if tool.ends_with("why_blocked") { "about" } else { "text" };
        return match requested_tools.find(|tool| !request.contains(&call_id(tool))) {
            Some(tool) => Turn::Call {
                id: call_id(tool),
                tool: tool.into(),
                arguments: json!({key(tool): call_id(tool)}),
            },
            None => Turn::Say(vec![REPLY]),
        };
    }
    let shells = [
        ("Bash", "command"),
        ("bash", "command"),
        ("exec_command", "cmd"),
        ("run_shell_command", "command"),
    ];
    let offered = |(tool, _): &(&str, _)| request.contains(&format!(r#""name":"{tool}""#));
    let asked = request.split_once("[shell ").and_then(|(_, rest)| Some(rest.split_once(']')?.0));
    let command = asked.map_or(COMMAND.into(), |command| format!("{command} && true"));
    match shells.into_iter().find(offered) {
        Some((tool, key)) if !request.contains(&command) => Turn::Call {
            id: "call_stand_in_1".into(),
            tool: tool.into(),
            arguments: json!({key: command}),
        },
        _ => {
            let edit = request.contains("*SEARCH/REPLACE block*").then_some(EDIT);
            Turn::Say(edit.into_iter().chain(REPLY.split_inclusive(' ')).collect())
        }
    }
}

fn is_streamed(request: &str) -> bool {
    serde_json::from_str::<Value>(request).is_ok_and(|request| request["stream"] == true)
}

/// The event in the format of server-sent events.
fn framed(event: &Value) -> String {
    let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {event}\n\n", name.unwrap_or_default())
}
