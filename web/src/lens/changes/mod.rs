//! The API of the Changes view, over a run's checkpoints. `web/page/checkpoints.js` has its types.

mod diff;
mod listing;
mod recorded;
mod undo;

pub(super) use diff::{DiffQuery, diff};
pub(super) use listing::{ChangesQuery, list};
pub(super) use recorded::{ChangesError, RecordedRun};
pub(super) use undo::{Confirmation, PlanRequest, carry_out, show_plan};
