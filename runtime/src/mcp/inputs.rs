//! What the gateway needs of a run.

use std::path::Path;
use std::sync::Arc;

use approvals::keys::ServeForm;
use approvals::{ApprovalBroker, RunContext};
use jiff::Timestamp;
use policy::RunSpec;
use proxy::CallerLookup;
use workspace::View;

/// What the gateway needs of a run.
pub struct Inputs<'a> {
    pub context: &'a Arc<RunContext>,
    pub spec: &'a RunSpec,
    pub view: &'a View,
    pub broker: &'a ApprovalBroker,
    pub callers: Arc<dyn CallerLookup>,
    pub serve_form: ServeForm,
    /// A `--log` file.
    pub log: Option<&'a Path>,
    /// From before its log was made.
    pub began: Timestamp,
}
