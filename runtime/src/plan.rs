//! Translates a policy into the launcher's settings.

use std::num::ParseIntError;

use launcher::{Network, Plan};
use netpolicy::Capture;

/// The variable that caps the Landlock ABI is malformed.
#[derive(Debug, thiserror::Error)]
#[error("SANDBOX_MAX_LANDLOCK_ABI must be a number: {cause}")]
pub struct InvalidLandlockAbi {
    cause: ParseIntError,
}

/// The nftables ruleset that a run installs, as JSON. With `capture = "proxy"` there is none.
pub fn ruleset(policy: &netpolicy::Policy) -> Option<serde_json::Value> {
    (!policy.explicit_proxy).then(|| netpolicy::ruleset(&policy.localhost_ports()))
}

/// The settings of the sandbox's network namespace.
pub fn network(policy: &netpolicy::Policy) -> Network {
    let ports = policy.localhost_ports();
    Network {
        ruleset: ruleset(policy).map(|ruleset| ruleset.to_string()),
        address_v4: Capture::OWN_V4,
        address_v6: Capture::OWN_V6,
        dns: workspace::dns_address(),
        capture_ports: match policy.explicit_proxy {
            true => ports.iter().copied().chain([Capture::EXPLICIT_PORT]).collect(),
            false => vec![Capture::PORT],
        },
        reserved_ports: ports.union(&policy.publish).copied().collect(),
    }
}

/// A plan with no mounts and no limits, for callers to fill in. It reads `SANDBOX_MAX_LANDLOCK_ABI`.
pub fn from_environment() -> Result<Plan, InvalidLandlockAbi> {
    let cap = std::env::var("SANDBOX_MAX_LANDLOCK_ABI").ok().map(|cap| cap.parse());
    let max_landlock_abi = cap.transpose().map_err(|cause| InvalidLandlockAbi { cause })?;
    Ok(Plan { max_landlock_abi, ..Plan::default() })
}
