//! Stands in for the model APIs. It asks for one tool call that writes `made.txt`, and streams
//! [`REPLY`] once a request shows that the call was made.

use serde_json::{Value, json};

pub const REPLY: &str = "The file is written.";
const COMMAND: &str = "env > env.txt; echo by the agent > made.txt";
const CALL: &str = "call_stand_in_1";

/// The server-sent events for a request's body.
pub fn api(path: &str) -> Option<fn(&str) -> Vec<String>> {
    match path {
        "/v1/messages" => Some(anthropic),
        "/v1/responses" => Some(openai),
        _ => None,
    }
}

fn anthropic(request: &str) -> Vec<String> {
    let calls = request.contains(r#""name":"Bash""#) && !request.contains(CALL);
    let (block, deltas, reason) = if calls {
        let input = json!({"command": COMMAND}).to_string();
        (
            json!({"type": "tool_use", "id": CALL, "name": "Bash", "input": {}}),
            vec![json!({"type": "input_json_delta", "partial_json": input})],
            "tool_use",
        )
    } else {
        let deltas = words().map(|text| json!({"type": "text_delta", "text": text}));
        (json!({"type": "text", "text": ""}), deltas.collect(), "end_turn")
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1});
    let message = json!({
        "id": format!("msg_{reason}"), "type": "message", "role": "assistant", "model": "stand-in",
        "content": [], "usage": usage,
    });
    let mut events = vec![
        json!({"type": "message_start", "message": message}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
    ];
    let delta = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    events.extend(deltas.iter().map(delta));
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ]);
    events.iter().map(framed).collect()
}

fn openai(request: &str) -> Vec<String> {
    let mut events = vec![json!({"type": "response.created", "response": {"id": "resp_1"}})];
    let item = if request.contains(CALL) {
        let message = |content| json!({"type": "message", "id": "msg_1", "role": "assistant", "content": content});
        events.push(json!({"type": "response.output_item.added", "item": message(json!([]))}));
        events.extend(
            words().map(|text| json!({"type": "response.output_text.delta", "delta": text})),
        );
        message(json!([{"type": "output_text", "text": REPLY}]))
    } else {
        let arguments = json!({"cmd": COMMAND}).to_string();
        json!({"type": "function_call", "call_id": CALL, "name": "exec_command", "arguments": arguments})
    };
    events.extend([
        json!({"type": "response.output_item.done", "item": item}),
        json!({"type": "response.completed", "response": {"id": "resp_1"}}),
    ]);
    events.iter().map(framed).collect()
}

fn words() -> impl Iterator<Item = &'static str> {
    REPLY.split_inclusive(' ')
}

fn framed(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())
}
