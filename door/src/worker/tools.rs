//! What each tool does.

use std::sync::Arc;

use serde_json::{json, Map, Value};

use crate::fault::{Fault, Result};
use crate::ledger::Room;
use crate::question::Question;
use crate::rules::{Place, Rules};
use crate::store::{self, Fence};
use crate::table::{Files, Format, Selection, Survey, Table};
use super::engine::{self, is_out_of_memory, Engine};
use super::{rows, sql, Answer};

/// Of text, which `describe` reads through to count its rows.
const MOST_COUNTED: u64 = 256_000_000;
const MOST_COMMON: usize = 10;

/// A question that the rules allow, as far as they can tell with nothing read.
pub enum Task {
    List { folder: Place, after: String, most: usize },
    Describe(Selection),
    Summarize(Selection, String),
    Query(Box<sql::Query>),
}

impl Task {
    pub fn new(rules: &Rules, question: Question) -> Result<Self> {
        let task = match question {
            Question::Roots {} => return Err(Fault::failed("roots needs no worker")),
            Question::List { limit: Some(0), .. } => {
                return Err(Fault::failed("limit is 1 or more"));
            }
            Question::List { path, cursor, limit } => Self::List {
                folder: rules.admit(&path)?,
                after: cursor.unwrap_or_default(),
                most: rules.limits.objects.min(limit.unwrap_or(usize::MAX)),
            },
            Question::Describe { path } => Self::Describe(Selection::new(rules, &path)?),
            Question::Summarize { path, column } => {
                Self::Summarize(Selection::new(rules, &path)?, column)
            }
            Question::Query { sql } => Self::Query(sql::check(rules, &sql)?.into()),
        };
        let places = match &task {
            Self::List { folder, .. } => vec![folder],
            Self::Describe(table) | Self::Summarize(table, _) => vec![&table.place],
            Self::Query(query) => query.tables.iter().map(|(_, table)| &table.place).collect(),
        };
        places.into_iter().try_for_each(|place| store::foresee(rules, place))?;
        Ok(task)
    }

    pub async fn answer(&self, fence: &Arc<Fence>, room: &Room) -> Result<Answer> {
        let limits = &fence.rules.limits;
        let whole = |value: Value| Answer { text: value.to_string(), rows: None };
        match self {
            Self::List { folder, after, most } => {
                list(fence, folder, after, *most).await.map(whole)
            }
            Self::Describe(table) => describe(fence, table).await.map(whole),
            Self::Summarize(table, column) => {
                let work = async |engine: &Engine, notes| {
                    summarize(engine, column, notes, limits.rows).await
                };
                with_tables(fence, [("data", table)], work).await.map(whole)
            }
            Self::Query(query) => {
                let work = async |engine: &Engine, notes: Vec<_>| {
                    rows::answer(engine.plan(query.statement.clone()).await?, &notes, limits, room)
                        .await
                };
                with_tables(fence, query.tables.iter().map(|(name, own)| (&**name, own)), work)
                    .await
            }
        }
    }
}

/// The start of a text file can mislead about its columns. Then `work` fails, and is done again.
async fn with_tables<'a, T>(
    fence: &Arc<Fence>,
    selections: impl IntoIterator<Item = (&'a str, &'a Selection)>,
    work: impl AsyncFn(&Engine, Vec<String>) -> engine::Result<T>,
) -> Result<T> {
    let mut tables: Vec<(_, Files, _)> = Vec::new();
    for (name, selection) in selections {
        let files = selection.files(fence).await?;
        let table = Table::open(fence, &files, Survey::Start).await?;
        tables.push((name, files, table));
    }
    loop {
        let attempt = async {
            let engine = Engine::new(&fence.rules.limits)?;
            tables.iter().try_for_each(|(name, _, table)| engine.add(name, table))?;
            work(&engine, tables.iter().flat_map(|(_, _, table)| table.notes.clone()).collect())
                .await
        };
        let fault = match attempt.await {
            Ok(done) => return Ok(done),
            Err(error) => engine::explain(&error, &fence.rules),
        };
        if fault.blocked.is_some() || tables.iter().all(|(_, _, table)| table.rows.is_some()) {
            return Err(fault);
        }
        for (_, files, table) in tables.iter_mut().filter(|(_, _, table)| table.rows.is_none()) {
            *table = Table::open(fence, files, Survey::Whole).await?;
        }
    }
}

