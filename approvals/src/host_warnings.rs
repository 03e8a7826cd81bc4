//! Warns the user when allowing a host would give the agent more than that host: the use of a key,
//! a way around the gateway, or a way to the user's own machine.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::LazyLock;

use netpolicy::{Host, Pattern};
use policy::{Policy, Secret};

/// The names in `/etc/hosts` that lead to this machine or to a cloud's metadata service, such as
/// `ip6-localhost`. The proxy's check of addresses lets such a name through, because the user controls
/// that file. So the user needs a warning before allowing one.
static SENSITIVE_NAMES: LazyLock<Vec<(Host, IpAddr)>> = LazyLock::new(|| {
    let file = std::fs::read("/etc/hosts").unwrap_or_default();
    let mut names = Vec::new();
    for line in String::from_utf8_lossy(&file).lines() {
        let mut fields = line.split('#').next().unwrap_or_default().split_whitespace();
        let address = fields.next().and_then(|field| field.parse().ok());
        let address = address.filter(|&address| netpolicy::is_sensitive(address));
        names.extend(fields.filter_map(|field| field.parse().ok().zip(address)));
    }
    names
});

/// A warning for each host that the policy names for a secret or an MCP server.
pub(crate) struct HostWarnings(Vec<(Pattern, String)>);

impl HostWarnings {
    pub fn new(policy: &Policy) -> Self {
        let mut warnings = Vec::new();
        for Secret { spec, .. } in policy.secrets.values() {
            if !policy.withholds(&spec.name) {
                let message = format!("The agent could use your key {} there.", spec.name);
                warnings.extend(spec.hosts.iter().map(|hosts| (hosts.clone(), message.clone())));
            }
        }
        for (name, connection) in &policy.mcp {
            let Some(url) = connection.url() else { continue };
            let message = format!(
                "The agent could call the MCP server {name} there, past the tools that you picked."
            );
            warnings.push((url.rule.pattern().clone(), message));
        }
        Self(warnings)
    }

    /// The warnings that apply to any of `hosts`.
    pub fn for_hosts(&self, hosts: &[Pattern]) -> BTreeSet<String> {
        let mut warnings = BTreeSet::new();
        for host in hosts {
            let overlapping = self.0.iter().filter(|(pattern, _)| host.overlaps(pattern));
            warnings.extend(overlapping.map(|(_, message)| message.clone()));
            if let Some((name, address)) =
                SENSITIVE_NAMES.iter().find(|(name, _)| host.matches_host(name))
            {
                warnings.insert(format!(
                    "This reaches your own machine or its link: /etc/hosts leads {name} to {address}."
                ));
            }
        }
        warnings
    }
}
