//! The tools that sandbox itself offers to an agent.

use std::path::PathBuf;
use std::sync::{Arc, Weak};

use gateway::Builtin;
use proxy::{Journal, Proxy};
use secrets::Vault;

use crate::approvals::Desk;
use crate::collect;
use crate::policy::edit::PolicyFile;
use crate::project::Project;

/// The run that an agent asks from.
pub struct Context {
    pub project: Project,
    pub run: String,
    pub command: Vec<String>,
    pub writable: Vec<PathBuf>,
    pub policy_file: Option<PolicyFile>,
    /// What the user types in front of a rule to add it.
    pub allow_command: String,
    pub proxy: Weak<Proxy>,
    pub journal: Arc<Journal>,
    pub vault: Arc<Vault>,
    pub covers: crate::run::dotenv::Covers,
}

pub fn all(context: &Arc<Context>, desk: &Desk) -> Vec<Box<dyn Builtin>> {
    collect::tools(context, desk)
}
