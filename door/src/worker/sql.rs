//! Lets through one query that only reads, and finds the tables that it names.

use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, Select, TableFactor, Visit, Visitor};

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
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        match select {
            Select { into: Some(_), .. } => ControlFlow::Break(Fault::blocked(ONLY_SELECT)),
            _ if select.projection.is_empty() => skipped("query without select", "select * from"),
            _ if !modifiers.is_empty() => {
                skipped("with after group by", "group by rollup(...) or cube(...)")
            }
            Select { prewhere: Some(_), .. } => skipped("prewhere", "where"),
            _ if !select.connect_by.is_empty() => skipped("connect by", "with recursive"),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Fault> {
        match table {
            TableFactor::Table { args: Some(_), .. }
            | TableFactor::Function { .. }
            | TableFactor::TableFunction { .. } => ControlFlow::Break(Fault::blocked(format!(
                "there are no table functions: {ONLY_PATHS}"
            ))),
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => {
                skipped("tablesample", "where random() < 0.1")
            }
            TableFactor::Table { partitions, .. } if !partitions.is_empty() => {
                skipped("partition after a table", "where")
            }
            TableFactor::Table { with_ordinality: true, .. } => {
                skipped("with ordinality", "row_number()")
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

/// For what the engine parses, and then skips without a word.
fn skipped(clause: &str, other: &str) -> ControlFlow<Fault> {
    ControlFlow::Break(Fault::failed(format!("there is no {clause}: use {other}")))
}
