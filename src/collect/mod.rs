//! Takes keys from a person, on a page of their own.

mod browser;
mod env_file;
mod form;
mod grant;
mod import;
mod proposal;
mod review;
mod scope;
mod server;
mod tool;

use std::sync::Arc;

use gateway::Builtin;

pub use browser::open_browser;
pub use form::{Destination, Form};
pub use review::Approval;
pub use server::{Ending, Page, Saved, Verdict};

use crate::approvals::Desk;
use crate::tools::Context;

pub fn tools(context: &Arc<Context>, desk: &Desk) -> Vec<Box<dyn Builtin>> {
    vec![Box::new(tool::CollectSecret::new(context.clone(), desk.clone()))]
}