async fn list(fence: &Fence, folder: &Place, after: &str, most: usize) -> Result<Value> {
    let mut page = fence.list(folder, after, most + 1).await?;
    if page.entries.is_empty()
        && !page.has_left_out
        && after.is_empty()
        && !folder.path().is_empty()
    {
        let is_file = fence.object(folder).await?.is_some();
        let words =
            if is_file { "it is a file: use describe" } else { "nothing is there, or it is empty" };
        return Err(Fault::failed(words).within(folder));
    }
    let has_more = page.entries.len() > most && page.entries.pop_last().is_some();
    let entries = page.entries.values().map(|(place, facts)| match facts {
        None => json!({"path": place.to_string(), "type": "folder"}),
        Some(own) => json!({"path": place.to_string(), "type": "file", "size": own.size, "modified": own.modified}),
    });
    let mut answer = json!({"entries": Vec::from_iter(entries), "truncated": has_more});
    if has_more {
        answer["next_cursor"] = page.entries.keys().next_back().cloned().into();
    }
    if has_more && most == fence.rules.limits.objects {
        let limit =
            fence.rules.limits.for_each_call("objects", "ask again with next_cursor as cursor");
        answer["cut_off"] = format!("more entries were cut off at {limit}").into();
    }
    Ok(answer)
}

async fn describe(fence: &Arc<Fence>, selection: &Selection) -> Result<Value> {
    if let Some(object) = selection.object(fence).await?
        && Format::of(&object.place).is_none()
    {
        let notes = ["its name has no ending of a known format, so it cannot be read"];
        let path = object.place.to_string();
        return Ok(
            json!({"path": path, "format": null, "size": object.facts.size, "notes": notes}),
        );
    }
    let files = selection.files(fence).await?;
    let survey = if files.size() > MOST_COUNTED { Survey::Start } else { Survey::Whole };
    let Table { provider, rows, mut notes } = Table::open(fence, &files, survey).await?;
    if rows.is_none() {
        notes.push(
            "it is large, so only its start was read: select count(*) counts its rows".into(),
        );
    }
    let mut answer = json!({
        "path": files.name,
        "format": files.format.name(),
        "size": files.size(),
        "files": files.all.len(),
        "rows": rows,
        "columns": rows::columns(provider.schema().fields()),
    });
    if !notes.is_empty() {
        answer["notes"] = notes.into();
    }
    Ok(answer)
}

async fn summarize(
    engine: &Engine,
    name: &str,
    mut notes: Vec<String>,
    most_rows: usize,
) -> engine::Result<Value> {
    let column = format!("\"{}\"", name.replace('"', "\"\""));
    let probe = engine.ask(&format!("select {column} from data")).await?;
    let kind = probe.schema().field(0).data_type();
    let mut figures =
        vec![("rows", "count(*)".to_owned()), ("nulls", format!("count(*) - count({column})"))];
    if !kind.is_nested() {
        figures.extend(["min", "max"].map(|own| (own, format!("{own}({column})"))));
    }
    if kind.is_numeric() {
        let number = format!("cast({column} as double)");
        figures
            .extend([("mean", format!("avg({number})")), ("stddev", format!("stddev({number})"))]);
    }
    let all =
        Vec::from_iter(figures.iter().map(|(key, sql)| format!("{sql} as \"{key}\""))).join(", ");
    let row = rows::values(engine.ask(&format!("select {all} from data")).await?).await?.concat();
    let mut answer = Map::from_iter([
        ("column".into(), name.into()),
        ("type".into(), rows::type_name(kind).into()),
    ]);
    answer.extend(figures.iter().map(|(key, _)| key.to_string()).zip(row));
    if !kind.is_nested() {
        let sql = format!(
            "select v, n, count(*) over () as d
             from (select v, count(*) as n from (select {column} as v from data) where v is not null group by v)
             order by n desc, v limit {}",
            MOST_COMMON.min(most_rows)
        );
        match rows::values(engine.ask(&sql).await?).await {
            Err(error) if is_out_of_memory(&error) => {
                notes.push("it has too many distinct values to count within limits.memory".into());
            }
            rows => {
                let rows = rows?;
                let common = rows.iter().map(|row| json!({"value": row[0], "count": row[1]}));
                answer
                    .insert("distinct".into(), rows.first().map_or(0.into(), |row| row[2].clone()));
                answer.insert("most_common".into(), common.collect());
            }
        }
    }
    answer.extend((!notes.is_empty()).then(|| ("notes".into(), notes.into())));
    Ok(answer.into())
}
