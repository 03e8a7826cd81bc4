//! DataFusion, with no way to a file but the tables that it is given.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::{SchemaError, TableReference};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{DataFrame, SQLOptions, SessionConfig, SessionContext};
use datafusion::sql::parser::Statement;
use object_store::memory::InMemory;

use crate::fault::Fault;
use crate::rules::{Limits, Rules};
use crate::table::Table;
use super::exact::Exact;

/// Of the limit, for sorts, joins and groups. The rest is for buffers that the engine does not count.
const POOL_SHARE: f64 = 0.6;

pub type Result<T> = datafusion::error::Result<T>;

pub struct Engine(SessionContext);

impl Engine {
    pub fn new(limits: &Limits) -> Result<Self> {
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_limit(limits.memory as usize, POOL_SHARE)
            .with_disk_manager_builder(
                DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled),
            )
            .build_arc()?;
        // In place of this machine's files, which it would have by default.
        runtime.register_object_store(
            ObjectStoreUrl::local_filesystem().as_ref(),
            Arc::new(InMemory::new()),
        );
        // Without round robin, a text file's rows stay in their order.
        let mut config = SessionConfig::new()
            .with_target_partitions(super::threads(limits))
            .with_round_robin_repartition(false);
        config.options_mut().sql_parser.enable_ident_normalization = false;
        // People expect the order of a subquery to hold for a limit outside it.
        config.options_mut().sql_parser.enable_subquery_sort_elimination = false;
        let state = SessionStateBuilder::new()
            .with_config(config)
            .with_runtime_env(runtime)
            .with_expr_planners(vec![Arc::new(Exact)])
            .with_default_features()
            .with_table_functions(HashMap::new())
            .with_table_factories(HashMap::new())
            .with_file_formats(Vec::new());
        Ok(Self(SessionContext::new_with_state(state.build())))
    }

    pub fn add(&self, name: &str, table: &Table) -> Result<()> {
        self.0.register_table(TableReference::bare(name), table.provider.clone()).map(drop)
    }

    pub async fn plan(&self, statement: Statement) -> Result<DataFrame> {
        let state = self.0.state();
        let plan = state.statement_to_plan(statement).await?;
        let only_reads = SQLOptions::new().with_allow_ddl(false).with_allow_dml(false);
        only_reads.with_allow_statements(false).verify_plan(&plan).map_err(Fault::blocked)?;
        Ok(DataFrame::new(state, plan))
    }

    /// For SQL of our own.
    pub async fn ask(&self, sql: &str) -> Result<DataFrame> {
        self.0.sql(sql).await
    }
}

pub fn is_out_of_memory(error: &DataFusionError) -> bool {
    matches!(error.find_root(), DataFusionError::ResourcesExhausted(_))
}

/// The engine's words can be passed on, as it has seen nothing that is hidden.
pub fn explain(error: &DataFusionError, rules: &Rules) -> Fault {
    if is_out_of_memory(error) {
        return super::out_of_memory(&rules.limits);
    }
    let mut fault = Fault::among(error)
        .unwrap_or_else(|| Fault::failed(in_our_terms(error.find_root().to_string())));
    // Only the record tells a hidden column from one that is not there.
    if let DataFusionError::SchemaError(error, _) = error.find_root()
        && let SchemaError::FieldNotFound { field, .. } = &**error
        && rules.hidden.covers(&[field.name()])
    {
        fault.blocked = Some(format!("{} is among hide_columns", field.name()));
    }
    fault
}

/// Some of its messages advise what no agent can do, or show its insides.
fn in_our_terms(words: String) -> String {
    if words.contains("Dot access not supported") {
        "write a field as value['name'], and a column that is named like a keyword in double quotes"
            .into()
    } else if words.contains("OuterReferenceColumn") {
        "a table cannot refer to another's columns: write select unnest(column), or a join".into()
    } else if words.contains("Divide by zero") {
        "division by zero: divide by nullif(divisor, 0) to get null".into()
    } else if let Some((start, _)) = words.split_once("You can use double quotes") {
        start.trim_end().to_owned() + " `describe` gives them."
    } else {
        words
    }
}
