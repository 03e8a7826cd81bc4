//! Repeats a tool's arguments in `Mcp-Param-*` headers.
//!
//! In the current revision, a tool's schema can mark a property with `x-mcp-header`. The server
//! then expects that argument in a header too. The agent's own headers are never forwarded, so the
//! gateway reads the schemas and builds these headers itself.

use std::collections::HashMap;
use std::sync::Mutex;

use common::lock;
use serde_json::Value;

use crate::protocol::encode_header;

/// Past this many, all tools are forgotten, so that a server cannot fill the memory with new names.
const MAX_TOOLS: usize = 10_000;

/// The marked properties of each tool that the server has listed, by the tool's name.
#[derive(Default)]
pub(super) struct ParamHeaders(Mutex<HashMap<String, Vec<MarkedProperty>>>);

struct MarkedProperty {
    /// The header's name, without `mcp-param-`.
    header: String,
    /// The JSON pointer to the property within a call's arguments.
    pointer: String,
}

impl ParamHeaders {
    /// Reads the schemas in the `tools` of a `tools/list` result.
    pub fn learn(&self, tools: &Value) {
        let mut known = lock(&self.0);
        if known.len() > MAX_TOOLS {
            known.clear();
        }
        for tool in tools.as_array().into_iter().flatten() {
            if let Some(name) = tool["name"].as_str() {
                let mut marked = Vec::new();
                find_marked(&tool["inputSchema"], "", &mut marked);
                known.insert(name.into(), marked);
            }
        }
    }

    pub fn knows(&self, tool: &str) -> bool {
        lock(&self.0).contains_key(tool)
    }

    /// The names and values of the headers for a call of `tool`.
    pub fn for_call(&self, tool: &str, arguments: &Value) -> Vec<(String, String)> {
        let to_header = |property: &MarkedProperty| {
            let text = match arguments.pointer(&property.pointer)? {
                Value::String(text) => encode_header(text),
                value @ (Value::Bool(_) | Value::Number(_)) => value.to_string(),
                _ => return None,
            };
            Some((format!("mcp-param-{}", property.header), text))
        };
        lock(&self.0).get(tool).into_iter().flatten().filter_map(to_header).collect()
    }
}

fn find_marked(schema: &Value, parent: &str, marked: &mut Vec<MarkedProperty>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let pointer = format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"));
        if let Some(header) = property["x-mcp-header"].as_str() {
            marked.push(MarkedProperty { header: header.into(), pointer: pointer.clone() });
        }
        find_marked(property, &pointer, marked);
    }
}
