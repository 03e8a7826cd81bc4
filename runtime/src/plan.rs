//! A policy in the launcher's terms.

use anyhow::{Context, Result};
use launcher::{Network, Plan};
use netpolicy::Capture;

pub fn network(policy: &netpolicy::Policy) -> Network {
    let ports = policy.localhost_ports();
    Network {
        ruleset: (!policy.explicit_proxy).then(|| netpolicy::ruleset(&ports).to_string()),
        own_v4: Capture::OWN_V4,
        own_v6: Capture::OWN_V6,
        dns: workspace::dns_address(),
        capture_ports: match policy.explicit_proxy {
            true => ports.iter().copied().chain([Capture::EXPLICIT_PORT]).collect(),
            false => vec![Capture::PORT],
        },
        reserved_ports: ports.union(&policy.publish).copied().collect(),
    }
}

/// With no mounts.
pub fn bare() -> Result<Plan> {
    let cap = std::env::var("SANDBOX_MAX_LANDLOCK_ABI").ok().map(|cap| cap.parse());
    let max_landlock_abi = cap.transpose().context("SANDBOX_MAX_LANDLOCK_ABI must be a number")?;
    Ok(Plan { max_landlock_abi, ..Plan::default() })
}
