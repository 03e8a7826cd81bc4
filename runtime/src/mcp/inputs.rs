//! The parts of a run that its gateway is built from.

use std::path::Path;
use std::sync::Arc;

use approvals::keys::ServeKeyForm;
use approvals::{ApprovalBroker, RunContext};
use jiff::Timestamp;
use policy::RunSpec;
use proxy::{CallerLookup, ClientCertificate};
use workspace::View;

/// Gets the name of an MCP connection and the URL of its login's page, on the proxy's thread.
pub type ShowLoginPage = fn(&str, &str);

/// The parts of a run that its gateway is built from.
pub struct Inputs<'a> {
    pub context: &'a Arc<RunContext>,
    pub spec: &'a RunSpec,
    pub view: &'a View,
    pub broker: &'a ApprovalBroker,
    pub callers: Arc<dyn CallerLookup>,
    pub client_certificates: &'a [ClientCertificate],
    pub serve_key_form: ServeKeyForm,
    pub show_login_page: ShowLoginPage,
    /// The real path of a `--log` file, which MCP servers must not see.
    pub log: Option<&'a Path>,
    /// When the run began. This is earlier than the time in the name of its log.
    pub began: Timestamp,
}
