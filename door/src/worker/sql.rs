//! Lets through one query that only reads, and finds the tables that it names.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, Select, TableFactor, Visit, Visitor};

use crate::fault::{Fault, Result};
use crate::rules::Rules;
use crate::table::Selection;

const ONLY_SELECT: &str = "the door runs one SELECT, and no DDL, DML, COPY, SET or EXPLAIN";
const ONLY_PATHS: &str = "a table is a path in single quotes, as in from 'ROOT/people.csv'";

pub struct Query {
    pub statement: Statement,
    /// By the names that the statement has for them.
    pub tables: Vec<(String, Selection)>,
}

struct ReadsOnly;

pub fn check(rules: &Rules, sql: &str) -> Result<Query> {
    let mut statements = DFParser::parse_sql(sql).map_err(|error| {
        let first = sql.trim_start().split(|own: char| !own.is_alphabetic()).next();
        let writes =
            ["alter", "attach", "copy", "create", "delete", "drop", "insert", "set", "update"];
        match writes.iter().any(|word| first.is_some_and(|own| own.eq_ignore_ascii_case(word))) {
            true => Fault::blocked(ONLY_SELECT),
            false => Fault::failed(error.strip_backtrace()),
        }
    })?;
    let statement = statements.pop_front().ok_or(Fault::failed("sql is empty"))?;
    match &statement {
        Statement::Statement(inner) if statements.is_empty() => {
            inner.visit(&mut ReadsOnly).break_value().map_or(Ok(()), Err)?
        }
        _ => return Err(Fault::blocked(ONLY_SELECT)),
    }
    let (references, _) = resolve_table_references(&statement, false).map_err(Fault::failed)?;
    let tables = references.into_iter().map(|reference| match reference {
        TableReference::Bare { table } => Ok((table.to_string(), Selection::new(rules, &table)?)),
        _ => Err(Fault::blocked(ONLY_PATHS)),
    });
    Ok(Query { tables: tables.collect::<Result<_>>()?, statement })
}

impl Visitor for ReadsOnly {
    type Break = Fault;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Fault> {
        match statement {
            ast::Statement::Query(_) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(Fault::blocked(ONLY_SELECT)),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Fault> {
        match select.into {
            // The engine would give rows with no columns.
            None if select.projection.is_empty() => {
                ControlFlow::Break(Fault::failed("name the columns, as in select * from ..."))
            }
            None => ControlFlow::Continue(()),
            Some(_) => ControlFlow::Break(Fault::blocked(ONLY_SELECT)),
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Fault> {
        match table {
            // The engine would skip these without a word.
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => ControlFlow::Break(Fault::failed(
                "there is no tablesample: use where random() < 0.1",
            )),
            TableFactor::Table { args: Some(_), .. }
            | TableFactor::Function { .. }
            | TableFactor::TableFunction { .. } => ControlFlow::Break(Fault::blocked(format!(
                "there are no table functions: {ONLY_PATHS}"
            ))),
            _ => ControlFlow::Continue(()),
        }
    }
}
