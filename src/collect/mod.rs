//! Takes keys from a person, on a page of their own.

use std::sync::Arc;

use gateway::Builtin;

use crate::approvals::Desk;
use crate::tools::Context;

pub fn tools(_context: &Arc<Context>, _desk: &Desk) -> Vec<Box<dyn Builtin>> {
    Vec::new()
}
