//! The SQL engine: DataFusion, set up so that it can read nothing but the tables that it is given.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{SchemaError, TableReference};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use object_store::memory::InMemory;

use super::arithmetic::ExactArithmetic;
use crate::fault::Fault;
use crate::rules::{Limit, LimitRefusal, Limits, Rules};
use crate::table::Table;

/// The fraction of `limits.memory` that sorts, joins and groupings may use. The rest is left for
/// the buffers that the engine does not count.
const MEMORY_POOL_FRACTION: f64 = 0.6;
const MAX_THREADS: usize = 8;
const MIN_MEMORY_BYTES_PER_THREAD: u64 = 128_000_000;

pub struct Engine(SessionContext);

/// What an agent is told of an error of DataFusion's. Some of its messages advise a setting that no
/// agent can change, or show its internals, and are replaced.
#[derive(Debug, thiserror::Error)]
enum QueryError {
    #[error(
        "write a field as value['name'], and a column that is named like a keyword in double quotes"
    )]
    DotAccess,
    #[error("a table cannot refer to another's columns: write select unnest(column), or a join")]
    OuterReference,
    #[error("division by zero: divide by nullif(divisor, 0) to get null")]
    DivisionByZero,
    #[error("{message} `describe` gives them.")]
    ColumnCase { message: String },
    /// DataFusion's own message is safe to pass on, as the engine has seen nothing that is hidden.
    #[error("{message}")]
    Engine { message: String },
}

impl Engine {
    pub fn new(limits: &Limits) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_limit(limits.memory as usize, MEMORY_POOL_FRACTION)
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
            )
            .build_arc()?;
        // By default the engine has a store for this machine's files. An empty store replaces that.
        runtime.register_object_store(
            ObjectStoreUrl::local_filesystem().as_ref(),
            Arc::new(InMemory::new()),
        );
        // Round-robin repartitioning is off, so that a text file's rows stay in their order.
        let mut config = SessionConfig::new()
            .with_target_partitions(thread_count(limits))
            .with_round_robin_repartition(false);
        // Columns' names are case-sensitive, as they are in the files.
        config.options_mut().sql_parser.enable_ident_normalization = false;
        // People expect a subquery's `order by` to hold for a `limit` outside it.
        config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_expr_planners(vec![Arc::new(ExactArithmetic)])
            .with_default_features()
            .with_table_functions(HashMap::new())
            .with_table_factories(HashMap::new())
            .with_file_formats(Vec::new());
        Ok(Self(SessionContext::new_with_state(state.build())))
    }

    pub fn add_table(&self, name: &str, table: &Table) -> Result<()> {
        self.0.register_table(TableReference::bare(name), table.provider.clone()).map(drop)
    }

    /// Plans an agent's statement. `sql::check` has checked its syntax tree, and as a second line
    /// of defence its plan is checked here.
    pub async fn plan_untrusted(&self, statement: Statement) -> Result<DataFrame> {
        let state = self.0.state();
        let plan = state.statement_to_plan(statement).await?;
        let only_reads = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
        only_reads.with_allow_statements(false).verify_plan(&plan).map_err(Fault::blocked)?;
        Ok(DataFrame::new(state, plan))
    }

    /// Plans SQL that the door has written itself.
    pub async fn plan_trusted(&self, sql: &str) -> Result<DataFrame> {
        self.0.sql(sql).await
    }
}

pub fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

pub fn thread_count(limits: &Limits) -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    cores.min((limits.memory / MIN_MEMORY_BYTES_PER_THREAD) as usize).clamp(1, MAX_THREADS)
}

pub fn to_fault(error: &DataFusionError, rules: &Rules) -> Fault {
    if is_out_of_memory(error) {
        return LimitRefusal::Stopped(Limit::Memory(rules.limits.memory)).into();
    }
    let root_cause = error.find_root();
    let fault = Fault::find_in(error).unwrap_or_else(|| Fault::failed(QueryError::new(root_cause)));
    if let DataFusionError::SchemaError(schema_error, _) = root_cause
        && let SchemaError::FieldNotFound { field, .. } = &**schema_error
        && rules.hidden_columns.hides(&[field.name()])
    {
        return Fault::HiddenColumn { message: fault.to_string(), column: field.name().into() };
    }
    fault
}

impl QueryError {
    /// DataFusion has no variants for these cases, so they are recognized by their text.
    fn new(error: &DataFusionError) -> Self {
        let message = error.to_string();
        if message.contains("Dot access not supported") {
            Self::DotAccess
        } else if message.contains("OuterReferenceColumn") {
            Self::OuterReference
        } else if message.contains("Divide by zero") {
            Self::DivisionByZero
        } else if let Some((start, _advice)) = message.split_once("You can use double quotes") {
            Self::ColumnCase { message: start.trim_end().into() }
        } else {
            Self::Engine { message }
        }
    }
}
