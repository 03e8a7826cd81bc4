//! The supervisor's side of `sandbox doctor`: finds out which layers work on this machine.

use crate::doctor_init::{Finding, Subsystem, describe_landlock};
use crate::landlock_rules;
use crate::plan::{Network, Plan};
use crate::sandbox::Sandbox;

/// Tries each subsystem in a sandbox that runs no command. A subsystem that could not be tried, for
/// lack of namespaces, has no finding.
///
/// Like [`Sandbox::new`], it needs a process with one thread.
pub fn probe(network: &Network, plan: &Plan) -> Vec<Finding> {
    match Sandbox::new().and_then(|sandbox| sandbox.probe(network, plan)) {
        Ok(mut findings) => {
            let namespaces = "user, mount, pid, net, ipc, uts and cgroup";
            findings.insert(0, (Subsystem::Namespaces, Ok(namespaces.into())));
            findings
        }
        Err(error) => {
            let landlock = landlock_rules::usable_abi(plan.max_landlock_abi).map(describe_landlock);
            vec![(Subsystem::Namespaces, Err(error)), (Subsystem::Landlock, landlock)]
        }
    }
}
