//! The arguments that a tool's schema wants repeated in headers, with `x-mcp-header`.

use std::collections::HashMap;
use std::sync::Mutex;

use common::lock;
use serde_json::Value;

use crate::protocol::encode_header;

const MOST_TOOLS: usize = 10_000;

/// For each tool, the names of its headers and their arguments' JSON pointers.
#[derive(Default)]
pub(super) struct Mirrors(Mutex<HashMap<String, Vec<(String, String)>>>);

impl Mirrors {
    pub fn learn(&self, tools: &Value) {
        let mut known = lock(&self.0);
        if known.len() > MOST_TOOLS {
            known.clear();
        }
        for tool in tools.as_array().into_iter().flatten() {
            let mut found = Vec::new();
            search(&tool["inputSchema"], "", &mut found);
            known.extend(tool["name"].as_str().map(|name| (name.into(), found)));
        }
    }

    pub fn knows(&self, tool: &str) -> bool {
        lock(&self.0).contains_key(tool)
    }

    pub fn headers(&self, tool: &str, arguments: &Value) -> Vec<(String, String)> {
        let header = |(name, pointer): &(String, String)| {
            let text = match arguments.pointer(pointer)? {
                Value::String(text) => encode_header(text),
                value @ (Value::Bool(_) | Value::Number(_)) => value.to_string(),
                _ => return None,
            };
            Some((format!("mcp-param-{name}"), text))
        };
        lock(&self.0).get(tool).into_iter().flatten().filter_map(header).collect()
    }
}

fn search(schema: &Value, pointer: &str, found: &mut Vec<(String, String)>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
        found.extend(property["x-mcp-header"].as_str().map(|name| (name.into(), pointer.clone())));
        search(property, &pointer, found);
    }
}
