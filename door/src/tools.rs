//! The door's five tools: how they are described to a client, and the arguments that they take.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fault::{Fault, Result};

const MAX_ARGUMENTS_BYTES: usize = 64 << 10;

/// The `instructions` in the door's handshake, which a client shows to its model.
pub const INSTRUCTIONS: &str = "Read-only access to tables in files. Start with `roots`, then `list` \
and `describe`. A path is ROOT/FOLDER/FILE. Heed `cut_off` and `notes` in an answer.";

/// A call of one of the tools. The variants' and the fields' names are those that a client uses.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum ToolRequest {
    Roots {},
    List { path: String, cursor: Option<String>, limit: Option<usize> },
    Describe { path: String },
    Summarize { path: String, column: String },
    Query { sql: String },
}

#[derive(Debug, thiserror::Error)]
enum ArgumentsError {
    #[error("a call's arguments have at most 64 kB")]
    TooLong,
    #[error("{tool} cannot take these arguments: {cause}")]
    Invalid { tool: String, cause: serde_json::Error },
}

impl ToolRequest {
    pub fn parse(tool: &str, arguments: &Value) -> Result<Self> {
        if arguments.to_string().len() > MAX_ARGUMENTS_BYTES {
            return Err(Fault::blocked(ArgumentsError::TooLong));
        }
        let arguments = if arguments.is_null() { &json!({}) } else { arguments };
        serde_json::from_value(json!({tool: arguments}))
            .map_err(|cause| Fault::failed(ArgumentsError::Invalid { tool: tool.into(), cause }))
    }
}

/// The `tools` of the result for `tools/list`.
pub fn definitions() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let table = text("A file or a folder of files, as ROOT/PATH. * picks among a folder's files.");
    json!([
        tool(
            "roots",
            "Names the roots that hold data, the limits, and what is left of them.",
            json!({}),
            &[]
        ),
        tool(
            "list",
            "Lists the files and folders in one folder, a page at a time.",
            json!({
                "path": text("ROOT or ROOT/FOLDER."),
                "cursor": text("The next_cursor of the page before."),
                "limit": {"type": "integer", "minimum": 1, "description": "The most entries for this page."},
            }),
            &["path"],
        ),
        tool(
            "describe",
            "Gives the size, format, columns and number of rows of a file or a folder.",
            json!({"path": table}),
            &["path"],
        ),
        tool(
            "summarize",
            "Gives a column's counts, range, mean and most common values.",
            json!({"path": table, "column": text("Its name, as describe gives it.")}),
            &["path", "column"],
        ),
        tool(
            "query",
            "Runs one SELECT over Parquet, CSV, TSV or JSON Lines files, in DataFusion's SQL, which is \
             close to PostgreSQL's. A table is a path in single quotes: select * from 'ROOT/people.csv'. \
             A folder is one table, and so is 'ROOT/logs/*.csv'. Names of columns are case-sensitive, and a nested field is value['name']. \
             Answers are limited in size, so filter and aggregate here.",
            json!({"sql": text("One SELECT statement.")}),
            &["sql"],
        ),
    ])
}

fn tool(name: &str, description: &str, properties: Value, required: &[&str]) -> Value {
    json!({
        "name": name,
        "description": description,
        "inputSchema": {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        },
        "annotations": {"readOnlyHint": true, "openWorldHint": false},
    })
}
