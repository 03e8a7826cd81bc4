//! The tools that sandbox itself offers to an agent.

mod arguments;
mod collect_secret;
mod request_host;
mod why_blocked;

use std::sync::Arc;

use approvals::keys::ServeForm;
use approvals::{Desk, RunContext};
use gateway::Builtin;

use collect_secret::CollectSecret;
use request_host::RequestHost;
use why_blocked::WhyBlocked;

pub fn all(context: &Arc<RunContext>, desk: &Desk, serve_form: ServeForm) -> Vec<Box<dyn Builtin>> {
    vec![
        Box::new(WhyBlocked { context: context.clone(), may_ask: !desk.is_unattended() }),
        Box::new(RequestHost { context: context.clone(), desk: desk.clone() }),
        Box::new(CollectSecret::new(context.clone(), desk.clone(), serve_form)),
    ]
}
