//! Encodes the mock model's turn as the streamed events of each provider's API.

use serde_json::{Value, json};

use super::Turn;

/// Anthropic's Messages API.
pub fn messages(turn: Turn) -> Vec<Value> {
    let (block, deltas, reason) = match turn {
        Turn::Call { id, tool, arguments } => (
            json!({"type": "tool_use", "id": id, "name": tool, "input": {}}),
            vec![json!({"type": "input_json_delta", "partial_json": arguments.to_string()})],
            "tool_use",
        ),
        Turn::Say(pieces) => (
            json!({"type": "text", "text": ""}),
            pieces.iter().map(|text| json!({"type": "text_delta", "text": text})).collect(),
            "end_turn",
        ),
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
    events
}

/// OpenAI's Responses API.
pub fn responses(turn: Turn) -> Vec<Value> {
    let (item, pieces) = match turn {
        Turn::Call { id, tool, arguments } => {
            let mut call = json!({
                "type": "function_call", "id": "fc_1", "call_id": id, "name": tool,
                "arguments": arguments.to_string(), "status": "completed",
            });
            if let Some((namespace, name)) = tool.split_once('/') {
                (call["namespace"], call["name"]) = (namespace.into(), name.into());
            }
            (call, Vec::new())
        }
        Turn::Say(pieces) => {
            let content = json!([{"type": "output_text", "text": pieces.concat()}]);
            (
                json!({"type": "message", "id": "msg_1", "role": "assistant", "content": content}),
                pieces,
            )
        }
    };
    let usage = json!({"input_tokens": 1, "output_tokens": 1, "total_tokens": 2});
    let response = json!({"id": "resp_1", "created_at": 1, "model": "stand-in", "usage": usage});
    let mut empty = item.clone();
    empty["content"] = json!([]);
    let mut events = vec![
        json!({"type": "response.created", "response": response}),
        json!({"type": "response.output_item.added", "output_index": 0, "item": empty}),
    ];
    let delta =
        |text| json!({"type": "response.output_text.delta", "item_id": "msg_1", "delta": text});
    events.extend(pieces.iter().map(delta));
    events.extend([
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": response}),
    ]);
    events
}

/// OpenAI's Chat Completions API, which most other providers copy.
pub fn chat(turn: Turn) -> Vec<Value> {
    let (deltas, reason) = match turn {
        Turn::Call { id, tool, arguments } => {
            let function = json!({"name": tool, "arguments": arguments.to_string()});
            let call = json!({"index": 0, "id": id, "type": "function", "function": function});
            (vec![json!({"tool_calls": [call]})], "tool_calls")
        }
        Turn::Say(pieces) => (pieces.iter().map(|text| json!({"content": text})).collect(), "stop"),
    };
    let chunk = |delta, reason: Option<&str>| {
        json!({
            "id": "chat_1", "object": "chat.completion.chunk", "created": 1, "model": "stand-in",
            "choices": [{"index": 0, "delta": delta, "finish_reason": reason}],
        })
    };
    let last = chunk(json!({}), Some(reason));
    deltas.into_iter().map(|delta| chunk(delta, None)).chain([last]).collect()
}

/// A Chat Completions response that is not streamed.
pub fn whole_chat(text: &str) -> Value {
    let message = json!({"role": "assistant", "content": text});
    json!({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]})
}

/// Google's Gemini API.
pub fn gemini(turn: Turn) -> Vec<Value> {
    let parts = match turn {
        Turn::Call { tool, arguments, .. } => {
            vec![json!({"functionCall": {"name": tool, "args": arguments}})]
        }
        Turn::Say(pieces) => pieces.iter().map(|text| json!({"text": text})).collect(),
    };
    let event = |part| json!({"candidates": [{"content": {"role": "model", "parts": [part]}}]});
    let mut events: Vec<_> = parts.iter().map(event).collect();
    events.last_mut().unwrap()["candidates"][0]["finishReason"] = "STOP".into();
    events
}
