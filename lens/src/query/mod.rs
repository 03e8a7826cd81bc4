//! Queries over logs: filtering, totals, the process tree, and the check of a log's hash chain.

mod filter;
pub mod overview;
mod select;
pub mod tree;
pub mod verify;

pub use filter::{Criteria, Filter};
pub use select::{Pick, each_event, has_match, logs_of_all_runs, open, select};
