//! The five tools: what a client is told of them, and what it may ask.

use serde::{Deserialize, Serialize};
use serde_json::{json, Value};

use crate::fault::{Fault, Result};

const LONGEST_ARGUMENTS: usize = 64 << 10;

pub const INSTRUCTIONS: &str = "Read-only access to tables in files. Start with `roots`, then `list` \
and `describe`. A path is ROOT/FOLDER/FILE. Heed `cut_off` and `notes` in an answer.";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
pub enum Question {
    Roots {},
    List { path: String, cursor: Option<String>, limit: Option<usize> },
    Describe { path: String },
    Summarize { path: String, column: String },
    Query { sql: String },
}

impl Question {
    pub fn parse(tool: &str, arguments: &Value) -> Result<Self> {
        if arguments.to_string().len() > LONGEST_ARGUMENTS {
            return Err(Fault::blocked("a call's arguments have at most 64 kB"));
        }
        let arguments = if arguments.is_null() { &json!({}) } else { arguments };
        serde_json::from_value(json!({tool: arguments}))
            .map_err(|error| Fault::failed(format!("{tool} cannot take these arguments: {error}")))
    }
}

pub fn definitions() -> Value {
    let text = |about: &str| json!({"type": "string", "description": about});
    let table = text("A file or a folder of files, as ROOT/PATH. * picks among a folder's files.");
    let tool = |name: &str, about: &str, properties: Value, required: &[&str]| {
        json!({
            "name": name,
            "description": about,
            "inputSchema": {"type": "object", "properties": properties, "required": required, "additionalProperties": false},
            "annotations": {"readOnlyHint": true, "openWorldHint": false},
        })
    };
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
