//! Checks a tool's call against the rules, and carries it out.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use serde_json::{Value, json};

use super::engine::{self, Engine};
use super::summarize::{self, summarize};
use super::{rows, sql};
use crate::fault::{Fault, Result};
use crate::ledger::Allowance;
use crate::report::Answer;
use crate::rules::{AllowedPath, Limit, Rules};
use crate::store::{self, Entry, GuardedStore};
use crate::table::{self, Files, Format, Inference, Selection, SelectionError, Table};
use crate::tools::ToolRequest;

/// `describe` reads text files to their end, to count their rows, only up to this total size.
const MAX_COUNTED_BYTES: u64 = 256_000_000;

/// A call that has passed every check that needs no data to be read.
pub enum Task {
    List { folder: AllowedPath, cursor: String, page_len: usize },
    Describe(Selection),
    Summarize { table: Selection, column: String },
    Query(Box<sql::Query>),
}

#[derive(Debug, thiserror::Error)]
enum TaskError {
    #[error("roots needs no worker")]
    Roots,
    #[error("limit is 1 or more")]
    ZeroLimit,
    #[error("it is a file: use describe")]
    NotAFolder,
}

/// A table that a query uses.
struct NamedTable<'a> {
    /// What the SQL calls the table.
    name: &'a str,
    files: Files,
    table: Table,
}

impl Task {
    pub fn check(rules: &Rules, request: ToolRequest) -> Result<Self> {
        let task = match request {
            ToolRequest::Roots {} => return Err(Fault::failed(TaskError::Roots)),
            ToolRequest::List { limit: Some(0), .. } => {
                return Err(Fault::failed(TaskError::ZeroLimit));
            }
            ToolRequest::List { path, cursor, limit } => Self::List {
                folder: rules.admit(&path)?,
                cursor: cursor.unwrap_or_default(),
                page_len: rules.limits.objects.min(limit.unwrap_or(usize::MAX)),
            },
            ToolRequest::Describe { path } => Self::Describe(Selection::new(rules, &path)?),
            ToolRequest::Summarize { path, column } => {
                Self::Summarize { table: Selection::new(rules, &path)?, column }
            }
            ToolRequest::Query { sql } => Self::Query(sql::check(rules, &sql)?.into()),
        };
        for path in task.paths() {
            store::check_local_path(rules, path)?;
        }
        Ok(task)
    }

    pub async fn answer(&self, store: &Arc<GuardedStore>, allowance: &Allowance) -> Result<Answer> {
        let limits = &store.rules.limits;
        match self {
            Self::List { folder, cursor, page_len } => {
                Ok(list(store, folder, cursor, *page_len).await?.into())
            }
            Self::Describe(table) => Ok(describe(store, table).await?.into()),
            Self::Summarize { table, column } => {
                let run = async |engine: &Engine, notes| {
                    summarize(engine, column, notes, limits.rows).await
                };
                Ok(with_tables(store, [(summarize::TABLE_NAME, table)], run).await?.into())
            }
            Self::Query(query) => {
                let run = async |engine: &Engine, notes: Vec<_>| {
                    let frame = engine.plan_untrusted(query.statement.clone()).await?;
                    rows::to_answer(frame, &notes, limits.rows, allowance).await
                };
                let tables = query.tables.iter().map(|(name, table)| (name.as_str(), table));
                with_tables(store, tables, run).await
            }
        }
    }

    fn paths(&self) -> Vec<&AllowedPath> {
        match self {
            Self::List { folder, .. } => vec![folder],
            Self::Describe(table) | Self::Summarize { table, .. } => vec![&table.path],
            Self::Query(query) => query.tables.iter().map(|(_, table)| &table.path).collect(),
        }
    }
}

