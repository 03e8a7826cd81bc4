//! From a call to a [`Permit`]: the policy in force, a person's approval, and the log.

mod approvals;
mod live_policy;
mod permit;

pub(crate) use approvals::Approvals;
pub use approvals::HostApprover;
pub(crate) use live_policy::{LivePolicy, PolicySnapshot};
pub(crate) use permit::{Permit, network_event};
