//! What the gateway needs of a run.

use std::path::Path;
use std::sync::Arc;

use approvals::keys::ServeForm;
use approvals::{Desk, RunContext};
use jiff::Timestamp;
use policy::RunSpec;
use proxy::Callers;
use workspace::View;

/// What the gateway needs of a run.
pub struct Inputs<'a> {
    pub context: &'a Arc<RunContext>,
    pub spec: &'a RunSpec,
    pub view: &'a View,
    pub desk: &'a Desk,
    pub callers: Arc<dyn Callers>,
    pub serve_form: ServeForm,
    /// A `--log` file.
    pub log: Option<&'a Path>,
    /// From before its log was made.
    pub began: Timestamp,
}