/// Opens the tables, and calls `run` with an engine that has them, and with their notes.
///
/// The columns of text files are first inferred from the files' start, which can mislead. So if
/// `run` fails, they are inferred from the whole files, and `run` is called once more.
async fn with_tables<'a, T>(
    store: &Arc<GuardedStore>,
    selections: impl IntoIterator<Item = (&'a str, &'a Selection)>,
    run: impl AsyncFn(&Engine, Vec<String>) -> Result<T, DataFusionError>,
) -> Result<T> {
    let mut tables = Vec::new();
    for (name, selection) in selections {
        let files = selection.files(store).await?;
        let table = table::open(store, &files, Inference::FromStart).await?;
        tables.push(NamedTable { name, files, table });
    }
    let is_guessed = |named: &NamedTable<'_>| named.table.row_count.is_none();
    match run_on_new_engine(&store.rules, &tables, &run).await {
        Err(fault) if !fault.is_blocked() && tables.iter().any(is_guessed) => {}
        result => return result,
    }
    for named in tables.iter_mut().filter(|named| is_guessed(named)) {
        named.table = table::open(store, &named.files, Inference::FromWhole).await?;
    }
    run_on_new_engine(&store.rules, &tables, &run).await
}

async fn run_on_new_engine<T>(
    rules: &Rules,
    tables: &[NamedTable<'_>],
    run: &impl AsyncFn(&Engine, Vec<String>) -> Result<T, DataFusionError>,
) -> Result<T> {
    let attempt = async {
        let engine = Engine::new(&rules.limits)?;
        let mut notes = Vec::new();
        for NamedTable { name, table, .. } in tables {
            engine.add_table(name, table)?;
            notes.extend_from_slice(&table.notes);
        }
        run(&engine, notes).await
    };
    attempt.await.map_err(|error| engine::to_fault(&error, rules))
}

/// The tool `list`.
async fn list(
    store: &GuardedStore,
    folder: &AllowedPath,
    cursor: &str,
    page_len: usize,
) -> Result<Value> {
    // One entry more than the page holds shows whether there is another page.
    let mut page = store.list(folder, cursor, page_len + 1).await?;
    if page.entries.is_empty() && !page.has_omissions && cursor.is_empty() && !folder.is_root() {
        let fault = match store.object(folder).await? {
            Some(_) => Fault::failed(TaskError::NotAFolder),
            None => Fault::failed(SelectionError::Empty),
        };
        return Err(fault.at(folder));
    }
    let has_more = page.entries.len() > page_len;
    if has_more {
        page.entries.pop_last();
    }
    let entries = page.entries.values().map(|entry| match entry {
        Entry::Folder(path) => json!({"path": path.to_string(), "type": "folder"}),
        Entry::File(file) => json!({
            "path": file.path.to_string(),
            "type": "file",
            "size": file.metadata.size,
            "modified": file.metadata.modified,
        }),
    });
    let mut answer = json!({"entries": Vec::from_iter(entries), "truncated": has_more});
    if has_more {
        answer["next_cursor"] = page.entries.keys().next_back().cloned().into();
    }
    if has_more && page_len == store.rules.limits.objects {
        let limit = Limit::ObjectsInPage(page_len);
        answer["cut_off"] = format!("more entries were cut off at {limit}").into();
    }
    Ok(answer)
}

/// The tool `describe`.
async fn describe(store: &Arc<GuardedStore>, selection: &Selection) -> Result<Value> {
    if let Some(object) = selection.single_object(store).await?
        && Format::of(&object.path).is_none()
    {
        return Ok(json!({
            "path": object.path.to_string(),
            "format": null,
            "size": object.metadata.size,
            "notes": ["its name has no ending of a known format, so it cannot be read"],
        }));
    }
    let files = selection.files(store).await?;
    let is_large = files.total_bytes() > MAX_COUNTED_BYTES;
    let inference = if is_large { Inference::FromStart } else { Inference::FromWhole };
    let Table { provider, row_count, mut notes } = table::open(store, &files, inference).await?;
    if row_count.is_none() {
        notes.push(
            "it is large, so only its start was read: select count(*) counts its rows".into(),
        );
    }
    let mut answer = json!({
        "path": files.name,
        "format": files.format.name(),
        "size": files.total_bytes(),
        "files": files.all.len(),
        "rows": row_count,
        "columns": rows::describe_columns(provider.schema().fields()),
    });
    if !notes.is_empty() {
        answer["notes"] = notes.into();
    }
    Ok(answer)
}
