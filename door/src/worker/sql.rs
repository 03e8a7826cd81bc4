//! Checks that an agent's SQL is a single query that only reads, and finds the tables that it
//! names.

use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::TableReference;
use datafusion::sql::parser::{DFParser, Statement};
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, GroupByExpr, Select, TableFactor, Visit, Visitor};

use crate::fault::{Fault, Result};
use crate::rules::Rules;
use crate::table::Selection;

/// SQL that starts with one of these is logged as Blocked, even if it cannot be parsed.
const WRITING_KEYWORDS: [&str; 9] =
    ["alter", "attach", "copy", "create", "delete", "drop", "insert", "set", "update"];
const TABLE_SYNTAX: &str = "a table is a path in single quotes, as in from 'ROOT/people.csv'";

pub struct Query {
    pub statement: Statement,
    /// Each table, with the name that the statement has for it.
    pub tables: Vec<(String, Selection)>,
}

/// SQL that an agent may not run.
#[derive(Debug, thiserror::Error)]
enum SqlRefusal {
    #[error("the door runs one SELECT, and no DDL, DML, COPY, SET or EXPLAIN")]
    NotOneSelect,
    #[error("{TABLE_SYNTAX}")]
    QualifiedTable,
    #[error("there are no table functions: {TABLE_SYNTAX}")]
    TableFunction,
}

/// SQL that is harmless, and cannot be answered.
#[derive(Debug, thiserror::Error)]
enum SqlError {
    #[error("sql is empty")]
    Empty,
    #[error("{}", .0.strip_backtrace())]
    Syntax(datafusion::error::DataFusionError),
    /// DataFusion parses this clause and then ignores it, so the answer would be silently wrong.
    #[error("there is no {clause}: use {alternative}")]
    IgnoredClause { clause: &'static str, alternative: &'static str },
}

/// Visits every part of a statement, and stops at the first that is not allowed or not supported.
struct Checker;

pub fn check(rules: &Rules, sql: &str) -> Result<Query> {
    let statement = parse_one(sql)?;
    let Statement::Statement(standard) = &statement else {
        // DataFusion's own statements, such as COPY and CREATE EXTERNAL TABLE.
        return Err(Fault::blocked(SqlRefusal::NotOneSelect));
    };
    if let Break(fault) = standard.visit(&mut Checker) {
        return Err(fault);
    }
    let (references, _ctes) = resolve_table_references(&statement, false).map_err(Fault::failed)?;
    let tables = references.into_iter().map(|reference| match reference {
        TableReference::Bare { table } => Ok((table.to_string(), Selection::new(rules, &table)?)),
        _ => Err(Fault::blocked(SqlRefusal::QualifiedTable)),
    });
    Ok(Query { tables: tables.collect::<Result<_>>()?, statement })
}

fn parse_one(sql: &str) -> Result<Statement> {
    let mut statements = DFParser::parse_sql(sql).map_err(|error| {
        let first_word = sql.trim_start().split(|c: char| !c.is_alphabetic()).next().unwrap_or("");
        if WRITING_KEYWORDS.iter().any(|keyword| first_word.eq_ignore_ascii_case(keyword)) {
            Fault::blocked(SqlRefusal::NotOneSelect)
        } else {
            Fault::failed(SqlError::Syntax(error))
        }
    })?;
    if statements.len() > 1 {
        return Err(Fault::blocked(SqlRefusal::NotOneSelect));
    }
    statements.pop_front().ok_or_else(|| Fault::failed(SqlError::Empty))
}

impl Visitor for Checker {
    type Break = Fault;

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<Fault> {
        match statement {
            ast::Statement::Query(_) => Continue(()),
            _ => Break(Fault::blocked(SqlRefusal::NotOneSelect)),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Fault> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        if select.into.is_some() {
            Break(Fault::blocked(SqlRefusal::NotOneSelect))
        } else if select.projection.is_empty() {
            ignored("query without select", "select * from")
        } else if !modifiers.is_empty() {
            ignored("with after group by", "group by rollup(...) or cube(...)")
        } else if select.prewhere.is_some() {
            ignored("prewhere", "where")
        } else if !select.connect_by.is_empty() {
            ignored("connect by", "with recursive")
        } else {
            Continue(())
        }
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Fault> {
        match table {
            TableFactor::Table { args: Some(_), .. }
            | TableFactor::Function { .. }
            | TableFactor::TableFunction { .. } => Break(Fault::blocked(SqlRefusal::TableFunction)),
            TableFactor::Table { sample: Some(_), .. }
            | TableFactor::Derived { sample: Some(_), .. } => {
                ignored("tablesample", "where random() < 0.1")
            }
            TableFactor::Table { partitions, .. } if !partitions.is_empty() => {
                ignored("partition after a table", "where")
            }
            TableFactor::Table { with_ordinality: true, .. } => {
                ignored("with ordinality", "row_number()")
            }
            _ => Continue(()),
        }
    }
}

fn ignored(clause: &'static str, alternative: &'static str) -> ControlFlow<Fault> {
    Break(Fault::failed(SqlError::IgnoredClause { clause, alternative }))
}
