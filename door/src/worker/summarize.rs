//! The tool `summarize`: a column's counts, range, mean and most common values.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use serde_json::{Value, json};

use super::engine::{Engine, is_out_of_memory};
use super::rows;

/// The name under which the engine must have the table.
pub const TABLE_NAME: &str = "data";
const MAX_COMMON_VALUES: usize = 10;

pub async fn summarize(
    engine: &Engine,
    column_name: &str,
    mut notes: Vec<String>,
    max_rows: usize,
) -> Result<Value> {
    // The name is the agent's, and must stay one quoted identifier in our SQL.
    let column = format!("\"{}\"", column_name.replace('"', "\"\""));
    let plan = engine.plan_trusted(&format!("select {column} from {TABLE_NAME}")).await?;
    let data_type = plan.schema().field(0).data_type();
    let mut answer = json!({"column": column_name, "type": rows::type_name(data_type)});

    let statistics = statistics_for(&column, data_type);
    let selected = statistics.iter().map(|(key, expression)| format!("{expression} as \"{key}\""));
    let sql = format!("select {} from {TABLE_NAME}", Vec::from_iter(selected).join(", "));
    let row = rows::to_values(engine.plan_trusted(&sql).await?).await?.concat();
    for ((key, _), value) in statistics.into_iter().zip(row) {
        answer[key] = value;
    }

    if !data_type.is_nested() {
        let sql = most_common_sql(&column, MAX_COMMON_VALUES.min(max_rows));
        match rows::to_values(engine.plan_trusted(&sql).await?).await {
            Ok(rows) => {
                answer["distinct"] = rows.first().map_or(0.into(), |row| row[2].clone());
                answer["most_common"] =
                    rows.iter().map(|row| json!({"value": row[0], "count": row[1]})).collect();
            }
            Err(error) if is_out_of_memory(&error) => {
                notes.push("it has too many distinct values to count within limits.memory".into());
            }
            Err(error) => return Err(error),
        }
    }
    if !notes.is_empty() {
        answer["notes"] = notes.into();
    }
    Ok(answer)
}

/// The statistics that suit a column's type: each one's key in the answer, and its SQL.
fn statistics_for(column: &str, data_type: &DataType) -> Vec<(&'static str, String)> {
    let mut statistics =
        vec![("rows", "count(*)".to_owned()), ("nulls", format!("count(*) - count({column})"))];
    if !data_type.is_nested() {
        statistics.push(("min", format!("min({column})")));
        statistics.push(("max", format!("max({column})")));
    }
    if data_type.is_numeric() {
        statistics.push(("mean", format!("avg(cast({column} as double))")));
        statistics.push(("stddev", format!("stddev(cast({column} as double))")));
    }
    statistics
}

/// Each row of this query has a value, its count, and the number of distinct values.
fn most_common_sql(column: &str, limit: usize) -> String {
    format!(
        "select v, n, count(*) over () as d
         from (
             select v, count(*) as n
             from (select {column} as v from {TABLE_NAME})
             where v is not null
             group by v
         )
         order by n desc, v limit {limit}"
    )
}
