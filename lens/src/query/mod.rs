//! Queries over logs: filtering, totals, the process tree, and the check of a log's hash chain.
//!
//! A [`Filter`] says which events are wanted, and [`select()`] reads a log through it. [`overview`] and
//! [`tree`] are built on the same reading.

mod filter;
mod logs;
pub mod overview;
mod select;
mod summaries;
pub mod tree;
pub mod verify;

pub use filter::{Criteria, Filter, FilterError};
pub use logs::{ReadError, each_event, logs_of_all_runs, open};
pub use select::{Candidate, LateCall, Until, has_match, select};
pub use summaries::summaries;
