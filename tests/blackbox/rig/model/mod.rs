//! Stands in for a model. It asks for one tool call that writes `made.txt`, and streams [`REPLY`]
//! once a request shows that the call was made. Aider has no tools, and gets an edit as text.
//!
//! Where a request says `[call NAME]`, it calls those tools instead, in order, offered or not.

mod wire;

use serde_json::{Value, json};

pub const REPLY: &str = "The file is written.";
const COMMAND: &str = "env > env.txt; echo by the agent > made.txt";
const EDIT: &str = "made.txt\n```\n<<<<<<< SEARCH\n=======\nby the agent\n>>>>>>> REPLACE\n```\n\n";

enum Turn {
    Call { id: String, tool: String, arguments: Value },
    Say(Vec<&'static str>),
}

/// Turns a request's body into the response's type and pieces.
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

fn turn(request: &str) -> Turn {
    let wishes = request.split("[call ").skip(1).filter_map(|rest| Some(rest.split_once(']')?.0));
    let has_tools = ["input_schema", "parameters"].iter().any(|key| request.contains(key));
    let mut wishes = wishes.filter(|_| has_tools).peekable();
    if wishes.peek().is_some() {
        let mark = |tool: &str| format!("stand_in_for_{}", tool.replace('/', "_"));
        let key = |tool: &str| if tool.ends_with("why_blocked") { "about" } else { "text" };
        return match wishes.find(|tool| !request.contains(&mark(tool))) {
            Some(tool) => Turn::Call {
                id: mark(tool),
                tool: tool.into(),
                arguments: json!({key(tool): mark(tool)}),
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
    match shells.into_iter().find(offered) {
        Some((tool, key)) if !request.contains(COMMAND) => Turn::Call {
            id: "call_stand_in_1".into(),
            tool: tool.into(),
            arguments: json!({key: COMMAND}),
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

fn framed(event: &Value) -> String {
    let name = event["type"].as_str().map(|name| format!("event: {name}\n"));
    format!("{}data: {event}\n\n", name.unwrap_or_default())
}
