//! Sums up the runs that a filter selects.

use common::state::{State, StateError};

use super::filter::Filter;
use super::select::has_match;
use crate::runs::{self, Summary};

/// Sums up each kept run that has an event matching `filter`. It leaves out a run whose `--log` file
/// has since been removed or replaced.
pub fn summaries(state: &State, filter: &Filter) -> Result<Vec<Summary>, StateError> {
    let runs = runs::list(state)?.into_iter();
    Ok(runs
        .filter_map(|run| runs::summarise(&run).ok().filter(|_| has_match(&run.log, filter)))
        .collect())
}
