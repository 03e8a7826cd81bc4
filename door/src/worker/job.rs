//! What the door sends a worker, as JSON on its standard input.

use serde::{Deserialize, Serialize};

use crate::ledger::Allowance;
use crate::rules::RulesFile;
use crate::tools::ToolRequest;

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The door's process id, by which the worker tells whether the door is still running.
    pub parent: u32,
    pub rules_file: RulesFile,
    pub request: ToolRequest,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// Check the request against the rules, and read no data. The answer is empty.
    CheckOnly,
    /// Check the request, and answer it within this allowance.
    Answer(Allowance),
}
