//! The tools that sandbox itself offers to an agent.

mod arguments;
mod collect_secret;
mod request_host;
mod why_blocked;

use std::sync::Arc;

use approvals::keys::ServeKeyForm;
use approvals::{ApprovalBroker, RunContext};
use gateway::BuiltinTool;

use collect_secret::CollectSecret;
use request_host::RequestHost;
use why_blocked::WhyBlocked;

/// Creates the built-in tools for one run.
pub fn all(
    context: &Arc<RunContext>,
    broker: &ApprovalBroker,
    serve_key_form: ServeKeyForm,
) -> Vec<Box<dyn BuiltinTool>> {
    vec![
        Box::new(WhyBlocked { context: context.clone(), may_ask: !broker.is_unattended() }),
        Box::new(RequestHost { context: context.clone(), broker: broker.clone() }),
        Box::new(CollectSecret::new(context.clone(), broker.clone(), serve_key_form)),
    ]
}
